"""Cuts files into units, and reads a unit. Units depend on the files alone."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.errors import TokenloomError
from tokenloom.sources import formats
from tokenloom.sources.base import InputFile, Reader, Records, Request, Span
from tokenloom.sources.listing import check_unchanged

# A unit is about half a second of work, and more in a large file: there would be too many otherwise.
_SMALLEST, _LARGEST, _UNITS_PER_FILE = 2**25, 2**28, 16
_EXPANSION = 4
"""About how much more text a compressed file holds than its size says."""
_FILE_COST = 2**14
"""Opening a file is counted as reading this many bytes."""


@dataclass(frozen=True, slots=True)
class Unit:
    """A piece of one file, or several whole ones."""

    spans: tuple[Span, ...]
    limit: int | None = None

    @property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def work(self) -> int:
        """A guess at the bytes of text."""
        whole = sum(map(_work, self.spans))
        return min(whole, self.limit * 2**12) if self.limit else whole

    def __str__(self) -> str:
        first, last = self.spans[0], self.spans[-1]
        if len(self.spans) > 1:
            return (
                f"the {len(self.spans):,} files from {first.file.location} to {last.file.location}"
            )
        whole = self.size == first.file.size
        return f"{first.file.location}" + (
            "" if whole else f", bytes {first.start} to {first.stop}"
        )


@dataclass
class Block:
    """Records of one unit, with where each came from."""

    records: Records
    spans: Ints
    """Each record's span, by its position in the unit."""
    numbers: Ints
    """Each record's number in its span."""
    unit: Unit
    readers: list[Reader]

    def place(self, row: int) -> str:
        span, reader = self.unit.spans[self.spans[row]], self.readers[self.spans[row]]
        return f"{span.file.location}, {reader.locate(span, int(self.records.marks[row]))}"


def cut_units(files: list[InputFile], unit_bytes: int | None, limit: int | None) -> list[Unit]:
    if limit:
        return [Unit(tuple(Span(file, 0, file.size) for file in files), limit)]
    units: list[Unit] = []
    small: list[Span] = []
    work = 0
    for file in files:
        whole = Span(file, 0, file.size)
        target = unit_bytes or min(max(file.size // _UNITS_PER_FILE, _SMALLEST), _LARGEST)
        count = 1 if formats.is_compressed(file.location.url) else -(-file.size // target)
        if small and (count > 1 or work + _work(whole) > (unit_bytes or _SMALLEST)):
            units.append(Unit(tuple(small)))
            small, work = [], 0
        if count > 1:
            cuts = [file.size * n // count for n in range(count + 1)]
            units += [Unit((Span(file, cuts[n], cuts[n + 1]),)) for n in range(count)]
        else:
            small.append(whole)
            work += _work(whole)
    return [*units, Unit(tuple(small))] if small else units


def read_unit(unit: Unit, request: Request) -> Iterator[Block]:
    """Small files are joined, so that every block is worth the fixed cost of encoding one."""
    readers: list[Reader] = []
    waiting: list[tuple[Records, int, int]] = []
    size = 0
    for piece in _pieces(unit, request, readers):
        waiting.append(piece)
        size += piece[0].text.nbytes
        if size >= request.block_bytes // 2:
            yield _block(waiting, unit, readers)
            waiting, size = [], 0
    if waiting:
        yield _block(waiting, unit, readers)


def _pieces(
    unit: Unit, request: Request, readers: list[Reader]
) -> Iterator[tuple[Records, int, int]]:
    """Records, with the position of their span and the number of the first in it."""
    left = unit.limit or 2**63
    for position, span in enumerate(_fetched(unit)):
        number = 0
        try:
            head = span.file.head(formats.HEAD_BYTES)
            readers.append(formats.reader_for(span.file, head))
            for records in readers[-1].read(span, head, request):
                records = records.head(left) if len(records.text) > left else records
                if records.bad:
                    check_unchanged(span.file)
                yield records, position, number
                number += len(records.text)
                if not (left := left - len(records.text)):
                    break
        except TokenloomError:
            check_unchanged(span.file)  # A file that is being rewritten only looks damaged.
            raise
        check_unchanged(span.file)
        if not left:
            return


def _fetched(unit: Unit) -> Sequence[Span]:
    """A run of small remote files is fetched at once, since each costs a wait and little else."""
    if len(unit.spans) == 1 or unit.limit or all(s.file.location.is_local for s in unit.spans):
        return unit.spans

    def fetch(span: Span) -> Span:
        try:
            return replace(span, file=replace(span.file, content=span.file.location.read()))
        finally:
            check_unchanged(span.file)

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(fetch, unit.spans))


def _block(pieces: list[tuple[Records, int, int]], unit: Unit, readers: list[Reader]) -> Block:
    records, positions, _ = zip(*pieces, strict=True)
    spans = np.repeat(positions, [len(piece.text) for piece in records])
    numbers = np.concatenate([np.arange(first, first + len(r.text)) for r, _, first in pieces])
    return Block(Records.join(records), spans, numbers, unit, readers)


def _work(span: Span) -> int:
    dense = formats.is_compressed(span.file.location.url)
    return (span.stop - span.start) * (_EXPANSION if dense else 1) + _FILE_COST
