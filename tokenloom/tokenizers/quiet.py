"""Silences the warning that transformers gives on import if PyTorch is not installed."""

import logging


def quiet_transformers() -> None:
    """Filter out the warning. Call this before importing transformers."""
    logging.getLogger("transformers").addFilter(_is_not_about_torch)


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("PyTorch was not found")
