"""Trains a fastText classifier on examples of what is wanted and of what is not."""
