"""Decisions over HTTP, and the pages on which people review and monitor them."""
