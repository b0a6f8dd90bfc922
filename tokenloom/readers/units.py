"""Groups spans into units of work, and reads a unit as blocks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tokenloom.arrays import Ints, offsets_of
from tokenloom.errors import TokenloomError
from tokenloom.hashing import canonical_json, hash_each
from tokenloom.readers.base import Records, Request, Span, in_batches
from tokenloom.readers.fields import Fields
from tokenloom.readers.spans import prefetched
from tokenloom.readers.whole_files import may_read_whole, read_whole
from tokenloom.terminal import one_line


class _Batch(NamedTuple):
    records: Records
    spans: Ints
    """The index in the unit of each record's span."""
    numbers: Ints
    """Each record's number in its span."""


@dataclass(frozen=True)
class Unit:
    """The input of one task: a span of one file, or several whole files."""

    spans: tuple[Span, ...]
    limit: int | None = None
    """The most records to read, in a run with `--limit`."""

    @cached_property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    @cached_property
    def work(self) -> int:
        """An estimate of the bytes of text in the unit."""
        total = sum(span.work for span in self.spans)
        return min(total, self.limit * 2**12) if self.limit else total

    def __str__(self) -> str:
        if len(self.spans) == 1:
            return str(self.spans[0])
        first, last = one_line(self.spans[0].name), one_line(self.spans[-1].name)
        return f"the {len(self.spans):,} files from {first} to {last}"


@dataclass
class Block:
    """A batch of records from one unit, with the origin of each."""

    records: Records
    spans: Ints
    """The index in `unit.spans` of each record's span."""
    numbers: Ints
    """Each record's number in its span."""
    nouns: dict[int, str]
    """`Records.noun` for each span, by its index."""
    unit: Unit
    request: Request
    of_spans: dict[tuple[str, int], str | None] = field(default_factory=dict, init=False)
    """The values of `file` and the like that steps have asked for, by column and span."""

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, start: int, stop: int) -> "Block":
        records = self.records.between(start, stop)
        rows = slice(start, stop)
        return replace(self, records=records, spans=self.spans[rows], numbers=self.numbers[rows])

    def take(self, rows: Ints) -> "Block":
        records = self.records.take(rows)
        return replace(self, records=records, spans=self.spans[rows], numbers=self.numbers[rows])

    def place(self, row: int) -> str:
        """Where a record is, for an error message, such as "a.jsonl, line 12". May be slow."""
        span = self.unit.spans[self.spans[row]]
        noun = self.nouns[self.spans[row]]
        name = one_line(span.name)
        if noun == "file":
            return name
        return f"{name}, {noun} {span.positions_before(self.request) + self.records.positions[row] + 1}"


def make_units(files: Sequence[Sequence[Span]], unit_bytes: int, limit: int | None) -> list[Unit]:
    """Group each file's spans into units. Consecutive small files share one, up to `unit_bytes`.

    With a `limit`, all files share one unit.
    """
    if limit and files:
        return [Unit(tuple(span for (span,) in files), limit)]
    units: list[Unit] = []
    for is_cut, run in itertools.groupby(files, key=lambda spans: len(spans) > 1):
        spans = [span for of_file in run for span in of_file]
        units += [Unit((span,)) for span in spans] if is_cut else _grouped(spans, unit_bytes)
    return units


def _grouped(spans: list[Span], unit_bytes: int) -> Iterator[Unit]:
    """Cut a run of whole files before the name with the lowest hash, until every run fits.

    The cuts follow from the names and not from a running total, so adding or removing a file
    changes only the units beside it, and the others' parts can be reused.
    """
    hashes = hash_each(b"[%b]" % canonical_json(span.key[0]) for span in spans)[:, 0]
    before = offsets_of([span.work for span in spans])
    waiting = [(0, len(spans))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start == 1 or before[stop] - before[start] <= unit_bytes:
            yield Unit(tuple(spans[start:stop]))
        else:
            cut = start + 1 + int(hashes[start + 1 : stop].argmin())
            waiting += [(cut, stop), (start, cut)]


def read_unit(unit: Unit, fields: Fields, request: Request) -> Iterator[Block]:
    """Yield a unit's records as blocks. Small files are joined, since a block has a fixed cost."""
    size_of = partial(_size, request=request)
    read = _batches(unit, fields, request)
    for _, batches in in_batches(read, size_of, request.block_bytes // 2):
        records = Records.join([batch.records for batch in batches])
        spans = np.concatenate([batch.spans for batch in batches])
        numbers = np.concatenate([batch.numbers for batch in batches])
        nouns = {
            n: batch.records.noun for batch in batches for n in np.unique(batch.spans).tolist()
        }
        yield Block(records, spans, numbers, nouns, unit, request)


def read_strictly(
    units: Sequence[Unit], fields: Fields, request: Request, remedy: str
) -> Iterator[tuple[Block, Ints]]:
    """Yield every block without its unwanted records, with each record's number in its file.

    A bad record is an error.
    """
    before = 0
    for unit in units:
        if not unit.spans[0].continues:
            before = 0
        count = 0
        for block in read_unit(unit, fields, request):
            if bad := block.records.bad:
                row = min(bad)
                raise TokenloomError(f"{block.place(row)}: {one_line(bad[row].cause)}.\n{remedy}")
            count += len(block)
            rows = np.delete(np.arange(len(block)), list(block.records.unwanted))
            if len(rows):
                yield block.take(rows), block.numbers[rows] + before
        before += count


def _size(batch: _Batch, request: Request) -> int:
    """About how many bytes a batch adds to a block, with its columns."""
    records = batch.records
    arrays = [column for column in records.columns.values() if not isinstance(column, list)]
    # Lists are slow to measure. If a file has several batches, its reader has filled them.
    has_full_lists = batch.numbers[:1].any() and len(arrays) < len(records.columns)
    unmeasured = request.block_bytes // 8 if has_full_lists else 64
    return sum(array.nbytes for array in (records.text, *arrays)) + unmeasured


def _batches(unit: Unit, fields: Fields, request: Request) -> Iterator[_Batch]:
    """Yield the batches of each span in turn, up to the unit's limit."""
    remaining = unit.limit or 2**63
    spans = unit.spans if unit.limit else prefetched(unit.spans)
    may_be_whole = not unit.limit and may_read_whole(request)
    index = 0
    while index < len(spans):
        if may_be_whole and (whole := read_whole(spans, index, request)):
            count = len(whole.text)
            numbers = np.zeros(count, np.int64)
            yield _Batch(fields.apply(whole, request), index + np.arange(count), numbers)
            index += count
            continue
        number = 0
        for read in spans[index].read(request):
            records = fields.apply(read, request)
            if len(records.text) > remaining:
                records = records.between(0, remaining)
            count = len(records.text)
            yield _Batch(records, np.full(count, index), number + np.arange(count))
            number += count
            remaining -= count
            if not remaining:
                return
        index += 1
