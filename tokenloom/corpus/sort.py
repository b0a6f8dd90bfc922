"""Sorts more rows than one task can hold, however unevenly their keys are spread.

A sample of the rows gives the cuts between partitions, and each partition is sorted by one task.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, one_chunk, sorted_by
from tokenloom.corpus.tables import Corpus
from tokenloom.executors.repartition import PARTITION, Producer, lazily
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
        tasks = (lazily(_sample, table, spacing, seed) for seed, table in enumerate(tables))
        samples = np.sort(np.concatenate(corpus.run("sampling", tasks)))
        cuts = samples[_SAMPLES_PER_PARTITION::_SAMPLES_PER_PARTITION]
    groups = repartition.by(tables, partial(_partition_of, cuts), len(cuts) + 1, "order")
    sorting = (lazily(_sort, table, repartition.scratch / "sorted" / str(n)) for n, table in groups)
    runs = list(filter(None, corpus.run("sorting", sorting)))
    repartition.discard("order")
    return runs


def _sample(table: pa.Table, spacing: float, seed: int) -> Array:
    """About one row for each `spacing` bytes. Which they are changes only where the cuts fall."""
    share = table.nbytes / max(len(table), 1) / spacing
    return orders_of(table)[np.random.default_rng(seed).random(len(table)) < share]


def _partition_of(cuts: Array, table: pa.Table) -> Ints:
    return np.searchsorted(cuts, orders_of(table), "right")


def _sort(table: pa.Table, to: Location) -> SortedRun | None:
    table = sorted_by(table.drop_columns(PARTITION), "order")
    if not len(table):
        return None
    return SortedRun(store(to, table), table["order"][0].as_py(), table["order"][-1].as_py())
