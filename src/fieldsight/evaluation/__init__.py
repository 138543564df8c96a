"""Figures with intervals from labelled predictions."""
