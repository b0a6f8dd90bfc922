"""Reads a dataset of joined documents as if each member were a document of its own.

In the column `JOINED`, a document's first piece lists all of its members, and a further piece those that
it has tokens of. The view has a row for each member that an entry has a part of, and for each entry that
is not joined. A member's row has its own place, content hash, text and kept columns.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import (
    Ints,
    are_valid,
    column,
    expand,
    flatten,
    from_strings,
    offsets_of,
    one_chunk,
    rows_of,
    to_numpy,
    with_columns,
)
from tokenloom.dataset.base import DatasetReader
from tokenloom.dataset.manifest import FINAL_TEXT, JOINED
from tokenloom.dataset.shards import Shards
from tokenloom.dataset.stored import StoredDataset, reader_for

ENTRY = "its entry"
"""In the view: the row of the stored table."""
HEADER_BYTES = "its header"
"""In the view: the size of a member's header, or `NOT_JOINED` for any other row."""
WHOLE_LENGTH = "its whole length"
"""In the view of tokens: the length of a member in all its pieces."""
OWN_HASH = "its hash"
"""In the view: a member's content hash, and null for any other row."""
NOT_JOINED = -1
_PLACE = ("position", "length", "offset")


class MemberShards(Shards):
    """A stream's shards, with the view in place of each document table."""

    def row_group(self, shard: int, group: int, columns: Sequence[str] | None = None) -> pa.Table:
        with self.table_file(shard) as file:
            first = sum(file.metadata.row_group(n).num_rows for n in range(group))
            needed = [*_PLACE, JOINED] if self.widths else [JOINED]
            stored = columns and list(dict.fromkeys([*columns, *needed]))
            table = file.read_row_group(group, stored, use_threads=False)
        view = by_member(table, self.manifest, first)
        wanted = dict.fromkeys(columns or view.column_names)
        return view.select([name for name in wanted if name in view.column_names])

    def row_groups(self, shard: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with self.table_file(shard) as file:
            count = file.num_row_groups
        return (self.row_group(shard, group, columns) for group in range(count))

    def table(self, shard: int, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self.row_groups(shard, columns))

    def batches(self, shard: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        for table in self.row_groups(shard, columns):
            yield from (table.slice(start, size) for start in range(0, len(table), size))

    def _read_group_starts(self, shard: int) -> list[int]:
        return list(itertools.accumulate(map(len, self.row_groups(shard, [ENTRY])), initial=0))


class _ByMember(StoredDataset):
    _shards_class = MemberShards


def records_view(data: StoredDataset) -> StoredDataset:
    """The dataset with a row for each record's documents, whether or not they were joined."""
    return _ByMember(data.folder, data.manifest) if data.manifest.get("joined") else data


def by_member(table: pa.Table, manifest: Any, first_row: int) -> pa.Table:
    """The view of some rows of a document table, the first of which is the row `first_row`."""
    reader = reader_for(manifest)
    lists = one_chunk(table[JOINED])
    members, offsets = flatten(lists)
    is_joined = are_valid(lists)
    entries, numbers = expand(np.where(is_joined, np.diff(offsets), 1))
    is_member = is_joined[entries]
    own = members.take(pa.array(offsets[entries] + numbers, mask=~is_member))

    texts = [name for name in (*reader.content[:1], FINAL_TEXT) if name in table.column_names]
    numbered = with_columns(table, **{ENTRY: first_row + np.arange(len(table))})
    view = rows_of(numbered.drop_columns([JOINED, *texts]), entries)
    changed = {HEADER_BYTES: own["header_bytes"].fill_null(NOT_JOINED)}
    changed |= {name: _cut(table[name], own, entries) for name in texts}
    changed[OWN_HASH] = own["content_hash"]
    for name in {"file", "record"}.intersection(view.column_names):
        changed[name] = pc.coalesce(own[name].cast(view[name].type), view[name])
    for name, stored in reader.kept_columns.items():
        if stored in view.column_names:
            values = pc.struct_field(own["columns"], [name])
            changed[stored] = pc.coalesce(values.cast(view[stored].type), view[stored])
    view = with_columns(view, **changed)
    return _clipped(view, own, is_member) if reader.has_tokens else view


def members_columns(lists: pa.ChunkedArray, reader: DatasetReader) -> list[tuple[str, pa.Array]]:
    """For each kept column, by its stored name: a list for each row, of its members' own values."""
    members, offsets = flatten(lists)
    return [
        (stored, pa.LargeListArray.from_arrays(offsets, one_chunk(members["columns"]).field(name)))
        for name, stored in reader.kept_columns.items()
    ]


def members_of(shards: Shards, shard: int, entry: int) -> list[dict[str, Any]]:
    """What a row of a document table lists. Nothing unless its document is joined."""
    if not shards.manifest.get("joined"):
        return []
    return shards.row(shard, entry, (JOINED,))[JOINED][0].as_py() or []


def _clipped(view: pa.Table, own: pa.Table, is_member: np.ndarray) -> pa.Table:
    """The view with each member's place in its entry, and without those that are all in other pieces."""
    first = (
        column(view, "offset") if "offset" in view.column_names else np.zeros(len(view), np.int64)
    )
    last = first + column(view, "length")
    starts = np.where(is_member, to_numpy(own["offset"].fill_null(0)), first)
    lengths = np.where(is_member, to_numpy(own["length"].fill_null(0)), last - first)
    begins = starts.clip(first, last)
    ends = (starts + lengths).clip(first, last)
    place = {
        "position": column(view, "position") + begins - first,
        "length": ends - begins,
        "offset": np.where(is_member, (begins - starts).clip(min=0), first),
        WHOLE_LENGTH: lengths,
    }
    # A text may give no tokens, and then only its document's first piece lists it.
    return rows_of(with_columns(view, **place), (begins < ends) | (lengths == 0))


def _cut(texts: pa.ChunkedArray, own: pa.Table, entries: Ints) -> pa.Array:
    """The texts, cut where each member begins. Nothing is copied."""
    data, offsets = from_strings(one_chunk(texts.cast(pa.large_string()).fill_null("")))
    before = offsets_of(to_numpy(own["bytes"].fill_null(0)))[:-1]
    starts = offsets[entries] + before - before[entries.searchsorted(entries)]
    starts = np.minimum(starts, offsets[entries + 1])  # A further piece has no text.
    buffers = map(pa.py_buffer, (np.append(starts, offsets[-1]), data))
    return pa.LargeStringArray.from_buffers(len(entries), *buffers)
