"""Feeds a dataset to a training loop. The order and the windows need only NumPy."""
