"""The job's `exclude`: keeps out removed documents and their copies, passages, and URLs."""

from tokenloom.steps.exclude.hashes import HashSet

__all__ = ["EXCLUDED", "HashSet"]

EXCLUDED = "excluded"
