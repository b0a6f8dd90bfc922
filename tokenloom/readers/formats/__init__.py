"""One module for each format, with a function `read(range, request)` that yields records."""
