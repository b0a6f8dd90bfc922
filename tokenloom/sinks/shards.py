"""Moves the documents from the parts into the shards.

A small job on a local disk gathers each shard straight from the mapped parts. A larger one would
seek all over them. So its pieces are sent to their part groups, pick up their tokens there, and
are then repartitioned by shard. Either way a task holds its shard's arrays, and a few row groups of
its table, since a shard's size does not limit its kept columns, and hardly its documents.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    Ints,
    column,
    copy_runs,
    from_strings,
    groups_of,
    offsets_of,
    rows_of,
    sorted_by,
    table_of,
    to_arrow,
    to_numpy,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.tables import ADDRESS, CONTENT, Corpus
from tokenloom.dataset.manifest import FINAL_TEXT, JOINED, LENGTH_OF
from tokenloom.errors import TokenloomError
from tokenloom.exchange.repartition import Bundle, Partition, Producer, in_bundles
from tokenloom.sinks.base import ShardWriter, WrittenShard
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.sinks.members import members_of_pieces
from tokenloom.sinks.pack import Packed, Shard
from tokenloom.storage.location import Location, local_folder
from tokenloom.storage.segments import Segment, store
from tokenloom.store.kept import rows_with_values
from tokenloom.store.part import KEPT, KEPT_SIZES, LENGTH, START

_ShardTask = Callable[[], dict[Shard, WrittenShard]]
"""Writes some shards."""
_Targets = Mapping[str, tuple[Array, Ints]]
"""For each array, the values to fill and each piece's place among them."""
_SLICE_BYTES = 96 * 2**20
"""How much of a partition is read at a time. An ordinary part group's pieces are one slice."""
_LOADED_PIECE_BYTES = 88
_LEEWAY = 1.25
"""By how much a part group's pieces may outweigh `group_bytes`, before a second task reads it."""
_ARRAY = "array:"
"""The prefix of the columns in which pieces carry their arrays while they are repartitioned."""
ROW_GROUP_BYTES = 2**25
"""Changing it changes the bytes of large tables, though no digest."""
_PIECE_BYTES = 128
"""About what a piece takes in memory without its kept columns."""
_QUANTILES_PER_GROUP = 512


def write_shards(
    writer: ShardWriter, packed: Packed, corpus: Corpus, gather_bytes: int
) -> dict[Shard, WrittenShard]:
    """What was written of each shard, in the shards' order."""
    shards = packed.shards(corpus.catalog.streams)
    if not shards:
        return {}
    chunks = corpus.catalog.chunks
    repartition = corpus.repartition
    is_small = sum(chunk.size for chunk in chunks) <= gather_bytes
    if is_small and chunks[0].payload.location.is_local:
        count = len(shards)
        tasks: Iterator[_ShardTask] = (
            partial(_gather_shard, writer, shards[n], table, chunks, slice(n, None, count))
            for n, table in repartition(packed.pieces, "shard", count, "shard")
        )
    else:
        tasks = _repartitioned(writer, shards, packed.pieces, corpus)
    width = sum(np.dtype(array["dtype"]).itemsize for array in writer.layout.arrays.values()) or 1
    written: dict[Shard, WrittenShard] = {}
    with repartition.report.progress("write", width * sum(s.size for s in shards)) as advance:
        for _, some in repartition.executor.run(tasks):
            written |= some
            advance(width * sum(shard.size for shard in some))
    return {shard: written[shard] for shard in shards}


def _repartitioned(
    writer: ShardWriter, shards: list[Shard], pieces: list[Producer], corpus: Corpus
) -> Iterator[_ShardTask]:
    groups = corpus.catalog.groups
    repartition = corpus.repartition
    largest = max(chunk.size for chunk in corpus.catalog.chunks)

    def portions(pieces: Partition) -> list[slice]:
        """Repeats, and the kept columns of a document's many pieces, can be too much for a task."""
        count = 1 + int(pieces.weight / _LEEWAY / max(repartition.task_bytes, largest))
        return [slice(n, None, count) for n in range(count)]

    weigh = partial(_loaded_bytes, writer.layout)
    loaded = (
        partial(_load_group, writer, table, groups[number], portion)
        for number, partition in repartition(pieces, "group", len(groups), "part group", weigh)
        for table in partition.slices(_SLICE_BYTES)
        for portion in portions(table)
    )
    return (
        partial(_unload_shards, writer, {n: shards[n] for n in bundle.numbers}, bundle)
        for bundle in in_bundles(repartition, loaded, "shard", len(shards))
    )


def _loaded_bytes(layout: ArrayLayout, pieces: pa.Table) -> Ints:
    """What each piece weighs once it is loaded. Kept columns count twice, as in a part group."""
    sizes = 2 * kept_bytes(pieces) + _LOADED_PIECE_BYTES
    count = column(pieces, "count")
    for name, array in layout.arrays.items():
        sizes += layout.counts(name, count) * np.dtype(array["dtype"]).itemsize
    return sizes


def _blank_arrays(layout: ArrayLayout, shard: Shard) -> dict[str, Array]:
    end = np.array([shard.size])
    try:
        return {name: layout.blank(name, layout.at(name, end)[0]) for name in layout.arrays}
    except MemoryError:
        raise TokenloomError(
            f"A shard of {shard.size:,} tokens does not fit in memory. Lower shard_tokens."
        ) from None


def _gather_shard(
    writer: ShardWriter, shard: Shard, pieces: Partition, chunks: list[StoredChunk], share: slice
) -> dict[Shard, WrittenShard]:
    """The pieces are in order of position, since they were placed in that order."""
    layout = writer.layout
    arrays = _blank_arrays(layout, shard)

    def gathered(row_group: pa.Table) -> pa.Table:
        at = column(row_group, "position") - shard.position
        into = {name: (values, layout.at(name, at)) for name, values in arrays.items()}
        return _gather(writer, row_group, chunks, into, checked=False)

    # Every shard takes a little from every chunk, so they share out the checking of the chunks.
    for chunk in chunks[share]:
        chunk.check()
    tables = (table() for table in pieces.slices(_SLICE_BYTES))
    with checking_on_error(chunks):
        return {shard: writer.write(shard, arrays, map(gathered, in_row_groups(tables)))}


def _load_group(
    writer: ShardWriter, pieces: Producer, chunks: list[StoredChunk], portion: slice
) -> pa.Table:
    """The pieces carrying their arrays, as bytes, which Arrow moves a document at a time."""
    layout = writer.layout
    table = pieces()
    rows = np.arange(len(table))[portion]
    # With no piece left for this portion, one is loaded all the same, to learn the columns.
    chosen = rows_of(table, rows if len(rows) else np.arange(1))
    count = column(chosen, "count")
    offsets = {name: offsets_of(layout.counts(name, count)) for name in layout.arrays}
    into = {name: (layout.blank(name, at[-1]), at[:-1]) for name, at in offsets.items()}
    loaded = _gather(writer, chosen, chunks, into, checked=True)
    for name, (values, _) in into.items():
        buffers = [None, pa.py_buffer(offsets[name] * values.itemsize), pa.py_buffer(values)]
        carried = pa.Array.from_buffers(pa.large_binary(), len(loaded), buffers)
        loaded = loaded.append_column(_ARRAY + name, carried)
    return loaded.slice(0, len(rows))


def _unload_shards(
    writer: ShardWriter, shards: dict[int, Shard], bundle: Bundle
) -> dict[Shard, WrittenShard]:
    def write(shard: Shard, pieces: Partition) -> WrittenShard:
        arrays = _blank_arrays(writer.layout, shard)
        slices = pieces.slices(_SLICE_BYTES)
        tables = (_unload(table(), writer.layout, arrays, shard.position) for table in slices)
        return writer.write(shard, arrays, in_row_groups(by_position(tables, bundle.scratch)))

    return {shards[n]: write(shards[n], pieces) for n, pieces in bundle.groups()}


def _gather(
    writer: ShardWriter, pieces: pa.Table, chunks: list[StoredChunk], into: _Targets, checked: bool
) -> pa.Table:
    """Copy each piece's values into their targets.

    `chunks` are consecutive. Returns the pieces, in the same order, with where each came from.
    """
    row, skip, count = (column(pieces, name) for name in ("row", "skip", "count"))
    details = []
    seen = []
    for number, rows in groups_of(column(pieces, "chunk")):
        chunk = chunks[number - chunks[0].number]
        lengths = {}
        payload = chunk.payload.read() if checked else chunk.payload.peek()
        data = chunk.values.check() if checked else chunk.values.view()
        closed, lasts = _closed_again(writer.layout, payload, data, row[rows], count[rows])
        for name, (target, at) in into.items():
            if START + name not in payload.column_names:
                # Only a loss mask can be missing, and then every token is trained on.
                ones = np.ones(count[rows].max(), target.dtype)
                copy_runs(target, at[rows], ones, np.zeros_like(rows), count[rows])
                continue
            values = np.frombuffer(data, target.dtype, len(data) // target.itemsize)
            starts = column(payload, START + name)[row[rows]] + skip[rows]
            sizes = count[rows]
            to = at[rows]
            if width := writer.layout.width(name):
                sizes = np.minimum(column(payload, LENGTH + name)[row[rows]] - skip[rows], width)
                if writer.layout.pack.side == "left":
                    to = to + width - sizes
                lengths[LENGTH_OF + name] = sizes
            copy_runs(target, to, values, starts, sizes)
            if not width:
                target[to[closed] + sizes[closed] - 1] = values[starts[closed] + lasts]
        described = _details(payload, row[rows], skip[rows], chunk, list(writer.kept))
        if writer.is_joined:
            members = members_of_pieces(payload, row[rows], skip[rows], count[rows], chunk, writer)
            described = described.append_column(JOINED, members)
        details.append(with_columns(described, **lengths))
        seen.append(rows)
    found = rows_of(pa.concat_tables(details), np.argsort(np.concatenate(seen)))
    return with_columns(found, **{n: pieces[n] for n in pieces.column_names if n not in ADDRESS})


def _closed_again(
    layout: ArrayLayout, payload: pa.Table, data: Any, rows: Ints, count: Ints
) -> tuple[Ints, Ints]:
    """Which pieces are truncated before their document's closing token, and that token's index."""
    if layout.closing is None or layout.pack.overflow != "truncate":
        return rows[:0], rows[:0]
    name, entry = next(iter(layout.arrays.items()))
    dtype = np.dtype(entry["dtype"])
    tokens = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    lasts = column(payload, LENGTH + name)[rows] - 1
    has_closing = tokens[column(payload, START + name)[rows] + lasts] == layout.closing
    closed = np.flatnonzero(has_closing & (count <= lasts))
    return closed, lasts[closed]


def _details(
    payload: pa.Table, rows: Ints, skip: Ints, chunk: StoredChunk, kept: list[str]
) -> pa.Table:
    """The hashes, provenance and kept columns of the pieces that come from these rows of a chunk."""
    columns = {name: column(payload, name)[rows] for name in CONTENT}
    columns["file"] = column(payload, "file")[rows] + np.int32(chunk.first_file)
    columns["record"] = column(payload, "record")[rows] + chunk.first_record
    stored = dict(zip(payload.column_names, payload.columns, strict=True))
    for name in (KEPT + name for name in kept):
        if name not in payload.column_names:  # Another source keeps it.
            columns[name] = pa.nulls(len(rows), pa.large_string())
            continue
        # Arrow trusts offsets, and these may be unchecked. As bytes, only they are looked at.
        payload[name].cast(pa.large_binary()).validate(full=True)
        if name == KEPT + FINAL_TEXT:
            indices = pa.array(rows, mask=skip > 0)  # Only a document's first piece has its text.
        else:
            indices = to_arrow(rows_with_values(stored, name, rows))
        columns[name] = payload[name].take(indices)
    return table_of(columns)


def _unload(
    pieces: pa.Table, layout: ArrayLayout, into: Mapping[str, Array], first: int
) -> pa.Table:
    """Copy the arrays that pieces carry into those of a shard that begins at position `first`."""
    for batch in pieces.to_batches():
        for name, target in into.items():
            data, offsets = from_strings(batch[_ARRAY + name])
            at = layout.at(name, to_numpy(batch["position"]) - first)
            offsets = offsets // target.itemsize
            copy_runs(target, at, data.view(target.dtype), offsets[:-1], np.diff(offsets))
    return pieces.drop_columns([_ARRAY + name for name in into])


@contextmanager
def checking_on_error(chunks: list[StoredChunk]) -> Iterator[None]:
    """For work on chunks whose checksums were not compared: if it fails, blame a damaged one."""
    try:
        yield
    except (ValueError, TypeError, LookupError):
        for chunk in chunks:
            chunk.check()
        raise


def array_of(chunk: StoredChunk, row: int, name: str, dtype: str) -> Array:
    """The array `name` of the document in a chunk's `row`, read without a checksum."""
    payload = chunk.payload.peek()
    size = np.dtype(dtype).itemsize
    start, length = (int(column(payload, prefix + name)[row]) for prefix in (START, LENGTH))
    return np.frombuffer(chunk.values.view()[start * size : (start + length) * size], dtype)


def kept_bytes(pieces: pa.Table) -> Ints:
    """The size of each piece's kept columns. Only a document's first piece has its text."""
    if KEPT_SIZES[0] not in pieces.column_names:
        return np.zeros(len(pieces), np.int64)
    columns, text = (column(pieces, name) for name in KEPT_SIZES)
    return columns + text * (column(pieces, "skip") == 0)


def in_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A shard's pieces, given in order of position, cut at places that depend on them alone."""

    def numbered() -> Iterator[tuple[int, pa.Table]]:
        before = 0
        for table in tables:
            offsets = _offsets(table) + before
            before = offsets[-1]
            for number, rows in groups_of(offsets[:-1] // ROW_GROUP_BYTES):
                yield number, table.slice(rows[0], len(rows))

    for _, slices in itertools.groupby(numbered(), lambda pair: pair[0]):
        yield pa.concat_tables([table for _, table in slices]).combine_chunks()


def by_position(tables: Iterable[pa.Table], scratch: Location) -> Iterator[pa.Table]:
    """Sort a shard's pieces, and yield about a row group of them at a time.

    Each table is sorted, and then they are merged. All but the first two row groups' worth wait on
    a local disk, which is that of `scratch` if it is local.
    """
    with local_folder(scratch) as folder:
        runs: list[pa.Table | Segment] = []
        quantiles = []
        total = 0
        for table in tables:
            table = sorted_by(table, "position")
            offsets = _offsets(table)
            # Positions that are an equal number of bytes apart show where to cut the merged order.
            steps = np.arange(0, offsets[-1], ROW_GROUP_BYTES / _QUANTILES_PER_GROUP)
            rows = np.searchsorted(offsets, steps, "right") - 1
            quantiles.append(column(table, "position")[rows])
            total += offsets[-1]
            fits = total <= 2 * ROW_GROUP_BYTES
            runs.append(table if fits else store(folder / str(len(runs)), table))
            del table  # Before the next one is read.
        cuts = np.unique(np.sort(np.concatenate(quantiles))[::_QUANTILES_PER_GROUP]).tolist()
        for bounds in itertools.pairwise([*cuts, 2**63 - 1]):
            yield sorted_by(pa.concat_tables([_between(run, bounds) for run in runs]), "position")


def _offsets(pieces: pa.Table) -> Ints:
    return offsets_of(kept_bytes(pieces) + _PIECE_BYTES)


def _between(run: pa.Table | Segment, positions: tuple[int, int]) -> pa.Table:
    """A stored run is mapped anew each time, so that the pages that were read are let go."""
    table = run.peek() if isinstance(run, Segment) else run
    start, stop = np.searchsorted(column(table, "position"), positions)
    return table.slice(start, stop - start)
