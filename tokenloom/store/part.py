"""A part: what one stage made of one unit.

The file holds chunks and then a summary. A chunk is three segments: *values*, which are written as
they come, and two tables with a row for each document. The small *document table* is what corpus
steps and the shuffle work on. The *payload* is read only by the sink, or by a user's corpus step.
After a job's last stage the values are tokens. After an earlier one they are whole blocks of
documents, for the next stage to go on with.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.arrays import column, from_lists, with_columns
from tokenloom.config.amounts import Measure
from tokenloom.steps.step import Recipe
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.segments import DamagedError, Segment, SegmentWriter

VERSION = "15"
"""Change this with any change to what a part holds, so that older parts are not reused."""

# The prefixes of columns' names.
START = "start:"
"""In the payload: where an array starts, if all the chunk's values are seen as of its type."""
LENGTH = "length:"
"""Of every array in the payload, and of all but the first in the document table."""
KEPT = "kept:"
"""In the payload: a column that the output keeps."""
HELD = "held:"
"""In the payload: a column that only corpus operators read."""
ROWS_BACK = "rows back:"
"""In the payload, for a kept column that has a value once for several rows: how far back it is."""

MEMBERS = "members"
"""In the payload after a join: `Documents.members`."""
KEPT_OF_MEMBERS = "kept of members:"
"""In the payload: for each joined document, a list of its members' own values in a kept column."""

KEPT_SIZES = ("kept_bytes", "kept_text_bytes")
"""In the document table of a chunk that keeps any: the size of the kept columns, and of what only a
document's first piece has, which is its text and all of its members."""

Label = tuple[str | None, str | None]
"""The split and the stream that a step gave a document."""
T = TypeVar("T")
Extent = tuple[int, int, int, int]
"""A segment without its file: its start, its stop and its checksum."""
_TAIL = struct.Struct("<QQ")


class Chunk(msgspec.Struct, gc=False):
    documents: int
    tokens: int
    bytes: int
    """Bytes of text, and one more for each document, as a quota counts them."""
    table: Extent
    payload: Extent
    values: Extent
    arrays: list[tuple[str, str]]
    """The names and types of the arrays among its values, the tokens first."""

    @property
    def extents(self) -> tuple[Extent, Extent, Extent]:
        return self.table, self.payload, self.values


class Tally(msgspec.Struct, gc=False):
    """How many records of one file, or one range of a file, were read and were bad."""

    is_one_record: bool
    read: int = 0
    bad: int = 0
    cause: str = ""
    """What was wrong with the first bad one."""


class Summary(msgspec.Struct, forbid_unknown_fields=True):
    """The counts of a unit's records from reading to this stage, and where the part's tables are."""

    part: str = ""
    """The part's name. A unit that a quota did not need has none."""
    recipe: dict[str, str] = {}
    """What the part was made from, by which a later run can tell why it is of no use."""
    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    notes: dict[str, int] = {}
    repaired: int = 0
    timed_out: int = 0
    lines: int = 0
    spans: dict[int, Tally] = {}
    """The tally of each span, by its position in the unit."""
    skipped: list[Extent] = []
    """Tables of the bad records."""
    drops: list[Extent] = []
    """Tables of the dropped records, with each one's place, origin hash and reason."""
    counters: dict[str, int] = {}
    side_tables: dict[str, list[Extent]] = {}
    """With `counters`, what the steps of this stage alone reported: see `steps/side_tables.py`."""
    samples: dict[str, list[int]] = {}
    """For each reason, the keys of the dropped records that are in the table `sampled`."""
    sampled: Extent | None = None
    chunks: list[Chunk] = []
    blocks: list[Extent] = []
    """The values that hold blocks for the next stage."""
    labels: list[Label] = []
    """The document table's column `label` points into this."""
    types: dict[str, set[str]] = {}
    """The types of each kept column's values."""
    filled: set[str] = set()
    """The columns that had a value for any document."""
    presence: set[tuple[str, str, int, bool]] = set()
    """What the ledgers noted of each span's columns."""
    ragged: dict[str, str] = {}
    """For an array, the first document in which it is not as long as the tokens."""
    record_signals: set[str] = set()
    """The names of the ledgers' `record_signals`, which are columns of its document tables."""
    is_joined: bool = False
    """Whether its documents have members."""

    def total(self, measure: Measure) -> int:
        return sum(getattr(chunk, measure) for chunk in self.chunks)


def extent_of(segment: Segment) -> Extent:
    return segment.start, segment.stop, segment.checksum, segment.uncompressed


def write_footer(file: IO[bytes], footer: Any) -> None:
    """End a part or a cache file with JSON that says what the rest of the file holds."""
    data = msgspec.json.encode(footer)
    file.write(data + _TAIL.pack(len(data), xxhash.xxh3_64_intdigest(data)))


def read_footer(location: Location, size: int, kind: type[T]) -> T | None:
    """The footer of a file of `size` bytes, or None if the file is gone or its footer is damaged."""
    try:
        end = size - _TAIL.size
        length, checksum = _TAIL.unpack(location.read(max(end, 0), size))
        data = Segment(location, max(end - length, 0), end, checksum).check()
        return msgspec.json.decode(data, type=kind)
    except (MissingFileError, DamagedError, struct.error, msgspec.DecodeError):
        return None


class PartWriter:
    """Writes a part to `file`, holding about `chunk_bytes` at most in memory."""

    def __init__(self, location: Location, file: IO[bytes], chunk_bytes: int) -> None:
        self.summary = Summary(location.url.rpartition("/")[2])
        self._file = file
        self._segments = SegmentWriter(location, file)
        self._chunk_bytes = chunk_bytes
        self._waiting_bytes = 0
        self._has_blocks = False
        self._tables: list[pa.Table] = []
        self._payloads: list[pa.Table] = []
        self._shape: tuple[pa.Schema | None, list[tuple[str, str]]] = None, []
        """The payload's schema and the arrays' types, which all the rows of a chunk share."""
        self._others: list[tuple[pa.Table, list[Extent]]] = []
        """Tables that wait for the chunk's values to end, and where each is to be listed."""

    def add(self, table: pa.Table, payload: pa.Table, arrays: Mapping[str, pa.Array]) -> None:
        flat = {name: from_lists(lists) for name, lists in arrays.items()}
        shape = payload.schema, [(name, values.dtype.name) for name, (values, _) in flat.items()]
        if self._tables and shape != self._shape:
            self._flush()
        self._shape = shape
        places = {}
        for name, (values, offsets) in flat.items():
            self._segments.write(bytes(-self._segments.size % values.itemsize))
            first = self._segments.size // values.itemsize
            places[START + name] = first + offsets[:-1] - offsets[0]
            places[LENGTH + name] = np.diff(offsets)
            self._segments.write(values[offsets[0] : offsets[-1]].view(np.uint8).data)
        self._tables.append(table)
        self._payloads.append(with_columns(payload, **places))
        self._hold(table.nbytes + self._payloads[-1].nbytes)

    def add_block(self, data: bytes) -> None:
        """Store a block for the next stage, which gets it from `read_blocks`."""
        self._hold(0)
        self._segments.write(len(data).to_bytes(8))
        self._segments.write(data)
        self._has_blocks = True

    def add_other(self, table: pa.Table, listed_in: list[Extent]) -> None:
        """Store a table that is not of documents, and add its extent to a list of the summary."""
        self._others.append((table, listed_in))
        self._hold(table.nbytes)

    def finish(self, samples: list[dict[str, Any]], recipe: Recipe) -> Summary:
        self._flush()
        for sample in samples:
            self.summary.samples.setdefault(sample["reason"], []).append(sample["key"])
        self.summary.sampled = self._add(pa.Table.from_pylist(samples)) if samples else None
        write_footer(self._file, msgspec.structs.replace(self.summary, recipe=dict(recipe)))
        return self.summary

    def _hold(self, size: int) -> None:
        self._waiting_bytes += size
        if self._waiting_bytes + self._segments.size >= self._chunk_bytes:
            self._flush()

    def _flush(self) -> None:
        values = extent_of(self._segments.end())
        if self._has_blocks:
            self.summary.blocks.append(values)
        if self._tables:
            table = pa.concat_tables(self._tables).combine_chunks()
            payload = pa.concat_tables(self._payloads).combine_chunks()
            tokens = int(column(table, "length").sum())
            size = int(column(table, "bytes").sum())
            extents = self._add(table), self._add(payload), values
            self.summary.chunks.append(Chunk(len(table), tokens, size, *extents, self._shape[1]))
        for table, listed_in in self._others:
            listed_in.append(self._add(table))
        for waiting in (self._tables, self._payloads, self._others):
            waiting.clear()
        self._waiting_bytes = 0
        self._has_blocks = False

    def _add(self, table: pa.Table) -> Extent:
        return extent_of(self._segments.add(table))


def read_summary(location: Location, size: int) -> Summary | None:
    """The summary of a part that is there and whole, every byte of it checked."""
    summary = read_footer(location, size, Summary)
    if not summary:
        return None
    extents = {summary.sampled, *summary.blocks, *summary.skipped, *summary.drops}
    extents.update(*summary.side_tables.values(), *(chunk.extents for chunk in summary.chunks))
    try:
        for extent in filter(None, extents):
            Segment(location, *extent).check()
    except DamagedError:
        return None
    summary.recipe = {}  # The driver holds every summary, and has no use for this.
    return summary


def read_blocks(segments: list[Segment]) -> Iterator[memoryview]:
    """What was given to `add_block`, from the segments that a summary lists as `blocks`."""
    for data in map(Segment.check, segments):
        while data:
            end = 8 + int.from_bytes(data[:8])
            yield data[8:end]
            data = data[end:]
