"""Fetches the tokens of pieces from the parts that hold them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    Ints,
    copy_runs,
    from_lists,
    from_strings,
    groups_of,
    offsets_of,
    one_chunk,
    table_of,
    to_arrow,
    to_numpy,
)
from tokenloom.stages.catalog import StoredChunk
from tokenloom.stages.part import ARRAY, KEPT
from tokenloom.stages.tables import ADDRESS
from tokenloom.storage.segments import DamagedError


def gather(
    pieces: pa.Table,
    chunks: list[StoredChunk],
    kept: list[str],
    into: Mapping[str, Array],
    at: Ints,
    checked: bool,
) -> pa.Table:
    """Copy each piece's arrays to its place `at` in the arrays `into`.

    `chunks` are consecutive. Returns the pieces, in the same order, with where each came from.
    """
    row, skip, count = (to_numpy(pieces[name]) for name in ("row", "skip", "count"))
    details, seen = [], []
    for number, own in groups_of(to_numpy(pieces["chunk"])):
        chunk = chunks[number - chunks[0].number]
        payload = chunk.payload.read() if checked else chunk.payload.peek()
        try:
            for name, target in into.items():
                if ARRAY + name in payload.column_names:
                    values, offsets = from_lists(one_chunk(payload[ARRAY + name]))
                    copy_runs(target, at[own], values, offsets[row[own]] + skip[own], count[own])
                else:  # Only a loss mask can be missing, and then every token is trained on.
                    ones = np.ones(count[own].max(), target.dtype)
                    copy_runs(target, at[own], ones, np.zeros_like(own), count[own])
            details.append(_details(payload, row[own], chunk, kept))
        except (ValueError, TypeError, LookupError):
            chunk.payload.check()
            raise
        seen.append(own)
    if not details:
        seen, details = [row[:0]], [_details(chunks[0].payload.peek(), row, chunks[0], kept)]
    found = pa.concat_tables(details).combine_chunks()
    found = found.take(to_arrow(np.argsort(np.concatenate(seen))))
    for name in pieces.column_names:
        if name not in ADDRESS:
            found = found.append_column(name, pieces[name])
    return found


def with_arrays(
    pieces: pa.Table, chunks: list[StoredChunk], kept: list[str], types: Mapping[str, str]
) -> pa.Table:
    """The pieces carrying their arrays, as bytes, which Arrow moves a document at a time."""
    offsets = offsets_of(to_numpy(pieces["count"]))
    arrays = {name: np.empty(offsets[-1], dtype) for name, dtype in types.items()}
    table = gather(pieces, chunks, kept, arrays, offsets[:-1], checked=True)
    for name, values in arrays.items():
        buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(values)]
        column = pa.Array.from_buffers(pa.large_binary(), len(table), buffers)
        table = table.append_column(ARRAY + name, column)
    return table


def unload(pieces: pa.Table, into: Mapping[str, Array], first: int) -> pa.Table:
    """Copy the arrays that pieces carry into those of a shard that begins at position `first`."""
    for batch in pieces.to_batches():
        at, count = to_numpy(batch["position"]) - first, to_numpy(batch["count"])
        for name, target in into.items():
            data, offsets = from_strings(batch[ARRAY + name])
            copy_runs(target, at, data.view(target.dtype), offsets[:-1] // target.itemsize, count)
    return pieces.drop_columns([ARRAY + name for name in into])


def _details(payload: pa.Table, rows: Ints, chunk: StoredChunk, kept: list[str]) -> pa.Table:
    columns = {name: to_numpy(payload[name])[rows] for name in ("content_high", "content_low")}
    columns["file"] = to_numpy(payload["file"])[rows] + np.int32(chunk.first_file)
    columns["record"] = to_numpy(payload["record"])[rows] + chunk.first_record
    for name in (KEPT + name for name in kept):
        if name not in payload.column_names:  # Another source keeps it.
            columns[name] = pa.nulls(len(rows), pa.large_string())
            continue
        try:
            payload[name].validate(full=True)  # Arrow trusts offsets, and these may be unchecked.
        except pa.ArrowInvalid:
            raise DamagedError.at(chunk.payload.location) from None
        columns[name] = payload[name].take(to_arrow(rows))
    return table_of(columns)
