"""Finds benchmarks' items in the documents."""
