"""Lists the strings that a column's values hold, at any depth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, are_valid, one_chunk, to_strings
from tokenloom.readers.base import Column
from tokenloom.readers.values import values_of

_ROLES = ("system", "user", "assistant", "tool")


def strings_in(column: Column) -> tuple[Ints, pa.LargeStringArray]:
    """Each string's row, and the strings. Whole numbers count too, since one may be a phone number."""
    if not isinstance(column, list):
        column = one_chunk(column)
        kind = column.type
        if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
            return np.flatnonzero(are_valid(column)), column.drop_null().cast(pa.large_string())
        if pa.types.is_primitive(kind):
            column = []
    rows, strings = [], []
    for row, value in enumerate(values_of(column)):
        for string in _strings(value):
            rows.append(row)
            strings.append(string.encode(errors="replace"))
    return np.array(rows, np.int64), to_strings(strings)


def _strings(value: Any) -> Iterator[str]:
    """The keys and the role of a message are not its own words. Other keys may be."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str) or type(item) is int:
            yield str(item)
        elif isinstance(item, list | tuple):
            waiting += reversed(item)
        elif isinstance(item, dict) and item.get("role") in _ROLES:
            waiting += [item[key] for key in reversed(item) if key not in ("role", "weight")]
        elif isinstance(item, dict):
            waiting += reversed(item.items())
