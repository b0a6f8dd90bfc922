"""Filters and maps: what users write, and how it is run on a block."""
