"""Reads units, runs the steps and tokenizes, into parts."""
