"""Cuts files into spans. How they are cut depends on the files alone."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.readers import detect
from tokenloom.readers.base import Records, Request, Span
from tokenloom.readers.file import InputFile, Range
from tokenloom.terminal import one_line

UNIT_BYTES = 2**25
"""About a third of a second of work. A large file's units are larger: there would be too many otherwise."""
_LARGEST, _UNITS_PER_FILE = 2**28, 16
_EXPANSION = 4
"""About how much more text a compressed file holds than its size says."""
_FILE_COST = 2**14
"""Opening a file is counted as reading this many bytes."""


@dataclass(frozen=True, slots=True)
class FileSpan:
    file: InputFile
    start: int
    stop: int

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
        dense = detect.is_compressed(self.file.location.url)
        return self.size * (_EXPANSION if dense else 1) + _FILE_COST

    @property
    def identity(self) -> Any:
        # A store that gives no version cannot show that a file is unchanged.
        version = self.file.version or uuid.uuid4().hex
        return self.file.location.url, self.file.size, version, self.start, self.stop

    def __str__(self) -> str:
        name, whole = one_line(self.name), self.size == self.file.size
        return name if whole else f"{name}, bytes {self.start} to {self.stop}"

    def read(self, request: Request) -> Iterator[Records]:
        """A file that is being rewritten only looks damaged, so that is checked first."""
        try:
            for records in detect.read(self._range(), request):
                if records.bad:
                    self.file.check_unchanged()
                yield records
        except TokenloomError:
            self.file.check_unchanged()
            raise
        self.file.check_unchanged()

    def marks_before(self, request: Request) -> int:
        return detect.marks_before(self._range(), request)

    def _range(self) -> Range:
        return Range(self.file, self.start, self.stop, self.file.head(detect.HEAD_BYTES))


def cut(file: InputFile, unit_bytes: int | None) -> list[FileSpan]:
    target = unit_bytes or min(max(file.size // _UNITS_PER_FILE, UNIT_BYTES), _LARGEST)
    count = 1 if detect.is_compressed(file.location.url) else -(-file.size // target)
    cuts = [file.size * n // count for n in range(count + 1)]
    return [FileSpan(file, cuts[n], cuts[n + 1]) for n in range(count)]


def fetched(spans: Sequence[Span]) -> Sequence[Span]:
    """A run of small remote files is fetched at once, since each costs a wait and little else."""
    remote = [s for s in spans if isinstance(s, FileSpan) and not s.file.location.is_local]
    if len(spans) == 1 or len(remote) < len(spans):
        return spans

    def fetch(span: FileSpan) -> FileSpan:
        try:
            return replace(span, file=replace(span.file, content=span.file.location.read()))
        finally:
            span.file.check_unchanged()

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(fetch, remote))
