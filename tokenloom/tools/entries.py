"""Stores the entries of datasets for `verify` and `diff`, on all cores and in bounded memory."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.api import Dataset
from tokenloom.arrays import Array, Ints, rows_of, to_numpy, with_columns
from tokenloom.dataset.entries import File, read_entries
from tokenloom.dataset.manifest import LENGTH_OF, Manifest, shard_files, start_in
from tokenloom.dataset.shards import Shards
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.document import LOSS_MASK
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.executors.base import is_ray_running
from tokenloom.executors.choose import EngineChoice, Engines
from tokenloom.hashing import Hashes, mix
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store

BUCKET = 2**18
"""About how many entries a process holds in memory at a time."""
READ = 2**22
"""How many values are read at a time, which from a URL is one request."""
_SLICE = 2**15
"""How many values are hashed at a time, so that the work stays in the processor's cache."""


@dataclass
class Entries:
    """Entries that are stored in temporary files, and the input files that they name."""

    tables: list[Segment] = field(default_factory=list)
    counts: Counter[File] = field(default_factory=Counter)
    """How many of the entries came from each file. A file that a sample missed has 0."""
    records: Counter[File] = field(default_factory=Counter)
    """How many records of each file must be read to reach its last entry."""

    def count(self, table: pa.Table, files: dict[int, File]) -> None:
        """Add a table from `read_entries` to `counts` and `records`."""
        self.counts.update(dict.fromkeys(files.values(), 0))
        ids, inverse = np.unique(to_numpy(table["file"]), return_inverse=True)
        lasts = np.zeros_like(ids)
        np.maximum.at(lasts, inverse, to_numpy(table["record"]))
        names = [files[each] for each in ids.tolist()]
        self.counts.update(dict(zip(names, np.bincount(inverse).tolist(), strict=True)))
        self.records |= Counter(dict(zip(names, (lasts + 1).tolist(), strict=True)))


@contextmanager
def repartitioner(seconds: float, workers: int | None, report: Reporter) -> Iterator[Repartitioner]:
    """A temporary folder, and an executor for work that would take one core `seconds`.

    The executor is never Ray's, since the other machines of a cluster cannot see the folder.
    """
    choice = EngineChoice("inline") if is_ray_running() else EngineChoice("auto", workers, "local")
    with (
        tempfile.TemporaryDirectory(prefix="tokenloom-") as folder,
        Engines(choice, report) as engines,
    ):
        yield Repartitioner(engines.start(seconds), Location.of(folder), 256, 128 * BUCKET, report)


def shard_sizes(data: StoredDataset, with_arrays: bool = True) -> dict[ShardId, int]:
    """The bytes of each shard's table and arrays."""
    sizes = {}
    for stream, number in data.shard_ids():
        name = data.manifest["streams"][stream]["shards"][number]["name"]
        *arrays, table = shard_files(name, data.manifest["arrays"])
        files = [*arrays, table] if with_arrays else [table]
        sizes[stream, number] = sum(data.manifest["files"][file]["size"] for file in files)
    return sizes


def store_entries(
    datasets: Sequence[StoredDataset],
    repartition: Repartitioner,
    chosen: Ints | None = None,
    with_checksums: bool = False,
) -> Entries:
    """Store the entries of all the datasets, or just the `chosen` indices, with a task for each shard.

    Adds to the columns of `read_entries` each entry's `side` (its dataset's position), `stream` (its
    name's position among all those names, sorted) and, if asked for, its `checksum`.
    """
    sizes = {
        (side, *shard): size
        for side, data in enumerate(datasets)
        for shard, size in shard_sizes(data, with_checksums).items()
    }
    worker = partial(
        _ShardReader, datasets, chosen, with_checksums, repartition.scratch / "entries"
    )
    shards = list(sizes)
    found = Entries()
    with repartition.report.progress("read", sum(sizes.values())) as advance:
        for number, of_shard in repartition.executor.pool(worker, shards):
            found.tables += of_shard.tables
            found.counts.update(of_shard.counts)
            found.records |= of_shard.records
            advance(sizes[shards[number]])
    return found


@dataclass
class _ShardReader:
    datasets: Sequence[StoredDataset]
    chosen: Ints | None
    with_checksums: bool
    folder: Location

    def __call__(self, shard: tuple[int, str, int]) -> Entries:
        side, stream, number = shard
        data = self.datasets[side]
        stream_number = sorted(set[str]().union(*self.datasets)).index(stream)
        found = Entries()
        for batch, (table, files) in enumerate(read_entries(data, stream, number, BUCKET)):
            if self.chosen is not None:
                table = rows_of(table, np.isin(to_numpy(table["index"]), self.chosen))
            found.count(table, files)
            if not len(table):
                continue
            sides = np.full(len(table), side, np.uint8)
            streams = np.full(len(table), stream_number, np.int32)
            table = with_columns(table, side=sides, stream=streams)
            if self.with_checksums:
                table = with_columns(table, checksum=_array_checksums(data[stream].shards, table))
            found.tables.append(
                store(self.folder / f"{side}-{stream_number}-{number}-{batch}", table)
            )
        return found


def count_entries(data: Dataset) -> int:
    return sum(len(stream.documents) for stream in data.values())


def locate(data: Dataset, index: int) -> tuple[str, int]:
    """The stream of the entry with this `index`, and its number in that stream."""
    for name, stream in data.items():
        if index < len(stream.documents):
            return name, index
        index -= len(stream.documents)
    raise IndexError(index)


def extents(manifest: Manifest, array: str, table: pa.Table) -> tuple[Ints, Ints]:
    """Where each entry's values start in one of its stream's arrays, and how many there are."""
    has_width = "width" in manifest["arrays"][array]
    counts = to_numpy(table[LENGTH_OF + array if has_width else "length"])
    return start_in(manifest, array, to_numpy(table["position"]), counts), counts


def first_difference(ours: np.ndarray, theirs: np.ndarray) -> int | None:
    """The first position at which two arrays differ or only one goes on. None if they are equal."""
    shared = min(len(ours), len(theirs))
    a = ours[:shared]
    b = theirs[:shared]
    unequal = np.flatnonzero((a != b) & ((a == a) | (b == b)))  # NaN equals NaN here.
    if len(unequal):
        return int(unequal[0])
    return None if len(ours) == len(theirs) else shared


def _array_checksums(shards: Shards, entries: pa.Table) -> Hashes:
    """A checksum of each of these consecutive entries, however its arrays are packed, cut or typed.

    Each value is hashed with its position in the document, and the results are added. So the
    checksums of a document's pieces add up to that of the whole.
    """
    checksums = np.zeros(len(entries), np.uint64)
    for number, name in enumerate(shards.manifest["arrays"]):
        starts, counts = extents(shards.manifest, name, entries)
        ends = starts + counts
        origins = starts - to_numpy(entries["offset"])
        for low, values in _slices(shards, name, starts[0], ends[-1]):
            high = low + len(values)
            rows = slice(ends.searchsorted(low, "right"), starts.searchsorted(high))
            firsts = starts[rows].clip(low, high) - low
            lasts = ends[rows].clip(low, high) - low
            if not len(firsts):
                continue
            # Padding is counted with the entry before it, and left out of the sums.
            runs = np.diff(firsts[1:], prepend=0, append=len(values))
            positions = np.arange(low, high) - np.repeat(origins[rows], runs)
            sums = np.zeros(len(values) + 1, np.uint64)
            np.cumsum(_hashed(name if number else "", values, positions), out=sums[1:])
            checksums[rows] += sums[lasts] - sums[firsts]
    return checksums


def _slices(shards: Shards, array: str, start: int, stop: int) -> Iterator[tuple[int, Array]]:
    """Yield a range of an array in slices, each with its position."""
    for first in range(start, stop, READ):
        values = shards.read(array, first, min(first + READ, stop))
        for offset in range(0, len(values), _SLICE):
            yield first + offset, values[offset : offset + _SLICE]


def _hashed(name: str, values: Array, positions: Array) -> Hashes:
    words = values.astype(np.float64 if values.dtype.kind == "f" else np.int64).view(np.uint64)
    hashes = mix(name, words ^ positions.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    # Having no mask is the same as training on everything.
    return hashes * (values != 1) if name == LOSS_MASK else hashes
