"""Feeds a dataset to a training loop. Only `torch.py` needs more than NumPy."""
