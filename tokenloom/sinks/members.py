"""Lists the members of joined documents in a shard's table, as `dataset/joined.py` reads them."""

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Ints,
    are_valid,
    column,
    expand,
    flatten,
    nest,
    offsets_of,
    one_chunk,
    rows_of,
    table_of,
    to_arrow,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.tables import CONTENT
from tokenloom.hashing import as_binary
from tokenloom.sinks.base import ShardWriter
from tokenloom.steps.members import MEMBER
from tokenloom.store.kept import from_text
from tokenloom.store.part import KEPT, KEPT_OF_MEMBERS, MEMBERS

_CARRIED = ["file", "record", *CONTENT, "header_bytes", "bytes", "offset", "length"]
_MOST_TOKENS = 2**40
"""More than any document has."""


def members_of_pieces(
    payload: pa.Table, rows: Ints, skip: Ints, count: Ints, chunk: StoredChunk, writer: ShardWriter
) -> pa.LargeListArray:
    """For pieces of these rows of a chunk: all members if it is a first piece, or else its own."""
    is_joined = MEMBERS in payload.column_names
    members = MEMBER.empty_table()
    firsts = stops = np.zeros(len(rows), np.int64)
    if is_joined:
        payload.validate(full=True)  # Arrow trusts offsets, and these may be unchecked.
        members, offsets = flatten(payload[MEMBERS])
        starts = expand(np.diff(offsets))[0] * _MOST_TOKENS + column(members, "offset")
        begins = rows.astype(np.int64) * _MOST_TOKENS + skip
        ends = starts + column(members, "length")
        firsts = np.where(skip == 0, offsets[rows], ends.searchsorted(begins, "right"))
        stops = np.where(skip == 0, offsets[rows + 1], starts.searchsorted(begins + count))
    pieces, numbers = expand(stops - firsts)
    chosen = firsts[pieces] + numbers
    table = rows_of(members.select(_CARRIED), chosen)
    columns = {
        "file": column(table, "file") + np.int32(chunk.first_file),
        "record": column(table, "record") + chunk.first_record,
    }
    for name in writer.kept_columns:
        columns[KEPT + name] = pa.nulls(len(chosen), pa.large_string())
        if KEPT_OF_MEMBERS + name in payload.column_names:
            own = one_chunk(payload[KEPT_OF_MEMBERS + name]).flatten()
            columns[KEPT + name] = own.take(to_arrow(chosen))
    is_null = np.full(len(rows), not is_joined)
    return nest(with_columns(table, **columns), offsets_of(stops - firsts), is_null)


def as_written(lists: pa.ChunkedArray, files: pa.Table, writer: ShardWriter) -> pa.LargeListArray:
    """The column `JOINED`, from what `members_of_pieces` gave."""
    members, offsets = flatten(lists)
    columns = {
        "file": files["file"].take(members["file"]),
        "record": members["record"],
        "content_hash": as_binary(*(column(members, name) for name in CONTENT)),
        "header_bytes": members["header_bytes"],
        "bytes": members["bytes"],
    }
    if writer.layout.arrays:
        columns |= {name: members[name] for name in ("offset", "length")}
    if names := writer.kept_columns:
        kept = [one_chunk(from_text(members[KEPT + name], writer.kept[name])) for name in names]
        columns["columns"] = pa.StructArray.from_arrays(kept, names)
    return nest(table_of(columns), offsets, ~are_valid(one_chunk(lists)))
