"""The order stage's functions of one bucket. Each takes a table of documents and returns one."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Ints,
    firsts_of,
    rank_in_group,
    sorted_by,
    to_numpy,
    with_columns,
)
from tokenloom.hashing import Hashes, mix
from tokenloom.stages.order.tables import ADDRESS, CONTENT, ORIGIN

_PLACED = ("stream", "length", "epoch", "lost", *ADDRESS)
"""What packing needs of a document, where the job has it."""


def bucket_of(keys: Hashes, buckets: int) -> Ints:
    """Equal ranges of the keys, so that the buckets in turn are in the keys' order."""
    return ((keys >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int64)


def by_content(table: pa.Table, buckets: int) -> pa.Table:
    return with_columns(table, bucket=bucket_of(to_numpy(table["content_high"]), buckets))


def numbered(table: pa.Table) -> pa.Table:
    """Number the equal documents of each stream, in `copy`.

    Copies that only their address tells apart have the same arrays, so the address decides no byte
    of them, only which record each is traced to.
    """
    same = (*CONTENT, "stream", *{"fate"} & set(table.column_names))
    table = sorted_by(table, *same, "source_rank", *ORIGIN, "arrays_hash", "ordinal")
    return with_columns(table, copy=rank_in_group(firsts_of(table, *same)))


@dataclass(frozen=True)
class Keys:
    """Gives each document the key that it is sorted by, and that key's bucket."""

    seed: int | None
    """None for input order."""
    buckets: int
    firsts: Ints
    """The ordinal of each source's first document, and then how many there are in all."""
    epochs: Ints
    """The most times that a document of each source comes."""

    def __call__(self, table: pa.Table) -> pa.Table:
        has_epochs = "epoch" in table.column_names
        epoch = to_numpy(table["epoch"]) if has_epochs else np.zeros(len(table), np.int64)
        keys = self._in_order(table, epoch) if self.seed is None else self._shuffled(table, epoch)
        carried = [n for n in table.column_names if n in (*_PLACED, *CONTENT, "copy")]
        return with_columns(table.select(carried), key=keys, bucket=bucket_of(keys, self.buckets))

    def _shuffled(self, table: pa.Table, epoch: Ints) -> Hashes:
        words = [to_numpy(table[name]).astype(np.uint64, copy=False) for name in (*CONTENT, "copy")]
        salt = f"shuffle/{self.seed}"
        if not epoch.any():
            return mix(salt, *words)
        return np.where(epoch, mix(salt, *words, epoch.astype(np.uint64)), mix(salt, *words))

    def _in_order(self, table: pa.Table, epoch: Ints) -> Hashes:
        """Source after source, and within one epoch after epoch."""
        ordinal, sizes = to_numpy(table["ordinal"]), np.diff(self.firsts)
        source = np.searchsorted(self.firsts, ordinal, "right") - 1
        ends = np.cumsum(sizes * self.epochs)
        starts = ends - sizes * self.epochs
        place = starts[source] + epoch * sizes[source] + ordinal - self.firsts[source]
        return place.astype(np.uint64) * np.uint64((2**64 - 1) // max(int(ends[-1]), 1))


def final_order(table: pa.Table) -> pa.Table:
    """By stream and key. Among billions of documents some keys are equal, and content decides."""
    names = table.column_names
    ties = [name for name in (*CONTENT, "copy", "epoch") if name in names]
    return sorted_by(table, "stream", "key", *ties).select([n for n in _PLACED if n in names])


def totals(table: pa.Table, streams: int) -> Ints:
    """Documents (first row) and tokens (second) in each stream of a table in its final order."""
    cuts = np.searchsorted(to_numpy(table["stream"]), np.arange(streams + 1))
    ends = np.concatenate([[0], np.cumsum(to_numpy(table["length"]))])
    return np.stack([np.diff(cuts), np.diff(ends[cuts])])
