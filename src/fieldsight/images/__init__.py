"""Pixels: decoding, preprocessing and measuring."""
