"""Decides which documents are kept and where each goes, from their tables alone."""
