"""Predicts what a job will make, from a sample of its input."""
