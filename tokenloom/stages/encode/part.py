"""A part: one unit, tokenized.

The file holds chunks and then a summary. A chunk is two tables with a row for each document: a
small one that the order stage sorts, and the payload, which only the write stage touches.
"""

import struct
from collections import Counter
from typing import IO, Any

import msgspec
import pyarrow as pa
import xxhash

from tokenloom.arrays import to_numpy
from tokenloom.job.amounts import Measure
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.segments import DamagedError, Segment, SegmentWriter

ARRAY, KEPT = "array:", "kept:"
"""What the payload's columns for arrays and for kept columns begin with."""
LENGTH = "length:"
"""What the small table's columns for the lengths of further arrays begin with."""
BAND = "band:"
"""And those for the bands of MinHash."""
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
    arrays: list[tuple[str, str]]
    """Their names and types, the tokens first."""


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

    def add(self, table: pa.Table, payload: pa.Table) -> None:
        if self._waiting_bytes >= self._chunk_bytes or (
            self._payloads and payload.schema != self._payloads[0].schema
        ):
            self._flush()
        self._tables.append(table)
        self._payloads.append(payload)
        self._waiting_bytes += payload.nbytes

    def add_skipped(self, table: pa.Table) -> None:
        self.summary.skipped.append(self._add(table))

    def add_leaks(self, table: pa.Table) -> None:
        self.summary.leaks.append(self._add(table))

    def add_samples(self, samples: list[dict[str, Any]]) -> None:
        for sample in samples:
            self.summary.samples.setdefault(sample["reason"], []).append(sample["key"])
        self.summary.sampled = self._add(pa.Table.from_pylist(samples)) if samples else None

    def _add(self, table: pa.Table) -> Extent:
        segment = self._segments.add(table)
        return segment.start, segment.stop, segment.checksum

    def finish(self) -> Summary:
        self._flush()
        data = msgspec.json.encode(self.summary)
        self._file.write(data + _TAIL.pack(len(data), xxhash.xxh3_64_intdigest(data)))
        return self.summary

    def _flush(self) -> None:
        if not self._tables:
            return
        table, payload = (
            pa.concat_tables(t).combine_chunks() for t in (self._tables, self._payloads)
        )
        self._tables, self._payloads, self._waiting_bytes = [], [], 0
        arrays = {
            field.name.removeprefix(ARRAY): field.type.value_type.to_pandas_dtype().__name__
            for field in payload.schema
            if field.name.startswith(ARRAY)
        }
        tokens, size = (int(to_numpy(table[name]).sum()) for name in ("length", "bytes"))
        extents = self._add(table), self._add(payload)
        self.summary.chunks.append(Chunk(len(table), tokens, size, *extents, list(arrays.items())))


def read_summary(location: Location, size: int) -> Summary | None:
    """The summary of a part that is there and whole, every byte of it checked."""
    try:
        end = size - _TAIL.size
        length, checksum = _TAIL.unpack(location.read(max(end, 0), size))
        data = Segment(location, max(end - length, 0), end, checksum).check()
        summary = msgspec.json.decode(data, type=Summary)
        for chunk in summary.chunks:
            Segment(location, *chunk.table).check()
            Segment(location, *chunk.payload).check()
        for extent in filter(None, [*summary.skipped, *summary.leaks, summary.sampled]):
            Segment(location, *extent).check()
    except (MissingFileError, DamagedError, struct.error):
        return None
    return summary
