"""The corpus step `join`, which makes one document of many and keeps account of their records."""
