"""Decides how a source is read: whole if it is small, else by probes, and only as far as it is used."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tokenloom.arrays import Array
from tokenloom.corpus.first import Waves
from tokenloom.errors import JobError
from tokenloom.pipeline.plan import Plan
from tokenloom.readers.units import Block
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Chain, Context
from tokenloom.tools.estimate.measure import Measured, block_of, measure
from tokenloom.tools.estimate.probes import Draw, Pick
from tokenloom.tools.estimate.stretches import costs_of

if TYPE_CHECKING:
    pass

_MOST_IN_STORE = 2
"""Files this many times the size of the sample are not tried whole."""
_TRIAL = 2**15
"""Bytes on which the steps are timed."""
_MARGIN = 1.5
"""How far past the expected end of a `take: first` quota the probes go."""


@dataclass(frozen=True)
class Sample:
    measured: Measured
    masses: Array
    """How much of the input each probe stands for. There are none if all of it was read."""
    reach: float = 1
    cut: set[type] = field(default_factory=set)

    @property
    def is_whole(self) -> bool:
        return not len(self.masses)


@dataclass
class Sampler:
    """Of one source."""

    plan: Plan
    source: int
    budget: float
    context: Context
    rng: np.random.Generator
    advance: Callable[[int], None] = lambda amount: None

    def __post_init__(self) -> None:
        keys = self.plan.job.sources[self.source]
        self._inputs, self._treatment = (
            self.plan.sources[self.source].inputs,
            self.plan.sources[self.source],
        )
        self._quota = list(keys.quota.values()) if keys.take == "first" else []
        self._asked = sum(amount.count for amount in self._quota)
        self._spent = self._units = 0
        self._least = Waves(keys, (unit.work for unit in self._inputs.units)).work

    def shrink_to(self, seconds: float) -> None:
        """Halves the budget until the steps can get through it in that time: one may run a model."""
        if not any(self._treatment.functions) or not (pick := next(self._from_the_start(), None)):
            return
        costs = np.cumsum(costs_of(pick.records))
        count = min(int(np.searchsorted(costs, _TRIAL)) + 1, len(costs))
        self._encoder(block := block_of([pick], 0, self._treatment).between(0, count))
        start = time.monotonic()
        self._encoder(block)
        each = (time.monotonic() - start) / max(costs[count - 1], _TRIAL / 4)
        while self.budget * each > seconds and self.budget > 2 * _TRIAL:
            self.budget /= 2

    @cached_property
    def is_small(self) -> bool:
        """Whether all that the job would read of it fits in the sample."""
        stored = sum(file.size for file in self._inputs.files)
        least = self._least if self._quota else stored
        if min(least, stored) > self.budget * _MOST_IN_STORE:
            return False
        if self._quota:
            return self._start.taken.sum() >= self._asked or self._spent <= self.budget
        deque(self._from_the_start(), maxlen=0)
        return self._spent <= self.budget

    def sample(self) -> Sample:
        if len(self._treatment.stages) > 1 or not self.plan.tokenizer:
            raise JobError("estimate cannot sample a job with corpus steps or no tokenizer yet.")
        if self.is_small:
            return Sample(self._start, np.empty(0))
        everything = sum(unit.work for unit in self._inputs.units)
        reach = min(2 * _MARGIN * self._least / everything, 1)
        unit_cost, has_grown = self._spent / max(self._units, 1), False
        while True:
            draw = Draw(self._inputs, self._treatment, self.budget, reach, unit_cost, self.rng)
            measured = self._measure(draw)
            each = np.bincount(measured.probes, measured.weights * measured.taken, len(draw.masses))
            taken, ends = np.cumsum([0, *each]), np.cumsum([0, *draw.masses])
            used = float(np.interp(self._asked, taken, ends / ends[-1]))
            if self._quota and taken[-1] < self._asked * 1.1 and reach < 1:
                reach, has_grown = min(reach * _MARGIN * self._asked / max(taken[-1], 1), 1), True
            elif self._quota and used < 0.2 and not has_grown:
                reach *= used * _MARGIN
            else:
                return Sample(measured, np.array(draw.masses), reach, draw.cut)

    @cached_property
    def _start(self) -> Measured:
        return self._measure(self._from_the_start(), self._asked if self._quota else np.inf)

    def _from_the_start(self) -> Iterator[Pick]:
        """Until the sample is overspent."""
        self._spent = self._units = 0
        fields, request = self._treatment.fields, self._inputs.request
        for span in (span for unit in self._inputs.units for span in unit.spans):
            self._units, start = self._units + 1, time.thread_time()
            for read in span.read(request):
                if count := len(costs := costs_of(records := fields.apply(read, request))):
                    self._spent += int(costs.sum())
                    seconds = (time.thread_time() - start) * costs / costs.sum()
                    yield Pick(span, records, np.ones(count), np.zeros(count, np.int64), seconds)
                if self._spent > self.budget:
                    return
                start = time.thread_time()

    def _measure(self, picks: Iterable[Pick], stop: float = np.inf) -> Measured:
        to = self.plan.store / f"{self.source}.sample"
        quota = self._quota[0].unit if self._quota else None
        return measure(picks, self._treatment, self._encoder, to, self.advance, quota, stop)

    @cached_property
    def _encoder(self) -> Callable[[Block], Documents]:
        job, chain = self.plan.job, Chain(self._treatment.stages[0].steps, self.context)
        # A bad record may lie past a quota, where it is no error.
        skip = job.on_error.kind == "skip" or bool(self._quota)
        return lambda block: chain(Documents.of(block, skip))
