"""The ways to fit a model."""
