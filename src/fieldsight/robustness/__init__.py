"""Stressing a model."""
