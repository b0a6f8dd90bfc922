"""Compiled passes over UTF-8 bytes. They import numba, so steps import them only when they run."""
