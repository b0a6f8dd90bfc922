"""Runs a plan's rounds: each stage on the executor's workers, and the corpus steps between them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from tokenloom.corpus.catalog import StoredPart
from tokenloom.corpus.decisions import Losses, judge
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import Corpus
from tokenloom.dataset.manifest import SourceCounts
from tokenloom.errors import TokenloomError
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.plan.plan import Plan, SourcePlan, Stage
from tokenloom.progress import Stopwatch
from tokenloom.runner.calls import Calls
from tokenloom.runner.passes import Passes
from tokenloom.runner.pools import run_tasks
from tokenloom.runner.presence import check_files, check_needed, check_unset, never_filled
from tokenloom.runner.reuse import Reuse
from tokenloom.runner.stream_names import StreamNames
from tokenloom.runner.waves import Waves
from tokenloom.runner.worker import Outcome, StageWorker, Task
from tokenloom.steps.documents import BAD_RECORD
from tokenloom.steps.step import Context
from tokenloom.storage.segments import Segment
from tokenloom.store.part import Summary, Tally
from tokenloom.terminal import one_line


@dataclass(frozen=True)
class Parts:
    """What the last stages made."""

    parts: list[StoredPart]
    """One for each unit, in the input's order."""
    counts: dict[str, SourceCounts]
    duplicates: Losses
    """What operators dropped in their tables at the end of a stage. It is in the counts already."""
    reporting: list[tuple[StoredPart, int]]
    """The parts of any stage whose steps reported, each with the records of its source before it."""
    before_join: dict[int, list[StoredPart]]
    """For each source that is joined, the last parts in which each document has one record."""

    @property
    def of_records(self) -> list[StoredPart]:
        """`parts`, with those of `before_join` in place of the joined ones."""
        unjoined = [part for part in self.parts if part.source not in self.before_join]
        return [*unjoined, *(part for parts in self.before_join.values() for part in parts)]


class _SourceRun:
    """One source on its way through its stages, each of which reads its units in waves."""

    def __init__(self, plan: Plan, number: int) -> None:
        self._plan = plan
        self.number = number
        self.source = plan.sources[number]
        self.stage_number = 0
        self.parts: list[StoredPart] = []
        """What the stage before made of each unit."""
        self.verdicts: dict[int, list[Segment]] = {}
        """What the corpus step after that decided, for each unit."""

    @property
    def stage(self) -> Stage:
        return self.source.stages[self.stage_number]

    def begin_stage(self, streams: StreamNames | None, passes: Passes) -> None:
        units = self.source.inputs.units
        self.cached = passes.views(self.stage.cached, units)
        self._waves = Waves(self.source.config, (unit.work for unit in units))
        self._bad_records = BadRecordLimit(self.source, self._plan.job.on_error.max_share)
        self._streams = streams
        self._summaries = [Summary() for _ in units]

    def next_wave(self) -> dict[int, Task]:
        """The task of each unit that is to be read now."""
        self._wave = self._waves.next()
        self.outcomes: dict[int, Outcome] = {}
        if not self._wave:
            return {}
        units = self.source.inputs.units
        tasks = {}
        for unit, stop in self._wave.items():
            part = self.parts[unit] if self.parts else None
            tasks[unit] = Task(
                source=self.number,
                unit=units[unit],
                version=self.source.versions[unit],
                stem=self._plan.part_stem(self.number, self.stage_number, unit),
                stop=stop,
                blocks=[Segment(part.location, *e) for e in part.summary.blocks] if part else None,
                verdicts=self.verdicts.get(unit, []),
                cached=self.cached[unit],
                scratch=self._plan.scratch / "wanted",
                lacks_records=bool(part and part.summary.timed_out),
            )
        return tasks

    def add(self, unit: int, outcome: Outcome) -> None:
        self.outcomes[unit] = outcome
        # Under a quota, a unit's bad records count only once `end_wave` has accepted it.
        if outcome.summary and not self._wave[unit]:
            self._check(unit, outcome.summary)

    def end_wave(self) -> Iterator[tuple[int, Outcome]]:
        """Yield the units that count. The others lie past a quota, or are in the next wave."""
        made = {unit: outcome.summary for unit, outcome in self.outcomes.items()}
        for unit in self._waves.accept(self._wave, made):
            self._summaries[unit] = made[unit] or Summary()
            yield unit, self.outcomes[unit]
            if self._wave[unit]:
                self._check(unit, self._summaries[unit])

    def _check(self, unit: int, summary: Summary) -> None:
        self._bad_records.add(unit, summary)
        if self._streams:
            self._streams.add(self.number, summary.labels)

    def end_stage(self) -> None:
        self._bad_records.check_source(self._summaries)
        self.parts = []
        files = sum(len(source.inputs.names) for source in self._plan.sources[: self.number])
        records = 0
        for unit, summary in zip(self.source.inputs.units, self._summaries, strict=True):
            if unit.spans[0].continues:  # It is a piece of the file that the unit before ended in.
                files -= 1
            else:
                records = 0
            location = self._plan.store / summary.part
            self.parts.append(StoredPart(self.number, unit, location, summary, files, records))
            files += len(unit.spans)
            records += summary.read

    def reporting(self) -> Iterator[tuple[StoredPart, int]]:
        """This stage's share of `Parts.reporting`."""
        records = 0
        for part in self.parts:
            if part.summary.counters or part.summary.side_tables:
                yield part, records
            records += part.summary.read


@dataclass
class StageRunner:
    """Runs all the rounds of a plan when it is called."""

    plan: Plan
    context: Context
    repartition: Repartitioner
    reuse: Reuse
    clock: Stopwatch
    worker: type[StageWorker] = StageWorker
    """A subclass can watch the documents go by, as that of `estimate` does."""
    writes_streams: bool = field(default=True, kw_only=True)
    """Whether the streams are to become folders, so that their names must not clash."""
    _warned: set[str] = field(default_factory=set, init=False)

    @cached_property
    def passes(self) -> Passes:
        calls = Calls(self.plan, self.repartition.report)
        return Passes(self.plan, self.repartition, self.reuse, calls)

    def __call__(self) -> Parts:
        plan = self.plan
        duplicates = Losses()
        reporting: list[tuple[StoredPart, int]] = []
        before_join = {}
        for source in plan.sources:
            check_unset(source)
        runs = [_SourceRun(plan, number) for number in range(len(plan.sources))]
        for number, each in enumerate(plan.rounds):
            taking_part = [runs[source] for source in each.sources]
            with self.clock("encode"):
                self._run_stages(taking_part)
            for run in taking_part:
                reporting += run.reporting()
                run.stage_number += 1
                if each.operator and each.operator.alone:
                    before_join[run.number] = run.parts
            if each.operator:
                with self.clock("order"):
                    duplicates.add(self._decide(each.operator, taking_part, f"round-{number}"))
        counts = {}
        for source, run in zip(plan.sources, runs, strict=True):
            summaries = [part.summary for part in run.parts]
            counts[source.config.name] = _counts(source, summaries)
            for name in never_filled(source, summaries):
                self.repartition.report.warn(
                    f'{source.config.name}: no record has "{name}", which the job or a step names.'
                )
        parts = [part for run in runs for part in run.parts]
        return Parts(parts, counts, duplicates, reporting, before_join)

    def corpus(
        self, operator: CorpusOperator, parts: list[StoredPart], repartition: Repartitioner
    ) -> Corpus:
        """What a corpus step is to decide on."""
        return Corpus.load(self.plan.job, parts, repartition, operator.columns)

    def check(self, stages: list[tuple[SourcePlan, Stage, list[Summary]]]) -> None:
        for source, stage, summaries in stages:
            check_files(source, stage, summaries)
        check_needed(stages)

    def check_so_far(self, run: _SourceRun) -> None:
        """Stop early a stage that is bound to be refused. Looks after 1, 2, 4… units."""
        if len(run.outcomes).bit_count() == 1 and run.source.config.take != "first":
            done = {unit: outcome.summary for unit, outcome in run.outcomes.items()}
            summaries = list(map(done.get, range(len(run.source.inputs.units))))
            check_files(run.source, run.stage, summaries)

    def _decide(self, operator: CorpusOperator, runs: list[_SourceRun], name: str) -> Losses:
        places = [(run, unit) for run in runs for unit in range(len(run.parts))]
        folder = self.plan.scratch / name
        repartition = replace(self.repartition, scratch=folder / "tables")
        corpus = self.corpus(operator, [run.parts[unit] for run, unit in places], repartition)
        delivered, duplicates = judge(corpus, operator, folder)
        repartition.scratch.remove_tree()
        for position, (run, unit) in enumerate(places):
            run.verdicts[unit] = delivered.get(position, [])
        return duplicates

    def _run_stages(self, runs: list[_SourceRun]) -> None:
        """Run the next stage of each of these sources."""
        streams = StreamNames(self.plan.job) if self.writes_streams else None
        for run in runs:
            run.begin_stage(streams, self.passes)
        while tasks := {(run, n): task for run in runs for n, task in run.next_wave().items()}:
            for (run, unit), outcome, cached in self.passes.run(tasks, self._run_tasks):
                run.cached[unit] = cached
                run.add(unit, outcome)
                self.check_so_far(run)
            for run in runs:
                for unit, outcome in run.end_wave():
                    self.reuse.count_part(run.stage_number, tasks[run, unit], outcome)
        for run in runs:
            run.end_stage()
        self.check([(run.source, run.stage, [part.summary for part in run.parts]) for run in runs])

    def _run_tasks(
        self, tasks: dict[tuple[_SourceRun, int], Task]
    ) -> Iterator[tuple[tuple[_SourceRun, int], Outcome]]:
        units = Counter(run for run, _ in tasks)
        # A trial or a quota stops at a record, so how many bytes it reads is not known.
        sizes = {
            (run, unit): 0 if task.unit.limit or (task.stop and units[run] < 2) else task.unit.size
            for (run, unit), task in tasks.items()
        }
        stages = {
            run.number: (run.source.fields, run.source.inputs.request, run.stage) for run in units
        }
        skip = self.plan.job.on_error.kind == "skip"
        worker = partial(self.worker, stages, self.context, skip, self.plan.store)
        number = max(run.stage_number for run in units)
        name = f"encode, stage {number + 1}" if len(self.plan.rounds) > 1 else "encode"
        keys = list(tasks)
        executor = self.repartition.executor
        scratch = self.plan.scratch / "parcels"
        outcomes = run_tasks(executor, worker, list(tasks.values()), self.reuse.before, scratch)
        with self.repartition.report.progress(name, sum(sizes.values())) as advance:
            for position, outcome in outcomes:
                self._warn_of_varying(outcome)
                yield keys[position], outcome
                advance(sizes[keys[position]])

    def _warn_of_varying(self, outcome: Outcome) -> None:
        for name in sorted(outcome.varying - self._warned):
            self._warned.add(name)
            self.repartition.report.warn(
                f"the step {name} gave different results for the same input, so the digest can be "
                "made again only with its cache. Keep that, or take randomness from the argument "
                "rng or draw."
            )


def _counts(source: SourcePlan, summaries: list[Summary]) -> SourceCounts:
    dropped = Counter[str]()
    notes = Counter[str]()
    for summary in summaries:
        dropped.update(summary.dropped)
        notes.update(summary.notes)
    counts = SourceCounts(
        read=sum(summary.read for summary in summaries),
        kept=sum(summary.kept for summary in summaries),
        dropped=dict(sorted(dropped.items())),
        notes=dict(sorted(notes.items())),
        repaired=sum(summary.repaired for summary in summaries),
        documents=sum(summary.total("documents") for summary in summaries),
        tokens=sum(summary.total("tokens") for summary in summaries),
        files=len(source.inputs.files),
        bytes=sum(file.size for file in source.inputs.files),
        revisions=source.inputs.listing.revisions,
    )
    if timed_out := sum(summary.timed_out for summary in summaries):
        counts["timed_out"] = timed_out
    return counts


class BadRecordLimit:
    """Stops a job under `on_error: skip` whose share of bad records is over `max_share`.

    Each file is judged as soon as all of it is read, so that a wrong input fails early.
    """

    def __init__(self, source: SourcePlan, max_share: float) -> None:
        self._source = source
        self._max_share = max_share
        self._example = ""
        self._spans_left = Counter(span.name for unit in source.inputs.units for span in unit.spans)
        self._totals: dict[str, Tally] = {}
        """The tally so far of each file that is partly read."""

    def add(self, unit: int, summary: Summary) -> None:
        for number, span in enumerate(self._source.inputs.units[unit].spans):
            name = span.name
            total = self._totals.pop(name, Tally(is_one_record=False))
            tally = summary.spans.get(number, Tally(is_one_record=False))
            total.is_one_record |= tally.is_one_record  # Only a file's first span reads it.
            total.read += tally.read
            total.bad += tally.bad
            total.cause = total.cause or tally.cause
            if total.bad and not self._example:
                self._example = f"{name}: {total.cause}"
            self._spans_left[name] -= 1
            if self._spans_left[name]:
                self._totals[name] = total
            elif not total.is_one_record:  # Such a file can only be all good or all bad.
                self._check(name, total.read, total.bad, total.cause)

    def check_source(self, summaries: list[Summary]) -> None:
        bad = sum(summary.dropped.get(BAD_RECORD, 0) for summary in summaries)
        read = sum(summary.read for summary in summaries)
        self._check(self._source.config.name, read, bad, self._example)

    def _check(self, place: str, read: int, bad: int, cause: str) -> None:
        if bad > self._max_share * read:
            raise TokenloomError(
                f"{one_line(place)}: {bad:,} of {read:,} records are bad, "
                f"for example: {one_line(cause)}.\n"
                f"That is over on_error.max_share ({self._max_share:g}). Fix the input, or raise that."
            )
