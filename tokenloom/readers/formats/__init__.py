"""The file formats. Each has a module whose `read(byte_range, request)` yields `Records`."""
