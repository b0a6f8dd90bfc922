"""Commands that read, check or predict a dataset, and never change one."""
