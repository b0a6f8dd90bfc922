"""Cuts files into spans. The cuts depend only on the files, never on the number of workers.

A large compressed file can be read only from its start, so its spans are ranges of records. A worker
decompresses the file once: it skips the records of others' spans, and keeps its place from each of its
spans to the next. Decompressing takes a small share of the time that steps do, and this way nothing is
stored, and any span can be read on any machine.
"""

import itertools
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Records, Request, Span
from tokenloom.readers.detect import format_of, is_compressed, is_splittable, read_range
from tokenloom.readers.file import HEAD_BYTES, ByteRange, InputFile
from tokenloom.readers.formats.streams import EXPANSION
from tokenloom.storage.hub import COMMIT
from tokenloom.terminal import one_line

UNIT_BYTES = 2**25
"""The usual size of a unit: about a third of a second of work. Large files get larger units."""
_MAX_UNIT_BYTES = 2**28
_UNITS_PER_FILE = 16
_PEEK_BYTES = 2**16
_FILE_COST = 2**14
"""Opening a file is counted as reading this many bytes."""
_RECORD_SPAN_BYTES = 2**23
_MOST_SPANS = 32
_SAMPLE_BYTES = 2**20
_SAMPLE_BATCHES = 256
_SPARE_SPANS = 14
_GROWTH = 1.2
"""The number of records is a guess, so ever longer spans follow. One past the end costs nothing."""


@dataclass(frozen=True, slots=True)
class FileSpan:
    """A `Span` of the records that begin in a byte range of one file."""

    file: InputFile
    start: int
    stop: int
    root: str = ""
    """The working directory and a slash, if the job gave the file's path relative to it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not FileSpan:  # As in `InputFile`.
            return object.__reduce_ex__(self, protocol)
        return FileSpan, (self.file, self.start, self.stop, self.root)

    @property
    def name(self) -> str:
        return str(self.file.location)

    @property
    def continues(self) -> bool:
        return self.start > 0

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def work(self) -> int:
        return self.size * _expansion(self.file) + _FILE_COST

    @property
    def key(self) -> tuple[str, int, int]:
        # A Hub file is the same in every commit that gives it the same blob id, its `version`.
        url = self.file.url
        if at_commit := COMMIT.match(url):
            url = at_commit[1] + url[at_commit.end() :]
        return url.removeprefix(self.root), self.start, self.stop

    @property
    def identity(self) -> Any:
        # A store that gives no version cannot show that a file is unchanged.
        version = self.file.version or uuid.uuid4().hex
        identity = *self.key, self.file.size, version
        if self.file.format:
            return *identity, self.file.format.version
        return (*identity, self.file.partition) if self.file.partition else identity

    def __str__(self) -> str:
        name = one_line(self.name)
        return name if self.size == self.file.size else f"{name}, bytes {self.start} to {self.stop}"

    def read(self, request: Request) -> Iterator[Records]:
        """Yield the span's records, and fail if the file has changed since it was listed.

        A file that is being rewritten looks damaged, so a change is reported ahead of other errors.
        """
        try:
            for records in self._batches(request):
                if records.bad:
                    self.file.check_unchanged()
                yield records
        except TokenloomError:
            self.file.check_unchanged()
            raise
        self.file.check_unchanged()

    def positions_before(self, request: Request) -> int:
        if not self.start:
            return 0
        byte_range = self._range()
        return format_of(byte_range, request.format).positions_before(byte_range, request)

    def _batches(self, request: Request) -> Iterator[Records]:
        return read_range(self._range(), request)

    def _range(self) -> ByteRange:
        return ByteRange(self.file, self.start, self.stop, self.file.head(HEAD_BYTES))


def cut(file: InputFile, unit_bytes: int | None, root: str) -> list[FileSpan]:
    """Cut a file into spans of about equal size. One that cannot be read from an offset is one span."""
    target = unit_bytes or min(max(file.size // _UNITS_PER_FILE, UNIT_BYTES), _MAX_UNIT_BYTES)
    count = 1
    if file.size * EXPANSION > target and file.has_ranges and is_splittable(file.url):
        count = min(-(-file.size * _expansion(file) // target), file.size)
    if count == 1:
        return [FileSpan(file, 0, file.size, root)]
    cuts = [file.size * n // count for n in range(count + 1)]
    return [FileSpan(file, cuts[n], cuts[n + 1], root) for n in range(count)]


def first_records(file: InputFile, request: Request) -> Records | None:
    """A few records from a file's start. None if it has none, or a fault that reading will report."""
    request = replace(request, block_bytes=_PEEK_BYTES)
    with suppress(TokenloomError):
        for records in read_range(ByteRange.whole(file), request):
            if len(records.text) > len(records.unwanted):
                return records
    return None


def _expansion(file: InputFile) -> int:
    return EXPANSION if is_compressed(file.url) else 1


def prefetched(spans: Sequence[Span]) -> Sequence[Span]:
    """Prefetch a unit's small remote files in parallel, since latency is most of their cost."""
    remote = [s for s in spans if isinstance(s, FileSpan) and not s.file.location.is_local]
    remote = [span for span in remote if not span.file.format]
    if len(spans) == 1 or len(remote) < len(spans):
        return spans

    def fetch(span: FileSpan) -> FileSpan:
        try:
            content = span.file.location.read()
            span.file.check_size(len(content))
            return replace(span, file=replace(span.file, content=content))
        finally:
            span.file.check_unchanged()

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(fetch, remote))


@dataclass
class _Cursor:
    """A place in a file's records: `batch` is the one in hand, whose first record is `number`."""

    reading: tuple[int, InputFile, Request]
    batches: Iterator[Records]
    batch: Records | None
    number: int = 0


_LAST_CURSOR: list[_Cursor] = []
"""Where this process's last span ended, unless that was the end of a file."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordSpan(FileSpan):
    """The records from `first` up to `end`, or to the last. Its bytes are only a guess at their place."""

    first: int
    end: int | None

    @property
    def identity(self) -> Any:
        return *self.key, self.file.size, self.file.version, self.first, self.end

    def __str__(self) -> str:
        return f"{self.file.location}, from record {self.first + 1:,} on"

    def positions_before(self, request: Request) -> int:
        return 0

    def _batches(self, request: Request) -> Iterator[Records]:
        cursor = self._cursor(request)
        end = self.end or math.inf
        while (batch := cursor.batch) is not None:
            count = len(batch.text)
            start = max(self.first - cursor.number, 0)
            stop = int(min(end - cursor.number, count))
            if start < stop:
                yield _between(batch, start, stop)
            if cursor.number + count >= end:
                break
            cursor.batch = next(cursor.batches, None)
            cursor.number += count
        _LAST_CURSOR[:] = [cursor] if self.end else []

    def _cursor(self, request: Request) -> _Cursor:
        """The cursor that an earlier span of this file left, or else one at the file's start."""
        reading = os.getpid(), self.file, request  # A fork must not use its parent's open file.
        with suppress(IndexError):
            left = _LAST_CURSOR.pop()
            if left.reading == reading and left.number <= self.first:
                return left
        batches = read_range(ByteRange.whole(self.file), request)
        return _Cursor(reading, batches, next(batches, None))


def decompressed_size(file: InputFile) -> int:
    """An estimate of a file's bytes once it is decompressed."""
    return file.size * _expansion(file)


def is_worth_sharing(file: InputFile, source_bytes: int) -> bool:
    """Whether a file would keep one worker busy long after the others have run out of files.

    `source_bytes` is the `decompressed_size` of all files. A remote file is not worth it, since each worker
    would download it.
    """
    is_large = 3 * decompressed_size(file) > source_bytes
    return is_large and file.location.is_local and not is_splittable(file.url)


def cut_by_records(whole: FileSpan, unit_bytes: int | None, request: Request) -> list[FileSpan]:
    """Cut a file into spans of equally many records, judging their number by the file's start."""
    file = whole.file
    count = min(math.ceil(whole.work / (unit_bytes or _RECORD_SPAN_BYTES)), _MOST_SPANS, file.size)
    records = _guess_records(file, request) if count > 2 else 0
    count = min(count, records)
    if count < 2:
        return [whole]
    spare = _SPARE_SPANS if file.size > _SAMPLE_BYTES else 0
    firsts = [records * n // count for n in range(count)]
    firsts += [int(records * _GROWTH**n) + n for n in range(spare)]
    cuts = [(file.size - spare) * n // count for n in range(count)]
    cuts += range(file.size - spare, file.size + 1)  # A spare span stands for a single byte.
    return [
        RecordSpan(file, cuts[n], cuts[n + 1], whole.root, first=first, end=end)
        for n, (first, end) in enumerate(zip(firsts, [*firsts[1:], None], strict=True))
    ]


def _guess_records(file: InputFile, request: Request) -> int:
    count = 0
    size = min(file.size, _SAMPLE_BYTES)
    with suppress(TokenloomError):  # The sample stops halfway. The run reports any other fault.
        sample = replace(file, size=size, content=file.head(size))
        batches = read_range(ByteRange.whole(sample), replace(request, block_bytes=_PEEK_BYTES))
        for records in itertools.islice(batches, _SAMPLE_BATCHES):
            count += len(records.text)
    return count * file.size // size


def _between(batch: Records, start: int, stop: int) -> Records:
    """Some rows of a batch, whose positions already count from the start of the file."""
    rows = batch.between(start, stop)
    return replace(rows, lines=0, fields=lambda row: batch.fields(start + row))
