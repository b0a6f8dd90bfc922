"""Finds and runs tokenizers.

The *reference* is a tokenizer's own library, which defines the correct tokens. The *fast path* is
gigatoken, which is used only where it has been checked against the reference.
"""
