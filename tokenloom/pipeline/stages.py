"""Runs a plan's rounds: each stage on the executor's workers, and the corpus steps between them."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from tokenloom.corpus.catalog import StoredPart, make_catalog
from tokenloom.corpus.first import Stop, Waves
from tokenloom.corpus.losses import Losses
from tokenloom.corpus.tables import Corpus
from tokenloom.corpus.verdicts import Barrier, deliver
from tokenloom.dataset.manifest import SourceCounts
from tokenloom.executors.repartition import Repartitioner
from tokenloom.parts.part import Summary
from tokenloom.pipeline.cache_index import cache_files
from tokenloom.pipeline.plan import Plan, SourcePlan
from tokenloom.pipeline.reuse import Reuse
from tokenloom.pipeline.skipped import Ceiling
from tokenloom.pipeline.worker import Outcome, StageWorker, Task
from tokenloom.progress import Stopwatch
from tokenloom.steps.masks.chats import TOOLS
from tokenloom.steps.step import Context
from tokenloom.storage.segments import Segment


@dataclass(frozen=True)
class Parts:
    """What the last stages made."""

    parts: list[StoredPart]
    """One for each unit, in the input's order."""
    counts: dict[str, SourceCounts]
    duplicates: Losses
    """The duplicates that `dedup` dropped as a step. They are in the counts already."""


@dataclass
class _Progress:
    """How far a source has come."""

    stage: int = 0
    parts: list[StoredPart] = field(default_factory=list)
    """What the stage before made of each unit."""
    verdicts: dict[int, list[Segment]] = field(default_factory=dict)
    """What the corpus step after that decided, for each unit."""


@dataclass
class StageRunner:
    plan: Plan
    context: Context
    repartition: Repartitioner
    reuse: Reuse
    clock: Stopwatch
    worker: type[StageWorker] = StageWorker
    """A subclass can watch the documents go by, as that of `estimate` does."""

    def __call__(self) -> Parts:
        plan, duplicates = self.plan, Losses()
        sources = [_Progress() for _ in plan.sources]
        for number, each in enumerate(plan.rounds):
            taking_part = {source: sources[source] for source in each.sources}
            with self.clock("encode"):
                self._run_stages(taking_part)
            if each.barrier:
                with self.clock("order"):
                    duplicates.add(self._decide(each.barrier, taking_part, f"round-{number}"))
        counts = {}
        for source, progress in zip(plan.sources, sources, strict=True):
            summaries = [part.summary for part in progress.parts]
            counts[source.config.name] = _counts(source, summaries)
            for name in _never_filled(source, summaries):
                self.repartition.report.warn(
                    f'{source.config.name}: no record has "{name}", which a step takes or the job keeps.'
                )
        return Parts([part for progress in sources for part in progress.parts], counts, duplicates)

    def _decide(self, barrier: Barrier, sources: dict[int, _Progress], name: str) -> Losses:
        places = [(p, unit) for p in sources.values() for unit in range(len(p.parts))]
        catalog = make_catalog(self.plan.job, [progress.parts[unit] for progress, unit in places])
        folder = self.plan.scratch / name
        repartition = replace(self.repartition, scratch=folder / "tables")
        corpus = Corpus.load(self.plan.job, catalog, repartition, {}, barrier.columns)
        verdicts, duplicates = barrier.decide(corpus, folder / "duplicates")
        delivered = deliver(verdicts, corpus, folder / "verdicts")
        repartition.scratch.remove_tree()
        for position, (progress, unit) in enumerate(places):
            progress.verdicts[unit] = delivered.get(position, [])
        return duplicates

    def _run_stages(self, sources: dict[int, _Progress]) -> None:
        """Run the next stage of each of these sources, and move them on."""
        plans = {number: self.plan.sources[number] for number in sources}
        waves = {
            n: Waves(p.config, (unit.work for unit in p.inputs.units)) for n, p in plans.items()
        }
        ceilings = {n: Ceiling(plan, self.plan.job.on_error.max_share) for n, plan in plans.items()}
        summaries = {n: [Summary() for _ in plan.inputs.units] for n, plan in plans.items()}
        while any((wave := {n: waves[n].next() for n in sources}).values()):
            tasks = {
                (n, unit): task
                for n in sources
                for unit, task in self._tasks(n, sources[n], wave[n])
            }
            done: dict[int, dict[int, Outcome]] = {number: {} for number in sources}
            for (source, unit), outcome in self._run_tasks(tasks, sources):
                done[source][unit] = outcome
                self.reuse.count_cache(outcome.cache)
                if outcome.summary and not wave[source][unit]:
                    ceilings[source].add(unit, outcome.summary)
            for source, outcomes in done.items():
                made = {unit: outcome.summary for unit, outcome in outcomes.items()}
                for unit in waves[source].accept(wave[source], made):
                    summaries[source][unit] = summary = made[unit] or Summary()
                    self.reuse.count_part(
                        sources[source].stage, tasks[source, unit], outcomes[unit]
                    )
                    if wave[source][unit]:
                        ceilings[source].add(unit, summary)
        for number, progress in sources.items():
            ceilings[number].check_source(summaries[number])
            progress.parts = list(self._located(number, summaries[number]))
            progress.stage += 1

    def _tasks(
        self, number: int, progress: _Progress, wave: dict[int, Stop | None]
    ) -> Iterator[tuple[int, Task]]:
        source = self.plan.sources[number]
        cached = cache_files(self.plan.store, source.stages[progress.stage], source.inputs.units)
        for unit, stop in wave.items():
            blocks = None
            if progress.stage:
                part = progress.parts[unit]
                blocks = [Segment(part.location, *extent) for extent in part.summary.blocks]
            stem = self.plan.part_stem(number, progress.stage, unit)
            what = number, source.inputs.units[unit], source.versions[unit], stem
            yield unit, Task(*what, stop, blocks, progress.verdicts.get(unit, []), cached[unit])

    def _run_tasks(
        self, tasks: dict[tuple[int, int], Task], sources: dict[int, _Progress]
    ) -> Iterator[tuple[tuple[int, int], Outcome]]:
        """Stages that need different numbers of GPUs get a pool of workers each."""
        plan, units = self.plan, Counter(source for source, _ in tasks)
        # A trial or a quota stops at a record, so how many bytes it reads is not known.
        sizes = {
            key: 0 if task.unit.limit or (task.stop and units[task.source] < 2) else task.unit.size
            for key, task in tasks.items()
        }
        stages = {
            n: (
                plan.sources[n].fields,
                plan.sources[n].inputs.request,
                plan.sources[n].stages[p.stage],
            )
            for n, p in sources.items()
        }
        skip, gpus = plan.job.on_error.kind == "skip", {n: stages[n][2].gpus for n in units}
        worker = partial(self.worker, stages, self.context, skip, plan.store)
        with self.repartition.report.progress("encode", sum(sizes.values())) as advance:
            for needed in sorted(set(gpus.values())):
                keys = [key for key, task in tasks.items() if gpus[task.source] == needed]
                for n, outcome in self.repartition.executor.pool(
                    worker, [tasks[k] for k in keys], needed
                ):
                    yield keys[n], outcome
                    advance(sizes[keys[n]])

    def _located(self, number: int, summaries: list[Summary]) -> Iterator[StoredPart]:
        next_file = sum(len(source.inputs.names) for source in self.plan.sources[:number])
        next_record = 0
        for unit, summary in zip(self.plan.sources[number].inputs.units, summaries, strict=True):
            # Only a unit that is a piece of one file can begin in the middle of it.
            continues = unit.spans[0].continues
            first_file, first_record = next_file - continues, next_record * continues
            next_file, next_record = first_file + len(unit.spans), first_record + summary.read
            location = self.plan.store / summary.part
            yield StoredPart(number, unit, location, summary, first_file, first_record)


def _never_filled(source: SourcePlan, summaries: list[Summary]) -> list[str]:
    """The columns that were asked for and that no record had, which may be misspelt."""
    optional = (step.definition.optional for step in source.functions)
    filled = set(itertools.chain(*(summary.filled for summary in summaries), *optional))
    filled |= {TOOLS} if source.config.messages and source.config.tools is None else set()
    return sorted(set(source.fields.columns) - filled)


def _counts(source: SourcePlan, summaries: list[Summary]) -> SourceCounts:
    dropped, notes = Counter[str](), Counter[str]()
    for summary in summaries:
        dropped.update(summary.dropped)
        notes.update(summary.notes)
    return SourceCounts(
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
