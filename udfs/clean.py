"""Two small steps to copy. A step needs no import and no registration."""

import re

_BLANK_LINES = re.compile(r"\n{3,}")


def no_placeholders(text: str) -> str | None:
    """Drop pages that were published with their filler text still in them."""
    return "placeholder" if "lorem ipsum" in text.lower() else None


def tidy(text: str) -> str:
    """Trim the ends, and leave at most one blank line in a row."""
    return _BLANK_LINES.sub("\n\n", text.strip())
