"""Helpers for parsed record values, which may be deeply nested or hold lone surrogates."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

DEEPEST = 1000
"""The nesting limit of a record. Whether one is accepted depends on this alone, never on the depth
of the stack or on the version of Python."""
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


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column's values, with JSON decoded and without the null keys that Arrow adds to structs."""
    convert = _converter(column.type)
    return [None if value is None else convert(value) for value in column.to_pylist()]


def values_of(column: list[Any] | pa.Array) -> list[Any]:
    """The `python_values` of a column that may be a list already."""
    return column if isinstance(column, list) else python_values(column)


def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    if isinstance(kind, pa.JsonType):
        return parsed
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda value: {k: fields[k](v) for k, v in value.items() if v is not None}
    if pa.types.is_nested(kind) and kind.num_fields == 1 and not pa.types.is_map(kind):  # A list.
        convert = _converter(kind.field(0).type)
        return lambda value: [None if item is None else convert(item) for item in value]
    return lambda value: value


def parsed(value: Any) -> Any:
    """`value` decoded if it is a string of JSON, and otherwise unchanged."""
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def without_surrogates(value: Any) -> Any:
    """A copy of `value` with each lone surrogate in its strings replaced by U+FFFD."""
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_surrogates(item) for item in value]
    return SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
