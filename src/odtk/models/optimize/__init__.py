"""Faster forms of a model's layers, which give the same results."""
