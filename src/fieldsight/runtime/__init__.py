"""A stored model, and running it without torch."""
