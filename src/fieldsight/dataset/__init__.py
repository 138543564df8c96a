"""Labelled images: layouts, groups and splits."""
