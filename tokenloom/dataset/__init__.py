"""A finished dataset: its format, its reader and its verification."""
