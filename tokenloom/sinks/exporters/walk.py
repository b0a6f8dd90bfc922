"""Reads a stream in batches of bounded size: as documents without padding, or as rows.

Padding is identified from the document table, never from a token's value.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, to_numpy
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.shards import Shards

BATCH = 2**21
"""The tokens in a batch. One is larger only if a single document or row is."""


@dataclass(frozen=True)
class DocumentBatch:
    """Consecutive documents: their rows of the document table, and their arrays."""

    table: pa.Table
    arrays: dict[str, Array]
    """Each array's values for all the documents, concatenated without padding."""

    @property
    def tokens(self) -> Array:
        return next(iter(self.arrays.values()))

    @property
    def lengths(self) -> Ints:
        return to_numpy(self.table["length"])


class _UncachedShards(Shards):
    """`Shards` that keep no memory map open, so that pages are released once they are read."""

    def __init__(self, data: Dataset, stream: str) -> None:
        super().__init__(data._folder, data.manifest, stream)
        self._mapped = self._map  # type: ignore[assignment]


class Walk:
    """Iterates over one stream in batches, for an exporter."""

    def __init__(self, data: Dataset, stream: str) -> None:
        self._shards, self._rows = _UncachedShards(data, stream), len(data[stream].rows)
        self._arrays = list(data.manifest["arrays"])
        self.seq_len = data.manifest["seq_len"] or 0
        self.widths = self._shards.widths

    def lengths(self, shards: int | range | None = None) -> Iterator[Ints]:
        """Yield the lengths of the documents that start in each of `shards`, by default all."""
        for shard in self._numbers(shards):
            with self._shards.table_file(shard) as file:
                table = file.read(["length"], use_threads=False)
            yield to_numpy(table["length"])

    def tokens_in(self, shard: int) -> int:
        """The total tokens of the documents that start in `shard`."""
        return int(next(self.lengths(shard)).sum())

    def documents(self, shards: int | range | None = None) -> Iterator[DocumentBatch]:
        """Yield the documents that start in `shards`, or all. No array may have its own width."""
        for table in map(self._shards.entries, self._numbers(shards)):
            starts, lengths = to_numpy(table["position"]), to_numpy(table["length"])
            ends, first = starts + lengths, 0
            while first < len(table):
                stop = max(int(np.searchsorted(ends, starts[first] + BATCH, "right")), first + 1)
                start, end = int(starts[first]), int(ends[stop - 1])
                arrays = {name: self._shards.read(name, start, end) for name in self._arrays}
                if lengths[first:stop].sum() < end - start:
                    real = covered(starts[first:stop] - start, lengths[first:stop], end - start)
                    arrays = {name: values[real] for name, values in arrays.items()}
                yield DocumentBatch(table.slice(first, stop - first), arrays)
                first = stop

    def values(self, array: str) -> Iterator[Array]:
        """Yield all of an array in batches, padding included, shaped as rows if there are rows."""
        if self.seq_len:
            return (self.read_rows(rows, array) for rows in self.row_batches())
        size = self._shards.positions[-1]
        return (self._shards.read(array, n, min(n + BATCH, size)) for n in range(0, size, BATCH))

    def rows_of(self, shard: int) -> range:
        start, stop = self._shards.positions[shard : shard + 2]
        return range(start // self.seq_len, stop // self.seq_len)

    def row_batches(self, rows: range | None = None) -> Iterator[range]:
        """Cut `rows`, by default all of them, into ranges of about `BATCH` values."""
        rows = range(self._rows) if rows is None else rows
        per_batch = max(BATCH // max(self.widths.values()), 1)
        return (rows[n : n + per_batch] for n in range(0, len(rows), per_batch))

    def read_rows(self, rows: range, array: str | None = None) -> Array:
        """These rows of `array`, which is the tokens by default."""
        return self._shards.rows(array or self._arrays[0], rows.start, rows.stop)

    def pieces(self, rows: range) -> tuple[Ints, Ints]:
        """The starts and lengths of the documents in `rows`, cut wherever a row ends.

        Starts count from the beginning of the first row.
        """
        start, size = rows.start * self.seq_len, len(rows) * self.seq_len
        starts, ends = self._shards.bounds(start, start + size)
        edges = np.arange(0, size, self.seq_len)
        starts = np.union1d(starts, edges[covered(starts, ends - starts, size)[edges]])
        stops = np.union1d(ends, edges + self.seq_len)
        return starts, stops[np.searchsorted(stops, starts, "right")] - starts

    def _numbers(self, shards: int | range | None) -> range:
        if shards is None:
            return range(len(self._shards.positions) - 1)
        return shards if isinstance(shards, range) else range(shards, shards + 1)


def covered(starts: Ints, lengths: Ints, size: int) -> Array:
    """A mask of `size` positions that is true inside the given runs, which must be in order."""
    edges = np.stack([starts, starts + lengths], axis=1).ravel()
    inside = np.arange(len(edges) + 1) % 2 == 1
    return np.repeat(inside, np.diff(edges, prepend=0, append=size))
