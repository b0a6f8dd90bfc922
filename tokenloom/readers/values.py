"""Python values from records, which may be deeply nested or hold lone surrogates."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DEEPEST = 1000
"""No less than a parser reaches within Python's usual limit, so that the stack decides nothing."""
SURROGATE = re.compile("[\ud800-\udfff]")


@contextmanager
def room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 3 * DEEPEST)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_surrogates(item) for item in value]
    return SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
