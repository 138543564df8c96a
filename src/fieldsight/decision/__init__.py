"""From a model's outputs to probabilities, classes and actions."""
