"""Checks the counts, runs the exports and writes the manifest."""
