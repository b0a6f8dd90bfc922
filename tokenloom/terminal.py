"""Turns numbers and untrusted text into something safe and short to print."""

import math
import re

# C0 and C1 controls but tab and newline, and the overrides that reverse the text's direction.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with the characters that a terminal would act on spelt out as escapes."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def amount(count: float, unit: str) -> str:
    """Of a quota, whose unit is a plural."""
    return plural(math.ceil(count), unit.removesuffix("s"))
