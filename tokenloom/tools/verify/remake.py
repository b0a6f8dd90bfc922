"""Finds the files that a dataset names, and makes the documents of chosen records again."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.pipeline.plan import SourcePlan
from tokenloom.readers.base import Records, Span
from tokenloom.readers.units import Block, Unit, read_unit
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Chain, Context


class Remaker:
    """For one source."""

    def __init__(self, source: SourcePlan, context: Context) -> None:
        self.source, self.inputs, self._context = source, source.inputs, context
        self.files: dict[str, list[list[Span]]] = defaultdict(list)
        """The spans of each file. The units of a user's source may share a name."""
        for span in (span for unit in self.inputs.units for span in unit.spans):
            same = self.files[span.name.encode(errors="backslashreplace").decode()]
            if not span.continues:
                same.append([])
            same[-1].append(span)

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.source.stages[0].steps, self._context)

    def encode(self, block: Block) -> Documents:
        """A bad record is dropped, which is then what is wrong."""
        return self._chain(Documents.of(block, skip=True))


@dataclass
class Cursor:
    """Reads a file once, and no further than the last record that is asked for."""

    remaker: Remaker
    spans: list[Span]
    failure: str | None = None
    """Why records were left out, if it is not that the file ended."""
    _current: tuple[int, Block] | None = None

    def remake(self, records: Ints) -> Iterator[tuple[Ints, Documents]]:
        """Some of the rising `records` at a time, and what becomes of them. Stops at the file's end."""
        while (
            len(records)
            and not self.failure
            and (current := self._current or next(self._blocks, None))
        ):
            first, block = current
            count = int(np.searchsorted(records, first + len(block)))
            self._current = current if count == len(records) else None
            if count:
                yield records[:count], self.remaker.encode(_taken(block, records[:count] - first))
            records = records[count:]

    @cached_property
    def _blocks(self) -> Iterator[tuple[int, Block]]:
        """With the number of each one's first record."""
        first, source = 0, self.remaker.source
        for span in self.spans:
            for block in read_unit(Unit((span,)), source.fields, source.inputs.request):
                yield first, block
                first += len(block)


def _taken(block: Block, rows: Ints) -> Block:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    records = Records.join([block.records.between(int(run[0]), int(run[-1]) + 1) for run in runs])
    return replace(block, records=records, spans=block.spans[rows], numbers=block.numbers[rows])


def present_names(stored: Collection[str], present: Collection[str], alone: bool) -> dict[str, str]:
    """What each stored name is now, if its file is there: files may have moved, with their folders.

    Longer common endings are paired first, and only where there is one on each side. With `alone`,
    the source had one file, so if it has one now that is it.
    """
    if alone and len(present) == 1:
        return dict.fromkeys(stored, next(iter(present)))
    found = {name: name for name in stored if name in present}
    left = [{name for name in names if name not in found} for names in (stored, present)]
    for depth in range(max((name.count("/") + 1 for name in left[0]), default=0), 0, -1):
        endings: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate(left):
            for name in names:
                endings[tuple(name.split("/")[-depth:])][side].append(name)
        for old, new in endings.values():
            if len(old) == len(new) == 1:
                found[old[0]] = new[0]
                left[0].remove(old[0])
                left[1].remove(new[0])
    return found
