"""Users' code: finding it, fingerprinting it, and getting it to the workers."""
