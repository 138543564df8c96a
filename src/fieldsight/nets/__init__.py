"""Pretrained networks. The only package that imports torch."""
