"""Sorts each group, cuts it into the documents that `join` makes, and picks the host of each.

A group's rows meet in one task, at about 200 bytes each. Its texts never do.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import (
    Array,
    Ints,
    column,
    firsts_of,
    offsets_of,
    rank_in_group,
    rows_of,
    table_of,
    to_numpy,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.join.signals import HEADER_BYTES, IS_ALONE, ORDER, SEEDED, SIGNALS
from tokenloom.corpus.select.ranking import GROUP
from tokenloom.corpus.tables import Corpus, table_loader
from tokenloom.corpus.ties import TIE_COLUMNS, TIES
from tokenloom.exchange.groups import present
from tokenloom.hashing import mix

_SAME = (*GROUP, "route", IS_ALONE)
"""The columns in which a group agrees. A route stands for a source, and a step's split and stream."""
_ROW_WEIGHT = 4
"""A row has its order beside the usual columns, so a task takes this many times fewer."""


def assign(corpus: Corpus, max_bytes: int, shuffles: bool) -> Corpus:
    """Gives each document's `ordinal` and `chunk`, the ordinal of its `host`, its `index` in its
    group, and whether it `begins` a joined document."""
    corpus = replace(corpus, bucket_documents=max(corpus.bucket_documents // _ROW_WEIGHT, 1))
    load = table_loader(corpus.catalog, TIE_COLUMNS | dict.fromkeys([*SIGNALS, "bytes"], 0))
    rows = (partial(_rows, load, chunks) for chunks in corpus.input_batches())
    count = corpus.buckets_for(corpus.catalog.documents)
    buckets = corpus.repartition.by_hash(rows, partial(column, name=GROUP[0]), count, "group")
    return corpus.with_tables(partial(_assign, each, max_bytes, shuffles) for _, each in buckets)


def _rows(load: Callable[..., pa.Table], chunks: list[tuple[int, StoredChunk]]) -> pa.Table:
    """The chunks' document table, with each document's `ORDER` and its `bytes` with its header."""
    table = load(chunks)
    order = pa.concat_tables(chunk.payload.read().select([ORDER]) for _, chunk in chunks)[ORDER]
    sizes = column(table, "bytes") - 1 + column(table, HEADER_BYTES)
    names = present(table, [*_SAME, SEEDED, *TIES, "chunk"])
    return with_columns(table.select(names), bytes=sizes, **{ORDER: order})


def _assign(bucket: Callable[[], pa.Table], max_bytes: int, shuffles: bool) -> pa.Table:
    table = bucket()
    keys = [(name, "ascending") for name in present(table, [*_SAME, ORDER, SEEDED, *TIES])]
    order = to_numpy(pc.sort_indices(table, keys))
    table = rows_of(table.select([*_SAME, "ordinal", "chunk", "bytes", "content_high"]), order)
    opens_group = firsts_of(table, *_SAME) | (column(table, IS_ALONE) > 0)
    before = offsets_of(column(table, "bytes"))
    begins = _cut(opens_group, before, max_bytes)
    starts = np.flatnonzero(begins)
    hosts = _drawn_hosts(table, starts) if shuffles else _hosts_in_order(table, starts, opens_group)
    return table_of(
        {
            "ordinal": table["ordinal"],
            "chunk": table["chunk"],
            "host": hosts[np.cumsum(begins) - 1],
            "index": rank_in_group(opens_group),
            "begins": begins.view(np.uint8),
        }
    )


def _cut(opens_group: Array, before: Ints, max_bytes: int) -> Array:
    """Which rows begin a document, if each document takes as many rows of its group as fit."""
    begins = opens_group.copy()
    edges = np.append(np.flatnonzero(opens_group), len(opens_group))
    for group in np.flatnonzero(np.diff(before[edges]) > max_bytes).tolist():
        row, stop = edges[group : group + 2].tolist()
        while row < stop:
            begins[row] = True
            row = max(int(before.searchsorted(before[row] + max_bytes, "right")) - 1, row + 1)
    return begins


def _drawn_hosts(table: pa.Table, starts: Ints) -> Ints:
    """The member that has a random byte of each document, so that a block gets about what it sends.

    The first members would not do: every repository's README may be in one file of the input.
    """
    before = offsets_of(column(table, "bytes"))
    sizes = np.diff(before[starts], append=before[-1]).astype(np.uint64)
    drawn = (mix("host", column(table, "content_high")[starts]) % sizes).astype(np.int64)
    return column(table, "ordinal")[before.searchsorted(before[starts] + drawn, "right") - 1]


def _hosts_in_order(table: pa.Table, starts: Ints, opens_group: Array) -> Ints:
    """The member before which the input has as much of the group as the earlier documents hold.

    A group's documents then follow one another, from where the input first has the group.
    """
    sizes = column(table, "bytes")
    in_input = np.lexsort([column(table, "ordinal"), np.cumsum(opens_group)])
    rows = offsets_of(sizes[in_input]).searchsorted(offsets_of(sizes)[starts], "right") - 1
    return column(table, "ordinal")[in_input[rows]]
