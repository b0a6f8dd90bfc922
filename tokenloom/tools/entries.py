"""Goes through a dataset's document tables in bounded memory. An *entry* is a row of one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, one_chunk, table_of, to_numpy
from tokenloom.dataset.manifest import LENGTH_OF, Manifest, start_in
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.shards import Shards
from tokenloom.executors.inline import InlineExecutor
from tokenloom.executors.repartition import Repartitioner
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location

BUCKET = 2**18
"""About how many entries are in memory at a time."""

File = tuple[str, str]
"""A source, and the name of one of its files or units."""


class Files(dict[File, int]):
    """Numbers the input files as they are met."""

    def numbers(self, table: pa.Table) -> Ints:
        sources, names = (one_chunk(table[key]).dictionary_encode() for key in ("source", "file"))
        source_of, name_of = sources.dictionary.to_pylist(), names.dictionary.to_pylist()
        codes = to_numpy(sources.indices).astype(np.int64) * len(name_of) + to_numpy(names.indices)
        distinct, inverse = np.unique(codes, return_inverse=True)
        files = [(source_of[c // len(name_of)], name_of[c % len(name_of)]) for c in distinct]
        return np.array([self.setdefault(file, len(self)) for file in files], np.int64)[inverse]


@dataclass(frozen=True)
class Entries:
    """Consecutive ones of a shard."""

    stream: str
    shards: Shards
    table: pa.Table
    """Numbers only. `index` counts through all the streams, and `file` is a number of `Files`."""


def entries_of(data: Dataset, files: Files) -> Iterator[Entries]:
    index = 0
    for name, stream in data.items():
        shards = stream._shards
        for number in range(len(shards.positions) - 1):
            with shards.table_file(number) as file:
                numbers = ["position", "length", "record", "offset", "epoch"]
                numbers += [n for n in file.schema_arrow.names if n.startswith(LENGTH_OF)]
                for batch in file.iter_batches(
                    BUCKET, columns=[*numbers, "content_hash", "source", "file"], use_threads=False
                ):
                    table = pa.Table.from_batches([batch])
                    yield Entries(name, shards, _as_numbers(table, numbers, files, index))
                    index += len(table)


def _as_numbers(table: pa.Table, numbers: list[str], files: Files, first: int) -> pa.Table:
    count, hashes = len(table), one_chunk(table["content_hash"])
    halves = np.frombuffer(hashes.buffers()[1], ">u8", 2 * count, 16 * hashes.offset)
    columns = {name: np.zeros(count, np.int64) for name in numbers}
    columns |= {n: to_numpy(table[n]).astype(np.int64) for n in numbers if n in table.column_names}
    return table_of(
        columns
        | {
            "content_high": halves[0::2].astype(np.uint64),
            "content_low": halves[1::2].astype(np.uint64),
            "file": files.numbers(table),
            "index": np.arange(first, first + count),
        }
    )


def count_entries(data: Dataset) -> int:
    return sum(len(stream.documents) for stream in data.values())


def locate(data: Dataset, index: int) -> tuple[str, int]:
    """An entry's stream, and its number there."""
    for name, stream in data.items():
        if index < len(stream.documents):
            return name, index
        index -= len(stream.documents)
    raise IndexError(index)


def extents(manifest: Manifest, array: str, table: pa.Table) -> tuple[Ints, Ints]:
    """Where each entry's values start in one of its stream's arrays, and how many there are."""
    counts = to_numpy(
        table[LENGTH_OF + array if "width" in manifest["arrays"][array] else "length"]
    )
    return start_in(manifest, array, to_numpy(table["position"]), counts), counts


def first_difference(ours: np.ndarray, theirs: np.ndarray) -> int | None:
    """The first position at which they differ, or at which only one goes on."""
    shared = min(len(ours), len(theirs))
    a, b = ours[:shared], theirs[:shared]
    if len(unequal := np.flatnonzero((a != b) & ((a == a) | (b == b)))):  # NaN equals NaN here.
        return int(unequal[0])
    return None if len(ours) == len(theirs) else shared


def place_of(file: str, record: int) -> str:
    return f"{file}, record {record}"


@contextmanager
def repartitioner(report: Reporter) -> Iterator[Repartitioner]:
    """In this process, which runs tasks in order, through a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        yield Repartitioner(InlineExecutor(), Location.of(folder), 256, 128 * BUCKET, report)
