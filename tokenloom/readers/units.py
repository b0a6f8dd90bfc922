"""Gathers spans into units, and reads a unit as blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Records, Request, Span
from tokenloom.readers.fields import Fields
from tokenloom.readers.spans import fetched
from tokenloom.terminal import one_line

Piece = tuple[Records, int, int]
"""Records, with the position of their span in the unit, and the number of the first in the span."""


@dataclass(frozen=True, slots=True)
class Unit:
    """A piece of one file, or several whole ones."""

    spans: tuple[Span, ...]
    limit: int | None = None

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def work(self) -> int:
        """A guess at the bytes of text."""
        whole = sum(span.work for span in self.spans)
        return min(whole, self.limit * 2**12) if self.limit else whole

    def __str__(self) -> str:
        if len(self.spans) == 1:
            return str(self.spans[0])
        first, last = one_line(self.spans[0].name), one_line(self.spans[-1].name)
        return f"the {len(self.spans):,} files from {first} to {last}"


@dataclass
class Block:
    """Records of one unit, with where each came from."""

    records: Records
    spans: Ints
    """Each record's span, by its position in the unit."""
    numbers: Ints
    """Each record's number in its span."""
    nouns: dict[int, str]
    """What the marks of each span count."""
    unit: Unit
    request: Request

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, start: int, stop: int) -> "Block":
        records, rows = self.records.between(start, stop), slice(start, stop)
        return replace(self, records=records, spans=self.spans[rows], numbers=self.numbers[rows])

    def place(self, row: int) -> str:
        span, noun = self.unit.spans[self.spans[row]], self.nouns[self.spans[row]]
        name = one_line(span.name)
        if noun == "file":
            return name
        return f"{name}, {noun} {span.marks_before(self.request) + self.records.marks[row] + 1}"


def make_units(files: Sequence[Sequence[Span]], unit_bytes: int) -> list[Unit]:
    """Given each file's spans. Consecutive files of one span share a unit, while they are small."""
    units: list[Unit] = []
    small: list[Span] = []
    work = 0
    for spans in files:
        if small and (len(spans) > 1 or work + spans[0].work > unit_bytes):
            units.append(Unit(tuple(small)))
            small, work = [], 0
        if len(spans) > 1:
            units += [Unit((span,)) for span in spans]
        else:
            small.append(spans[0])
            work += spans[0].work
    return [*units, Unit(tuple(small))] if small else units


def read_unit(unit: Unit, fields: Fields, request: Request) -> Iterator[Block]:
    """Small files are joined, so that every block is worth the fixed cost of encoding one."""
    waiting: list[Piece] = []
    size = 0
    try:
        for piece in _pieces(unit, fields, request):
            waiting.append(piece)
            size += piece[0].text.nbytes + 64
            if size >= request.block_bytes // 2:
                yield join_pieces(waiting, unit, request)
                waiting, size = [], 0
    except TokenloomError:
        if waiting:  # These may fill a quota, and then the error is never reached.
            yield join_pieces(waiting, unit, request)
        raise
    if waiting:
        yield join_pieces(waiting, unit, request)


def _pieces(unit: Unit, fields: Fields, request: Request) -> Iterator[Piece]:
    left = unit.limit or 2**63
    for position, span in enumerate(unit.spans if unit.limit else fetched(unit.spans)):
        number = 0
        for read in span.read(request):
            records = fields.apply(read, request)
            records = records.between(0, left) if len(records.text) > left else records
            yield records, position, number
            number += len(records.text)
            if not (left := left - len(records.text)):
                return


def join_pieces(pieces: list[Piece], unit: Unit, request: Request) -> Block:
    records, positions, _ = zip(*pieces, strict=True)
    spans = np.repeat(positions, [len(piece.text) for piece in records])
    numbers = np.concatenate([np.arange(first, first + len(r.text)) for r, _, first in pieces])
    nouns = {position: piece.noun for piece, position, _ in pieces}
    return Block(Records.join(records), spans, numbers, nouns, unit, request)
