"""Helpers for parsed record values, which may be deeply nested or hold lone surrogates."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DEEPEST = 1000
"""The nesting limit of a record. It is at least what a parser reaches under Python's default
recursion limit, so whether a record is accepted never depends on the depth of the stack."""
SURROGATE = re.compile("[\ud800-\udfff]")


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Raise Python's recursion limit enough to process a value that is `DEEPEST` levels deep."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 3 * DEEPEST)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def without_surrogates(value: Any) -> Any:
    """A copy of `value` with each lone surrogate in its strings replaced by U+FFFD."""
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_surrogates(item) for item in value]
    return SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
