"""Run by each Python that a test starts, such as Ray's, which spends most of its life importing."""

import gc

# At the default, searches for garbage take a fifth of that time.
gc.set_threshold(50_000)
