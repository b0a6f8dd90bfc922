"""Finds and runs tokenizers.

The *reference* is a tokenizer's own library, which defines the correct tokens. The *fast path* is
gigatoken, or a cache of the reference's tokens for each word. It is used only where
it has been checked against the reference.
"""
