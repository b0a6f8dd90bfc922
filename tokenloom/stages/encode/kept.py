"""The columns that a job keeps.

A column's type is only known once every record has been seen, so values travel as text, along with
the kinds that were met, and get their type when the shards are written.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.readers.base import Column, as_list
from tokenloom.readers.values import room_to_recurse

_TYPES = {"bool": pa.bool_(), "int64": pa.int64(), "float64": pa.float64(), "string": pa.string()}


def to_text(column: Column) -> tuple[pa.LargeStringArray, set[str]]:
    """The values as strings (JSON for all but strings themselves), and their kinds."""
    if not isinstance(column, list) and column.type == pa.large_string():
        return column, {"string"} if column.null_count < len(column) else set()
    values = [value.item() if isinstance(value, np.generic) else value for value in as_list(column)]
    with room_to_recurse():
        texts = [None if value is None else _text(value) for value in values]
    return pa.array(texts, pa.large_string()), {_kind(v) for v in values if v is not None}


def type_for(kinds: set[str]) -> str:
    if kinds == {"int64", "float64"}:
        return "float64"
    return next(iter(kinds)) if len(kinds) == 1 else "string"


def from_text(column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    return column if kind == "string" else column.cast(_TYPES[kind])


def _text(value: Any) -> str:
    if isinstance(value, dict | list | tuple | bool | int | float):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return "int64"
    return "float64" if isinstance(value, float) else "string"
