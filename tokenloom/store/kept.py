"""The step that hands a part the columns that the output keeps, and the types that those get.

A column's type is only known once every record has been seen. So values travel as text, along with
the types that were met, and get their type when the shards are written.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, flatten, from_strings, one_chunk, to_arrow, to_numpy
from tokenloom.dataset.manifest import FINAL_TEXT
from tokenloom.hashing import fingerprint
from tokenloom.readers.base import Column, as_list
from tokenloom.readers.values import room_to_recurse
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Recipe, Step
from tokenloom.store.part import HELD, KEPT, KEPT_OF_MEMBERS, KEPT_SIZES, ROWS_BACK, Summary
from tokenloom.store.values import decode, without_repeats

TYPES = {"bool": pa.bool_(), "int64": pa.int64(), "float64": pa.float64(), "string": pa.string()}
_MEMBER_BYTES = 128
"""About what a member of a joined document takes in a table, without its kept columns."""


@dataclass(frozen=True)
class Keep(Step):
    """Hands the kept columns to the part. It must come after every step that drops documents."""

    names: tuple[str, ...]
    added: bool
    """Whether every column that a step has set is kept as well."""
    text: bool
    """Whether the final text is kept as well."""

    @property
    def recipe(self) -> Recipe:
        return {"what is kept": fingerprint(self.names, self.added, self.text)}

    @property
    def implicit(self) -> tuple[str, ...]:
        return self.names

    def __call__(self, documents: Documents) -> Documents:
        names = [*self.names, *(sorted(documents.added) if self.added else ())]
        for name in names:
            values, back = without_repeats(
                documents.columns[name], documents.records, (str, bytes, list, dict)
            )
            keep_column(documents, name, values)
            if back.any():
                documents.ledger.payload[ROWS_BACK + KEPT + name] = to_arrow(back)
        if self.text:
            keep_column(documents, FINAL_TEXT, documents.written_text())
        if names and documents.members is not None:
            _keep_of_members(documents, names)
        return documents


def _keep_of_members(documents: Documents, names: list[str]) -> None:
    members, offsets = flatten(documents.members)
    own = [decode(each) for each in members["columns"].to_pylist()]
    for name in names:
        texts, types = _to_text([decode(each[name]) if name in each else None for each in own])
        lists = pa.LargeListArray.from_arrays(to_arrow(offsets), texts)
        documents.ledger.payload[KEPT_OF_MEMBERS + name] = lists
        documents.ledger.types[name] |= types


@dataclass(frozen=True)
class Hold(Step):
    """Hands the part the columns that corpus operators read from it, and that are not kept anyway."""

    names: tuple[str, ...]
    name: str
    """The key of the job that asks for the `needed` columns."""
    needed: tuple[str, ...]
    label = ""

    @property
    def recipe(self) -> Recipe:
        return {"the columns to mix by": fingerprint(self.names)} if self.names else {}

    @property
    def implicit(self) -> tuple[str, ...]:
        return self.names

    @property
    def needs(self) -> list[tuple[str, ...]]:
        return [(name,) for name in self.needed]

    def __call__(self, documents: Documents) -> Documents:
        for name in self.names:
            if name in documents.columns:
                documents.ledger.payload[HELD + name] = _to_text(documents.columns[name])[0]
        return documents


def stored_column(payload: pa.Table, name: str) -> pa.ChunkedArray:
    """The values as text of a column that a part holds or keeps. All are null if it does neither."""
    columns = dict(zip(payload.column_names, payload.columns, strict=True))
    if HELD + name in columns:
        return columns[HELD + name]
    if KEPT + name not in columns:
        return pa.chunked_array([pa.nulls(len(payload), pa.large_string())])
    rows = rows_with_values(columns, KEPT + name, np.arange(len(payload)))
    return columns[KEPT + name].take(to_arrow(rows))


def rows_with_values(payload: Mapping[str, Any], name: str, rows: Ints) -> Ints:
    """The rows of the payload's column `name` in which the documents in `rows` have their values."""
    back = payload.get(ROWS_BACK + name)
    return rows if back is None else rows - to_numpy(back)[rows]


def keep_column(documents: Documents, name: str, column: Column) -> None:
    texts, types = _to_text(column)
    documents.ledger.payload[KEPT + name] = texts
    documents.ledger.types[name] = types


def kept_sizes(documents: Documents) -> dict[str, Ints]:
    """The document table's columns `KEPT_SIZES`, by which a sink knows how much it can hold."""
    kept = {name: c for name, c in documents.ledger.payload.items() if name.startswith(KEPT)}
    sizes = np.zeros((2, len(documents)), np.int64)
    for name, column in kept.items():
        lengths = np.diff(from_strings(column)[1]) * to_numpy(column.is_valid().cast(pa.uint8()))
        rows = rows_with_values(documents.ledger.payload, name, np.arange(len(documents)))
        sizes[1 if name == KEPT + FINAL_TEXT else 0] += lengths[rows]
    if documents.members is not None:
        members, offsets = flatten(documents.members)
        before = from_strings(one_chunk(members["columns"]))[1][offsets]
        sizes[1] += np.diff(before + offsets * _MEMBER_BYTES)
    return dict(zip(KEPT_SIZES, sizes, strict=True)) if sizes.any() or kept else {}


def _to_text(column: Column) -> tuple[pa.LargeStringArray, set[str]]:
    """The values as strings (JSON for all but strings themselves), and the types among them."""
    if not isinstance(column, list) and column.type == pa.large_string():
        return column, {"string"} if column.null_count < len(column) else set()
    values = [value.item() if isinstance(value, np.generic) else value for value in as_list(column)]
    with room_to_recurse():
        texts = [None if value is None else _text(value) for value in values]
    return pa.array(texts, pa.large_string()), {type_of(v) for v in values if v is not None}


def common_type(types: set[str]) -> str:
    """The type of a column whose values have these types."""
    if types == {"int64", "float64"}:
        return "float64"
    return next(iter(types)) if len(types) == 1 else "string"


def from_text(column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    return column if kind == "string" else column.cast(TYPES[kind])


def _text(value: Any) -> str:
    if isinstance(value, dict | list | tuple | bool | int | float):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)


def type_of(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return "int64"
    return "float64" if isinstance(value, float) else "string"


def kept_types(asked: Iterable[str], summaries: list[Summary]) -> dict[str, str]:
    """The type of each column that the parts keep: those that the job names, and then the others."""
    met: dict[str, set[str]] = {name: set() for name in asked}
    for name in sorted({name for summary in summaries for name in summary.types}):
        met[name] = set().union(*(summary.types.get(name, ()) for summary in summaries))
    return {name: common_type(types) for name, types in met.items()}
