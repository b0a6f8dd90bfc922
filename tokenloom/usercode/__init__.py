"""Loads users' code, fingerprints it, and sends it to the workers."""
