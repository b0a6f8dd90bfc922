"""A part: one unit, tokenized.

The file holds chunks and then a summary. A chunk is the values of its documents' arrays, written as
they come, and two tables with a row for each document: a small one that the order stage sorts, and
the payload, which says where the values are and which only the write stage touches.
"""

import struct
from collections import Counter
from collections.abc import Mapping
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.arrays import from_lists, to_numpy, with_columns
from tokenloom.config.amounts import Measure
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.segments import DamagedError, Segment, SegmentWriter

# What the names of columns begin with.
START = "start:"
"""In the payload: where an array starts, if all the chunk's values are seen as of its type."""
LENGTH = "length:"
"""Of every array in the payload, and of all but the first in the small table."""
KEPT = "kept:"
"""In the payload."""
BAND = "band:"
"""In the small table: the bands of MinHash."""
_TAIL = struct.Struct("<QQ")

Label = tuple[str | None, str | None]
"""The split and the stream that a step gave a document."""
Extent = tuple[int, int, int]


class Chunk(msgspec.Struct, gc=False):
    documents: int
    tokens: int
    bytes: int
    """Of text, and one more for each document, as a quota counts them."""
    table: Extent
    payload: Extent
    values: Extent
    arrays: list[tuple[str, str]]
    """Their names and types, the tokens first."""

    @property
    def extents(self) -> tuple[Extent, Extent, Extent]:
        return self.table, self.payload, self.values


class Tally(msgspec.Struct, gc=False):
    """One span's records."""

    is_one_record: bool
    read: int = 0
    bad: int = 0
    cause: str = ""
    """Of the first bad one."""


class Summary(msgspec.Struct):
    part: str = ""
    """Its name. A unit that a quota did not need has none."""
    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    notes: dict[str, int] = {}
    repaired: int = 0
    lines: int = 0
    spans: dict[int, Tally] = {}
    """By position in the unit."""
    skipped: list[Extent] = []
    """Tables of the bad records."""
    leaks: list[Extent] = []
    """Tables of the benchmark items that were found, and where."""
    samples: dict[str, list[int]] = {}
    """For each reason, the keys of the dropped records that are in the table `sampled`."""
    sampled: Extent | None = None
    chunks: list[Chunk] = []
    labels: list[Label] = []
    """The table's column `label` points into this."""
    kinds: dict[str, set[str]] = {}
    """Of each kept column's values."""
    filled: set[str] = set()
    """The columns that had a value for any document."""
    ragged: dict[str, str] = {}
    """For an array, the first document in which it is not as long as the tokens."""

    def total(self, measure: Measure) -> int:
        return sum(getattr(chunk, measure) for chunk in self.chunks)

    def count_drops(self, reasons: list[str]) -> None:
        self.dropped = dict(Counter(self.dropped) + Counter(reasons))


class PartWriter:
    def __init__(self, location: Location, file: IO[bytes], chunk_bytes: int) -> None:
        self.summary = Summary(location.url.rpartition("/")[2])
        self._file, self._segments = file, SegmentWriter(location, file)
        self._chunk_bytes, self._waiting_bytes = chunk_bytes, 0
        self._tables: list[pa.Table] = []
        self._payloads: list[pa.Table] = []
        self._shape: tuple[pa.Schema | None, list[tuple[str, str]]] = None, []
        self._others: list[tuple[pa.Table, list[Extent]]] = []
        """Tables that wait for the chunk's values to end, and where each is to be listed."""

    def add(self, table: pa.Table, payload: pa.Table, arrays: Mapping[str, pa.Array]) -> None:
        flat = {name: from_lists(lists) for name, lists in arrays.items()}
        shape = payload.schema, [(name, values.dtype.name) for name, (values, _) in flat.items()]
        if shape != self._shape:
            self._flush()
        self._shape, places = shape, {}
        for name, (values, offsets) in flat.items():
            self._segments.write(bytes(-self._segments.size % values.itemsize))
            places[START + name] = (
                offsets[:-1] - offsets[0] + self._segments.size // values.itemsize
            )
            places[LENGTH + name] = np.diff(offsets)
            self._segments.write(values[offsets[0] : offsets[-1]].view(np.uint8).data)
        self._tables.append(table)
        self._payloads.append(with_columns(payload, **places))
        self._hold(self._payloads[-1])

    def add_skipped(self, table: pa.Table) -> None:
        self._others.append((table, self.summary.skipped))
        self._hold(table)

    def add_leaks(self, table: pa.Table) -> None:
        self._others.append((table, self.summary.leaks))
        self._hold(table)

    def finish(self, samples: list[dict[str, Any]]) -> Summary:
        self._flush()
        for sample in samples:
            self.summary.samples.setdefault(sample["reason"], []).append(sample["key"])
        self.summary.sampled = self._add(pa.Table.from_pylist(samples)) if samples else None
        data = msgspec.json.encode(self.summary)
        self._file.write(data + _TAIL.pack(len(data), xxhash.xxh3_64_intdigest(data)))
        return self.summary

    def _hold(self, table: pa.Table) -> None:
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes + self._segments.size >= self._chunk_bytes:
            self._flush()

    def _flush(self) -> None:
        if self._tables:
            values = _extent(self._segments.end())
            table, payload = (
                pa.concat_tables(t).combine_chunks() for t in (self._tables, self._payloads)
            )
            tokens, size = (int(to_numpy(table[name]).sum()) for name in ("length", "bytes"))
            extents = self._add(table), self._add(payload), values
            self.summary.chunks.append(Chunk(len(table), tokens, size, *extents, self._shape[1]))
        for table, extents_of_its_kind in self._others:
            extents_of_its_kind.append(self._add(table))
        self._tables, self._payloads, self._others, self._waiting_bytes = [], [], [], 0

    def _add(self, table: pa.Table) -> Extent:
        return _extent(self._segments.add(table))


def _extent(segment: Segment) -> Extent:
    return segment.start, segment.stop, segment.checksum


def read_summary(location: Location, size: int) -> Summary | None:
    """The summary of a part that is there and whole, every byte of it checked."""
    try:
        end = size - _TAIL.size
        length, checksum = _TAIL.unpack(location.read(max(end, 0), size))
        data = Segment(location, max(end - length, 0), end, checksum).check()
        summary = msgspec.json.decode(data, type=Summary)
        chunks = [extent for chunk in summary.chunks for extent in chunk.extents]
        for extent in filter(None, [*chunks, *summary.skipped, *summary.leaks, summary.sampled]):
            Segment(location, *extent).check()
    except (MissingFileError, DamagedError, struct.error):
        return None
    return summary
