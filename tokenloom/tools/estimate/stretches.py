"""The least that can be read around a point of the input, for each form that input takes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Protocol

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings, offsets_of
from tokenloom.readers import detect
from tokenloom.readers.base import LARGEST_RECORD, Records, Request, Span
from tokenloom.readers.fields import Fields
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.lines import too_large
from tokenloom.readers.formats.tables import check_schema, records_of
from tokenloom.readers.spans import FileSpan

RECORD_COST = 100
"""However short it is, a record takes about as long as this many more bytes of text."""
_SMALL_BLOCK = 2**17
_AROUND = 2**15


def costs_of(records: Records) -> Ints:
    return np.diff(from_strings(records.text)[1]) + RECORD_COST


@dataclass(frozen=True)
class Reading:
    span: Span
    """What the records' marks count from."""
    pieces: list[Records]
    scale: float = 1
    """How many times more the stretch holds than was read."""
    is_cut: bool = False
    shares: Array | None = None
    """How much of each record lies in the stretch, where records cross its ends."""


class Stretch(Protocol):
    """Those of one source do not overlap, and together hold all of it."""

    @property
    def size(self) -> float:
        """Its share of the points: bytes in the store, or 1 for a unit of a user's source."""

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        """From its start, up to about `limit` bytes of text."""


@dataclass(frozen=True)
class Lines:
    """The lines that overlap a range of a plain file.

    One that crosses an end counts by its share inside. So a range always stands for exactly its
    own bytes, however long the lines are, and only what a byte yields is left to chance.
    """

    where: Range

    @property
    def size(self) -> float:
        return self.where.stop - self.where.start

    def fetch(self) -> tuple[int, bytes]:
        """The whole lines, and where they begin."""
        file, start, stop = self.where.file, self.where.start, self.where.stop
        low, high = max(start - _AROUND, 0), min(stop + _AROUND, file.size)
        data = file.location.read(low, high)
        while not (first := data.rfind(b"\n", 0, start - low) + 1) and low:
            low, before = max(low - self._more(start - low), 0), low
            data = file.location.read(low, before) + data
        while not (last := data.find(b"\n", stop - 1 - low) + 1) and high < file.size:
            high, before = min(high + self._more(high - stop), file.size), high
            data += file.location.read(before, high)
        return low + first, data[first : last or len(data)]

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        (begin, data), where = self.fetch(), self.where
        # The reader tells a file's format by its head, and enters it after a newline.
        lead = where.head + b"\n" if begin else b""
        held = replace(where.file, size=len(lead) + len(data), content=lead + data)
        read = detect.read(Range(held, len(lead), held.size, where.head), request)
        pieces = [fields.apply(records, request) for records in read]
        edges = begin + offsets_of([len(line) + 1 for line in data.split(b"\n")])
        edges = np.minimum(edges, begin + len(data))
        marks = np.concatenate([np.empty(0, np.int64), *(piece.positions for piece in pieces)])
        inside = np.diff(np.clip(edges, where.start, where.stop))[marks]
        span = FileSpan(where.file, begin, begin + len(data))
        return Reading(span, pieces, shares=inside / np.diff(edges)[marks])

    def seconds_per_byte(self, fields: Fields, request: Request) -> float:
        """To read up to here as a run does, without what it costs to hop about."""
        file, start, began = self.where.file, self.where.start, time.thread_time()
        span = FileSpan(file, max(start - 2 * request.block_bytes, 0), self.where.stop)
        for records in span.read(request):
            fields.apply(records, request)
        return (time.thread_time() - began) / span.size

    def _more(self, searched: int) -> int:
        if searched > LARGEST_RECORD:
            raise too_large(self.where.file, f"the line at byte {self.where.start:,}")
        return 3 * searched


@dataclass(frozen=True)
class RowGroup:
    span: FileSpan
    size: float
    rows: int
    stored: int
    """Its bytes before compression."""

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        return _of_rows(self.span, self.span.read(request), self.rows, fields, request, limit)


@dataclass(frozen=True)
class Batch:
    """Of an Arrow file."""

    span: FileSpan
    number: int
    size: float
    first: int
    """The mark of its first row."""
    load: Callable[[], pa.RecordBatch] = field(compare=False)

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        file, batch = self.span.file, self.load()
        wanted = batch.select(check_schema(file, batch.schema, request))
        read = records_of(wanted, self.first, file, batch.schema.names, request)
        return _of_rows(
            self.span, read if len(batch) else iter(()), len(batch), fields, request, limit
        )


@dataclass(frozen=True)
class WholeFile:
    """One that cannot be entered halfway."""

    where: Range
    is_one_record: bool

    @property
    def size(self) -> float:
        return self.where.file.size

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        file, span = self.where.file, FileSpan(self.where.file, 0, self.where.file.size)
        watched = _Watched(file.location, file.size, file.version)
        request = replace(request, block_bytes=min(request.block_bytes, _SMALL_BLOCK))
        pieces, cost, marks = [], 0, dict[int, int]()
        for records in detect.read(replace(self.where, file=watched), request):
            if cost >= limit and max(marks) < watched.position:
                break
            pieces.append(fields.apply(records, request))
            cost += int(costs_of(pieces[-1]).sum())
            marks[watched.position] = cost
        else:
            return Reading(span, pieces)
        # Decompressors read ahead. Between two marks, that cancels out.
        first, last = min(marks), max(marks)
        is_far = marks[first] < cost / 2
        per_byte = (cost - marks[first]) / (last - first) if is_far else cost / last
        return Reading(span, pieces, max(file.size * per_byte / cost, 1), is_cut=True)


@dataclass(frozen=True)
class OwnUnit:
    """Nothing tells how long one is, so if it is cut short, what was read stands for it."""

    span: Span
    number: int
    size: float = 1

    def read(self, fields: Fields, request: Request, limit: float) -> Reading:
        pieces, is_cut = _start_of(self.span.read(request), fields, request, limit)
        return Reading(self.span, pieces, is_cut=is_cut)


@dataclass(frozen=True, slots=True)
class _Watched(InputFile):
    """Tells how far its reader has got."""

    opened: list[IO[bytes]] = field(default_factory=list)

    def open(self, sequential: bool = False) -> IO[bytes]:
        self.opened.append(InputFile.open(self, sequential))
        return self.opened[-1]

    @property
    def position(self) -> int:
        return self.size if self.opened[-1].closed else self.opened[-1].tell()


def _start_of(
    read: Iterator[Records], fields: Fields, request: Request, limit: float
) -> tuple[list[Records], bool]:
    """Also says whether more follows."""
    pieces, cost = list[Records](), 0
    for records in read:
        if cost >= limit and len(records.text):
            return pieces, True
        pieces.append(fields.apply(records, request))
        cost += int(costs_of(pieces[-1]).sum())
    return pieces, False


def _of_rows(
    span: Span, read: Iterator[Records], rows: int, fields: Fields, request: Request, limit: float
) -> Reading:
    pieces, is_cut = _start_of(read, fields, request, limit)
    return Reading(span, pieces, rows / max(sum(len(piece.text) for piece in pieces), 1), is_cut)
