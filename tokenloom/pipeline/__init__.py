"""Compiles a job into stages, runs them, reuses what earlier runs made, and commits the result."""
