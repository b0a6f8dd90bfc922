"""Draws a source's sample: one random point in each of many equal strata of its input.

A *probe* is what is taken at one point. Each record gets a weight, the number of records that it
stands for, so that a weighted sum over the sample estimates the sum over the input.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.pipeline.plan import SourcePlan
from tokenloom.readers.base import Records, Span
from tokenloom.readers.plan import Inputs
from tokenloom.readers.spans import FileSpan
from tokenloom.tools.estimate.locate import Line
from tokenloom.tools.estimate.stretches import (
    Batch,
    Lines,
    OwnUnit,
    Reading,
    RowGroup,
    Stretch,
    WholeFile,
    costs_of,
)

T = TypeVar("T")
_FEWEST, _MOST, _PILOT = 16, 2048, 32
"""Probes."""
_READ = 4
"""Reading is cheap, so where it cannot be aimed, this many times the sample is read and thinned."""
_MOST_HELD = 2**28
_FILES, _GROUPS, _OWN_UNITS = 32, 8, 1
"""So many can be read whole, within what may be read. Of a larger one, only the start is."""
_WIDTH = 0.75
"""The least width of a range, in lengths of the line that a random byte lies in."""
_THREADS = 16


@dataclass(frozen=True)
class Pick:
    """Records of one span."""

    span: Span
    records: Records
    weights: Array
    probes: Ints
    seconds: Array
    """That each took to read."""


@dataclass
class Draw:
    """Yields the picks, and then knows how they were found."""

    inputs: Inputs
    treatment: SourcePlan
    budget: float
    """Bytes of text to pick."""
    reach: float
    """The share of the input, from its start, that they are to stand for."""
    unit_cost: float
    """Bytes of text in a unit of a user's source, roughly."""
    rng: np.random.Generator
    masses: list[float] = field(default_factory=list)
    """How much of the input each probe stands for."""
    cut: set[type] = field(default_factory=set)
    """The kinds of stretch of which some were too long to read to the end."""
    _line_rate: float = 0

    def __iter__(self) -> Iterator[Pick]:
        line = Line(self.inputs, max(int(self.budget / _MOST), 64))
        length = line.length * self.reach
        count = self._affordable(line, length)
        hit = Counter(self._spread(line, length, count))
        is_census = self.reach == 1 and np.isclose(sum(s.size for s in hit), length, 1e-9)

        def read(stretch: Stretch) -> tuple[Reading, float]:
            share, start = self.budget * hit[stretch] / count, time.thread_time()
            limit = max(min(share * _READ, max(share, _MOST_HELD)), self._longest(stretch))
            reading = stretch.read(self.treatment.fields, self.inputs.request, limit)
            if isinstance(stretch, Lines) and self._line_rate:
                return reading, self._line_rate * reading.span.size
            return reading, time.thread_time() - start

        for (stretch, hits), (reading, seconds) in zip(
            hit.items(), self._each(read, hit), strict=True
        ):
            mass = stretch.size if is_census else hits * length / count
            if reading.is_cut:
                self.cut.add(type(stretch))
            # Parts of one start are more alike than the input is, so files are compared if possible.
            parts = max(_FEWEST // 2 // len(hit), 1) if reading.is_cut else hits
            share = self.budget * hits / count
            yield from self._picks(reading, seconds, mass, mass / stretch.size, share, parts)

    def _affordable(self, line: Line, length: float) -> int:
        """How many probes the budget allows, by a pilot that is no part of the sample."""
        # A range much shorter than the lines around it would say little of how many there are.
        ranges = [own for own in self._spread(line, length, _PILOT) if isinstance(own, Lines)]
        if fetched := [len(data) for _, data in self._each(Lines.fetch, ranges)]:
            line.tile = max(line.tile, int(_WIDTH * (np.mean(fetched) - line.tile)))
        pilot = Counter(self._spread(line, length, _PILOT))
        # Whatever a reader imports or compiles is loaded here, and not while it is being timed.
        next(iter(pilot)).read(self.treatment.fields, self.inputs.request, 1)
        if ranges:
            self._line_rate = ranges[-1].seconds_per_byte(
                self.treatment.fields, self.inputs.request
            )
        costs = np.array([*self._each(self._cost, pilot)])
        hits, sizes = np.array([(hits, own.size) for own, hits in pilot.items()]).T
        everything = length * (hits @ (costs / sizes)) / _PILOT
        # If all can be read, more probes cost nothing.
        fewest = _MOST // 4 if everything < self.budget * _READ else _FEWEST
        return int(np.clip(self.budget * _READ / max(hits @ costs / _PILOT, 1), fewest, _MOST))

    def _spread(self, line: Line, length: float, count: int) -> Iterator[Stretch]:
        points = (np.arange(count) + self.rng.random(count)) * (length / count)
        return self._each(line.at, points.tolist())

    def _each(self, work: Callable[..., T], items: Iterable[object]) -> Iterator[T]:
        """In order. A store makes each wait, so a few are under way at a time."""
        if all(file.location.is_local for file in self.inputs.files):
            yield from map(work, items)
            return
        with ThreadPoolExecutor(_THREADS) as threads:
            waiting = deque[Future[T]]()
            for item in items:
                waiting.append(threads.submit(work, item))
                if len(waiting) >= _THREADS:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _cost(self, stretch: Stretch) -> float:
        """A guess at the bytes read for it. What cannot be thinned uses up the sample too."""
        match stretch:
            case Lines():
                reading = stretch.read(self.treatment.fields, self.inputs.request, 0)
                text = sum(int(costs_of(piece).sum()) for piece in reading.pieces)
                return max(text * _READ, reading.span.size)
            case WholeFile(where):
                cost = FileSpan(where.file, 0, where.file.size).work
                if stretch.is_one_record:
                    return cost * _READ
            case RowGroup():
                cost = stretch.stored // 2  # Columns are read twice as fast as lines.
            case Batch():
                cost = int(stretch.size)
            case _:
                cost = int(self.unit_cost)
        return min(cost, self._longest(stretch))

    def _longest(self, stretch: Stretch) -> float:
        count = {WholeFile: _FILES, OwnUnit: _OWN_UNITS}.get(type(stretch), _GROUPS)
        return min(self.budget * _READ / count, max(self.budget / count, _MOST_HELD))

    def _picks(
        self, reading: Reading, seconds: float, mass: float, weight: float, share: float, parts: int
    ) -> Iterator[Pick]:
        """Thins the records to about `share` bytes, and deals them to `parts` probes."""
        costs = np.concatenate([np.empty(0, np.int64), *map(costs_of, reading.pieces)])
        if reading.shares is None and len(costs):
            weights, part = _thinned(costs, share, parts, self.rng)
        else:
            weights = np.ones(len(costs)) if reading.shares is None else reading.shares
            part = np.zeros(len(costs), np.int64)
        taken = weights > 0
        part[taken] = np.unique(part[taken], return_inverse=True)[1]
        sizes = np.bincount(part[taken], (weights * costs)[taken]) if taken.any() else np.ones(1)
        probes, each = part + len(self.masses), costs * (seconds / max(costs.sum(), 1))
        self.masses += (mass * sizes / sizes.sum()).tolist()
        weights = weights * (weight * reading.scale)
        firsts = offsets_of([len(piece.text) for piece in reading.pieces])
        for piece, first in zip(reading.pieces, firsts, strict=False):
            if len(rows := np.flatnonzero(taken[first : first + len(piece.text)])):
                own = first + rows
                yield Pick(reading.span, piece.take(rows), weights[own], probes[own], each[own])


def _thinned(costs: Ints, share: float, parts: int, rng: np.random.Generator) -> tuple[Array, Ints]:
    """Each record's weight, 0 if it is left out, and its part.

    Evenly spaced windows are laid over the records, which count by their share inside them.
    """
    edges, total = offsets_of(costs), float(costs.sum())
    crossing = float(costs @ costs.astype(float)) / total  # What a window's ends add, on average.
    windows = parts * max(int(share / (1.5 * crossing) / parts), 1)
    step, width = total / windows, max(share / windows - crossing, crossing / 2)
    if width + crossing >= step:
        return np.ones(len(costs)), (edges[:-1] * parts / total).astype(np.int64)
    turns, rest = np.divmod(edges - rng.random() * step, step)
    inside = np.diff(turns) * width + np.diff(np.minimum(rest, width))
    return inside / costs * (step / width), (turns[1:] % windows * parts // windows).astype(
        np.int64
    )
