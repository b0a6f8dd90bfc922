"""Compiled loops: each takes arrays and returns arrays."""
