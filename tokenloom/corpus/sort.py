"""Sorts more rows than one task can hold, however unevenly their keys are spread.

A sample of the rows gives the cuts between partitions, and each partition is sorted by one task.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, one_chunk, sorted_by, with_columns
from tokenloom.corpus.tables import Corpus
from tokenloom.executors.repartition import Producer
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store

_SAMPLES_PER_PARTITION = 32


@dataclass(frozen=True)
class SortedRun:
    """One partition's rows, with the `order` of the first and of the last."""

    rows: Segment
    first: bytes
    last: bytes


def order_column(words: list[Array]) -> pa.Array:
    """A column of bytes that sorts as rows of these unsigned numbers do."""
    matrix = np.stack([each.astype(np.uint64) for each in words], axis=1).astype(">u8")
    return pa.Array.from_buffers(
        pa.binary(8 * len(words)), len(matrix), [None, pa.py_buffer(matrix)]
    )


def orders_of(table: pa.Table) -> Array:
    """The column `order` as NumPy strings of one width."""
    order = one_chunk(table["order"])
    width = order.type.byte_width
    return np.frombuffer(order.buffers()[1] or b"", f"S{width}", len(order), order.offset * width)


def sort(tables: list[Producer], corpus: Corpus) -> list[SortedRun]:
    """All the rows in the order of their `order`, which no two of them share."""
    repartition, cuts = corpus.repartition, np.empty(0, "S1")
    if len(tables) > 1:
        spacing = repartition.task_bytes / 2 / _SAMPLES_PER_PARTITION
        tasks = (partial(_sample, table, spacing, seed) for seed, table in enumerate(tables))
        samples = np.sort(np.concatenate(corpus.run("sampling", tasks)))
        cuts = samples[_SAMPLES_PER_PARTITION::_SAMPLES_PER_PARTITION]
    cut = (partial(_with_partition, table, cuts) for table in tables)
    sorting = (
        partial(_sort, table, repartition.scratch / "sorted" / str(number))
        for number, table in repartition(cut, "partition", len(cuts) + 1, "order")
    )
    runs = list(filter(None, corpus.run("sorting", sorting)))
    repartition.discard("order")
    return runs


def _sample(load: Producer, spacing: float, seed: int) -> Array:
    """About one row for each `spacing` bytes. Which they are changes only where the cuts fall."""
    table = load()
    share = table.nbytes / max(len(table), 1) / spacing
    return orders_of(table)[np.random.default_rng(seed).random(len(table)) < share]


def _with_partition(load: Producer, cuts: Array) -> pa.Table:
    table = load()
    return with_columns(table, partition=np.searchsorted(cuts, orders_of(table), "right"))


def _sort(load: Producer, to: Location) -> SortedRun | None:
    if not len(table := sorted_by(load().drop_columns("partition"), "order")):
        return None
    return SortedRun(store(to, table), table["order"][0].as_py(), table["order"][-1].as_py())
