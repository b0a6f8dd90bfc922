"""Corpus steps, which decide with every document in view, and the tables that they work on."""
