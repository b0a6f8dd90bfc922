"""Turns numbers and untrusted text into something safe and short to print."""

import math
import re

# C0 and C1 controls but tab and newline, Unicode's own line breaks, and the overrides that reverse
# the text's direction.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with the characters that a terminal would act on spelt out as escapes."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """Like `inert`, for a name, which must not start a line or a column of its own either."""
    return inert(name).replace("\n", "\\n").replace("\t", "\\t")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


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
    return ", ".join(map(one_line, names[:most])) + rest


def amount(count: float, unit: str) -> str:
    """Of a quota, whose unit is a plural."""
    return plural(math.ceil(count), unit.removesuffix("s"))
