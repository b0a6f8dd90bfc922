"""Copies the arrays from the parts into shards."""
