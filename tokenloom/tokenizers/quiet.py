"""When transformers is imported, it complains if there is no PyTorch, which no tokenizer needs."""

import logging


def quiet_transformers() -> None:
    """Call it before the import."""
    logging.getLogger("transformers").addFilter(_is_not_about_torch)


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("PyTorch was not found")
