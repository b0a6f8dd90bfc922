"""What a worker does in a stage: read a unit, run the steps on its blocks, and write its part."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from tokenloom.corpus.decisions import with_verdicts
from tokenloom.document import Batch
from tokenloom.errors import TokenloomError
from tokenloom.hashing import fingerprint
from tokenloom.plan.plan import Stage
from tokenloom.readers.base import Request
from tokenloom.readers.fields import Fields
from tokenloom.readers.file import stat
from tokenloom.readers.units import Unit, read_unit
from tokenloom.runner.parcels import Parcel
from tokenloom.runner.recheck import Recheck
from tokenloom.runner.waves import Stop, until_full, want_for_quota
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.interrupts import raise_if_stopped
from tokenloom.steps.step import Chain, Context
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.segments import Segment
from tokenloom.store.blocks import PartBuilder, load_block
from tokenloom.store.cache import CacheCounts, CacheViews, Compute, DeferredError, UnitCache, Wanted
from tokenloom.store.part import PartWriter, Summary, read_blocks, read_summary

INPUT = "the input"
"""In the recipe that a part records, the version of its unit."""
_BLOCKS_PER_CHUNK = 32
Stages = Mapping[int, tuple[Fields, Request, Stage]]
"""For each source that takes part, what to read of it and the stage that it is in."""


@dataclass(frozen=True, slots=True)
class Task:
    """One unit's share of a stage."""

    source: int
    unit: Unit
    version: str
    stem: str
    """What its part's name begins with."""
    stop: Stop | None
    blocks: list[Segment] | None
    """Its documents as the stage before stored them. None in a first stage, which reads the input."""
    verdicts: list[Segment]
    """What the corpus step in between decided about them."""
    cached: CacheViews
    scratch: Location
    """Where it lists the cached results that it wants."""
    passes: int = 0
    """How often it has been deferred."""
    lacks_records: bool = False
    """Whether records timed out in the stage before, so that no older part agrees with `blocks`."""
    parcel: Parcel | None = None
    """Its documents as the pool before left them, if the stage is run by several."""

    def __str__(self) -> str:
        return str(self.unit)

    def part(self, *variant: object) -> str:
        """The name of the task's part. It depends on the verdicts, which the whole corpus decided."""
        variant = (*variant, *(segment.checksum for segment in self.verdicts))
        return f"{self.stem}-{fingerprint(variant)}.part" if variant else f"{self.stem}.part"


@dataclass(frozen=True)
class Outcome:
    summary: Summary | None
    """None if the unit must be read again: with what it has `wanted`, or once it is known how much of a
    quota is left."""
    is_reused: bool = False
    cache: Mapping[str, CacheCounts] = field(default_factory=dict)
    """How each cached step fared, by the folder of its cache."""
    varying: frozenset[str] = frozenset()
    """The names of the cached steps that have given this worker two results for one document."""
    wanted: Mapping[str, Wanted] = field(default_factory=dict)
    """The cached results that the unit was deferred for."""


class IncompleteError(Exception):
    """Ends the blocks of a unit of which some were deferred."""


@dataclass
class StageWorker:
    """Lives as long as its stage, so that each step is set up once in each process."""

    stages: Stages
    context: Context
    skip: bool
    """Whether bad records are skipped."""
    store: Location
    _chains: dict[int, Chain] = field(default_factory=dict, init=False)
    recheck: Recheck = field(default_factory=Recheck, init=False)

    def __call__(self, task: Task) -> Outcome:
        stop = task.stop
        location = self.store / task.part()
        summary = self._existing(location)
        # The unit in which a quota ends has a part of its own for each place where it may end.
        if stop and stop.is_exact and not (summary and summary.total(stop.measure) < stop.left):
            location = self.store / task.part(stop.measure, stop.left)
            summary = self._existing(location)
        if summary and not task.lacks_records:
            return Outcome(summary, is_reused=True)
        summary = None
        with self.cache_of(task) as cache:
            try:
                summary = self._write(task, location, cache)
            except IncompleteError:
                pass
            except TokenloomError:
                # Past the quota nothing is an error, and a deferred unit may have read past it.
                if not stop or (stop.is_exact and not cache.is_deferred):
                    raise
            wanted = cache.wanted()
        varying = frozenset(self.recheck.varying)
        return Outcome(summary, cache=cache.counts, varying=varying, wanted=wanted)

    def cache_of(self, task: Task) -> UnitCache:
        return UnitCache(self.store, task.unit, task.cached, task.scratch)

    def _write(self, task: Task, location: Location, cache: UnitCache) -> Summary:
        _, request, stage = self.stages[task.source]
        with location.create() as file:
            writer = PartWriter(location, file, request.block_bytes * _BLOCKS_PER_CHUNK)
            part = PartBuilder(writer, stage.carried)
            for documents in self.documents(task, cache):
                part.add(documents)
            raise_if_stopped()
            return part.finish({**stage.recipe, INPUT: task.version})

    def documents(self, task: Task, cache: UnitCache) -> Iterator[Documents]:
        """Each block of the task's unit, after the stage's steps. May end in an `IncompleteError`."""
        for documents in self._blocks(task, cache):
            if not cache.is_deferred:
                yield documents
        if cache.is_deferred:
            raise IncompleteError

    def _blocks(self, task: Task, cache: UnitCache) -> Iterator[Documents]:
        fields, request, stage = self.stages[task.source]
        if task.source not in self._chains:
            self._chains[task.source] = Chain(stage.steps, self.context)

        def call(step: FunctionStep, documents: Documents, compute: Compute) -> Batch:
            # Inside the cache, so that no document that it has is ever computed again.
            checked = partial(self.compute, step, compute)
            is_cached = step.definition.is_cached
            return cache(step, documents, checked) if is_cached else checked(documents)

        def run(documents: Documents) -> Documents:
            documents.ledger.call = call
            return self._chains[task.source](documents)

        if task.parcel is not None:
            return _each(run, task.parcel.documents(task.unit, request), cache)
        if task.blocks is not None:
            stored = (
                load_block(b, task.unit, request, self.skip) for b in read_blocks(task.blocks)
            )
            return _each(run, with_verdicts(stored, task.verdicts), cache)
        blocks = read_unit(task.unit, fields, request)
        if task.stop:
            return until_full(
                blocks,
                lambda block: run(Documents.of(block, self.skip)),
                task.stop,
                partial(want_for_quota, cache, task.stop, task.passes),
            )
        return _each(run, (Documents.of(block, self.skip) for block in blocks), cache)

    def compute(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        """A step's results for documents that no cache has."""
        return self.recheck(step, compute, documents)

    def _existing(self, location: Location) -> Summary | None:
        try:
            file = stat(location)
        except MissingFileError:
            return None
        summary = read_summary(location, file.size) if file else None
        # A timeout depends on the clock, so the next run tries those records again.
        is_usable = summary and not summary.timed_out and (self.skip or not summary.skipped)
        return summary if is_usable else None


def _each(
    run: Callable[[Documents], Documents], blocks: Iterable[Documents], cache: UnitCache
) -> Iterator[Documents]:
    for documents in blocks:
        try:
            yield run(documents)
        except DeferredError as deferred:
            cache.want(deferred)
