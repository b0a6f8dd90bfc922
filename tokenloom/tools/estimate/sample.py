"""Samples each source: all of a small one, or else probes.

The job's stages run on what is drawn, and what becomes of each record is noted.
"""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, column, rows_of, sorted_by, table_of, with_columns
from tokenloom.config.amounts import MEASURES
from tokenloom.config.job import Job
from tokenloom.config.sections import OnErrorConfig
from tokenloom.corpus.catalog import StoredPart, splits_of
from tokenloom.corpus.forecast import STANDS_FOR, SourceSample
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import DETAILS, Corpus, is_kept
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.executors.choose import Engines
from tokenloom.plan.operators import Round
from tokenloom.plan.plan import Plan
from tokenloom.plan.unjoined import unjoined
from tokenloom.progress import Reporter, Stopwatch
from tokenloom.runner.pace import guessed_pace, shareable_seconds
from tokenloom.runner.reuse import Reuse
from tokenloom.runner.stages import Parts, StageRunner
from tokenloom.runner.waves import Waves
from tokenloom.runner.worker import StageWorker, Task
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Context
from tokenloom.store.cache import UnitCache
from tokenloom.tools.estimate.draw import Draw, Drawer

Events = dict[tuple[str, ...], list[int]]
"""For a path in a source's counts, such as ("dropped", "empty"), the records that add to it."""


class _BlockLog(NamedTuple):
    read: int
    records: Ints
    """The record of each document that is left."""
    events: Events
    seconds: Array
    """On the CPU, and by the clock."""


class _LoggingWorker(StageWorker):
    """Writes a log of its blocks beside each part, since a part's summary has only totals."""

    def documents(self, task: Task, cache: UnitCache) -> Iterator[Documents]:
        blocks = super().documents(task, cache)
        log = []
        started = _clocks()
        for documents in blocks:
            yield documents
            block = documents.ledger.block
            records = documents.records
            events: Events = {("repaired",): block.records.repaired}
            events |= {("notes", n): records[have].tolist() for n, have in documents.notes.items()}
            for record, reason in documents.dropped_records().items():
                events.setdefault(("dropped", reason), []).append(record)
            log.append(_BlockLog(len(block), records, events, _clocks() - started))
            started = _clocks()
        (self.store / f"{task.stem}.log").write(pickle.dumps(log))


@dataclass
class _SampleRunner(StageRunner):
    """Tells corpus steps how many documents each sampled one stands for."""

    draws: Sequence[Draw] = ()

    def check(self, stages: object) -> None:
        """A column may be too rare to be in a sample. There is still the warning that none has it."""

    def check_so_far(self, run: object) -> None:
        """Likewise."""

    def corpus(
        self, operator: CorpusOperator, parts: list[StoredPart], repartition: Repartitioner
    ) -> Corpus:
        return self.weighed(super().corpus(operator, parts, repartition), parts)

    def weighed(self, corpus: Corpus, parts: list[StoredPart]) -> Corpus:
        weights = [np.empty(0)]
        counts = Counter[int]()
        for part in parts:
            drawn = self.draws[part.source].records["weight"]
            for block in _log(self.plan, part.summary.part) if part.summary.part else ():
                weights.append(drawn[counts[part.source] + block.records])
                counts[part.source] += block.read
        return corpus.map(partial(_with_weights, np.concatenate(weights)))


def _with_weights(weights: Array, table: pa.Table) -> pa.Table:
    return with_columns(table, **{STANDS_FOR: weights[column(table, "ordinal")]})


def _log(plan: Plan, part: str) -> list[_BlockLog]:
    """By the name of a part, or only its stem."""
    stem = "-".join(part.removesuffix(".part").split("-")[:2])
    return pickle.loads((plan.store / f"{stem}.log").read())


def _clocks() -> Array:
    return np.array([time.process_time(), time.monotonic()])


@dataclass(frozen=True)
class MeasuredSample(SourceSample):
    """A source's draw after the pipeline, up to where the job's splits are drawn."""

    draw: Draw
    records: Array
    """The draw's records, as far as they were read."""
    probes: Ints
    """The probe of each record."""
    masses: Array
    """The share of the input that each probe stands for."""
    events: dict[tuple[str, ...], Ints]
    rate: Array
    """The stages' seconds for each byte of cost: on the CPU, and by the clock."""
    start_up: float
    """The seconds that the steps took to load what they need."""


def final_columns(plan: Plan) -> dict[str, Any]:
    """The columns that the final operators need in the document table, with their defaults."""
    columns = dict(DETAILS)
    for operator in plan.final_operators:
        columns |= operator.columns
    return columns


def run_stages(
    plan: Plan,
    draws: list[Draw],
    columns: dict[str, Any],
    context: Context,
    engines: Engines,
    report: Reporter,
) -> tuple[Corpus, Parts]:
    """Run the stages of a plan whose sources are those of `draws`, and weigh each document."""
    plan = unjoined(plan)
    tuning = plan.job.tuning
    executor = engines.start(0)
    repartition = Repartitioner(executor, plan.scratch, tuning.fan_out, tuning.group_bytes, report)
    reuse = Reuse(plan.store, plan.sources)
    runner = _SampleRunner(plan, context, repartition, reuse, Stopwatch(), _LoggingWorker, draws)
    parts = runner()

    corpus = replace(Corpus.load(plan.job, parts.parts, repartition, columns), counts=parts.counts)
    return runner.weighed(corpus, parts.parts), parts


def measure(
    plan: Plan, draws: list[Draw], context: Context, engines: Engines, report: Reporter
) -> tuple[list[MeasuredSample], Parts]:
    """Run the stages and the operators that can on a draw of each source, reusing earlier parts."""
    job = plan.job
    # A bad record may lie past a quota, where it is no error. Too many get a warning instead.
    pairs = zip(draws, job.sources, strict=True)
    overshoots = any(draw.is_spread and source.take == "first" for draw, source in pairs)
    on_error = OnErrorConfig(kind="skip" if overshoots else job.on_error.kind, max_share=1)
    job = job.model_copy(update={"on_error": on_error})
    plan = replace(plan, job=job, sources=[draw.source for draw in draws])
    columns = {"lost": 0} | final_columns(plan)
    corpus, parts = run_stages(plan, draws, columns, context, engines, report)
    corpus = corpus.map(_with_taken)
    for operator in plan.final_operators:
        if operator.decides_on_sample:
            corpus = operator.decide(corpus)
    tables = [read() for read in corpus.tables]
    if not tables:  # No document is left.
        names = [*columns, *corpus.labels, "ordinal", "route", "length"]
        tables = [_with_taken(table_of(dict.fromkeys(names, np.empty(0, np.int64))))]
    table = sorted_by(pa.concat_tables(tables, promote_options="permissive"), "ordinal")
    samples = []
    for number, draw in enumerate(draws):
        of_source = rows_of(table, column(table, "source") == number)
        logs = list(_logs(plan, parts, number))
        samples.append(_sample(draw, logs, of_source, corpus, job, number))
    return samples, parts


def _with_taken(table: pa.Table) -> pa.Table:
    """Adds the measures that `take: first` counts, which it does before a packer cuts anything short."""
    return with_columns(table, tokens=table["length"], documents=np.ones(len(table), np.int64))


def _sample(
    draw: Draw, logs: list[list[_BlockLog]], table: pa.Table, corpus: Corpus, job: Job, source: int
) -> MeasuredSample:
    events: Events = defaultdict(list, {("repaired",): []})
    of_blocks = [np.empty(0, np.int64)]
    count = 0
    for block in logs[-1]:
        for path, rows in block.events.items():
            events[path] += [count + row for row in rows]
        of_blocks.append(count + block.records)
        count += block.read
    owners = np.concatenate(of_blocks)
    survives = is_kept(table)
    is_gone = ~np.isin(owners, owners[survives])
    last_reasons = dict(zip(owners[is_gone], column(table, "reason")[is_gone], strict=True))
    for record, reason in last_reasons.items():
        events["dropped", corpus.reasons[reason]].append(record)

    catalog = corpus.catalog
    config = job.sources[source]
    kept = rows_of(table, survives)
    sizes = {name: column(kept, name).astype(float) for name in (*MEASURES, "lost")}
    sizes["tokens"] = column(kept, "length").astype(float)
    streams = catalog.routes[column(kept, "route")].T[: len(splits_of(job, config))].copy()
    splits = np.array(catalog.splits)
    records = draw.records[:count]
    probes = np.unique(records["probe"], return_inverse=True)[1]
    rate, start_up = _pace(logs, records["cost"])
    return MeasuredSample(
        table=kept,
        sizes=sizes,
        owners=owners[survives],
        streams=streams,
        in_split={split: (splits == split)[streams] for split in set(catalog.splits)},
        taken=np.bincount(owners, column(table, config.quota_measure), count),
        labels=corpus.labels,
        is_spread=draw.is_spread,
        draw=draw,
        records=records,
        probes=probes,
        masses=np.bincount(probes, records["mass"]),
        events={path: np.array(rows, np.int64) for path, rows in events.items()},
        rate=rate,
        start_up=start_up,
    )


def _logs(plan: Plan, parts: Parts, source: int) -> Iterator[list[_BlockLog]]:
    """For each stage of a source, the logs of its blocks in the input's order."""
    units = sum(part.source == source and bool(part.summary.part) for part in parts.parts)
    for stage in range(len(plan.sources[source].stages)):
        stems = (plan.part_stem(source, stage, unit) for unit in range(units))
        yield [block for stem in stems for block in _log(plan, stem)]


def _pace(logs: list[list[_BlockLog]], costs: Array) -> tuple[Array, float]:
    """The rate of the median block. What the slowest took beyond that went on loading."""
    if not len(costs):
        return np.zeros(2), 0
    sizes = np.add.reduceat(costs, np.cumsum([0, *(block.read for block in logs[0][:-1])]))
    seconds = np.sum([[block.seconds for block in log] for log in logs], axis=0)
    rate = np.median(seconds / sizes[:, None], axis=0)
    return rate, max(seconds[:, 0] - rate[0] * sizes)


_SMALLEST = 3e6
_LARGEST = 48e6
_SECONDS = 3
"""By default a source's sample is what should take so many seconds, within the two sizes above."""
_MOST_SECONDS = 30
_TRIAL = 2**16
"""The clock has a say only if a trial of this size shows that steps would take `_MOST_SECONDS`."""
_MARGIN = 1.5
"""How far past the expected end of a `take: first` quota the probes go."""


@dataclass
class PlanSampler:
    """Samples the sources of a plan whose store is a temporary folder."""

    plan: Plan
    context: Context
    engines: Engines
    rng: np.random.Generator

    def draws(self, size: float | None) -> list[Draw]:
        """A sample of each source, of `size` bytes or of the default size."""
        sources = self.plan.sources
        work = []
        budgets = [size] * len(sources) if size else self._default_budgets()
        for source, budget in zip(sources, budgets, strict=True):
            work.append((source, min(budget, sum(unit.work for unit in source.inputs.units))))
        # Only Ray gives out GPUs, so steps that need one stay in this process.
        if not any(stage.gpus for source in sources for stage in source.stages):
            enough = self.engines.choice.break_even
            self.engines.start(shareable_seconds([w for w in work if w[1]], self.context, enough))
        return [self._draw(number, budget) for number, budget in enumerate(budgets)]

    def _default_budgets(self) -> list[float]:
        guesses = np.array([guessed_pace(source, self.context) for source in self.plan.sources])
        budgets = (_SECONDS / guesses).clip(_SMALLEST, _LARGEST)
        if any(any(source.functions) for source in self.plan.sources):
            trials = [self._draw(number, _TRIAL) for number in range(len(budgets))]
            samples, _ = measure(
                self.plan, trials, self.context, self.engines, Reporter(quiet=True)
            )
            for number, sample in enumerate(samples):
                while budgets[number] * sample.rate[1] > _MOST_SECONDS and budgets[number] > _TRIAL:
                    budgets[number] = max(budgets[number] / 2, _TRIAL)
        return budgets.tolist()

    def _draw(self, number: int, budget: float) -> Draw:
        source = self.plan.sources[number]
        drawer = Drawer(source, budget, self.plan.store / "samples", self.rng)
        work = [unit.work for unit in source.inputs.units]
        needed = Waves(source.config, work).work
        stored = sum(f.size for f in source.inputs.files)
        asked = sum(q.count for q in source.config.quota.values() if source.config.take == "first")
        if min(needed, stored) <= 2 * budget:
            draw = drawer.first_records()
            if not draw.cut or (asked and self._alone(number, draw).taken.sum() >= asked):
                return replace(draw, cut=set())
        if not asked:
            return drawer.spread(1)

        # The probes should cover the part that the quota reaches, and little more.
        reach = min(2 * _MARGIN * needed / sum(work), 1)
        has_grown = False
        while True:
            draw = drawer.spread(reach)
            sample = self._alone(number, draw)
            taken = np.cumsum([0, *(sample.records["weight"] * sample.taken)])
            used = np.interp(asked, taken, np.cumsum([0, *sample.records["mass"]]))
            if taken[-1] < asked * 1.1 and reach < 1:
                reach = min(reach * _MARGIN * asked / max(taken[-1], 1), 1)
                has_grown = True
            elif used < 0.2 * reach and not has_grown:
                reach = used * _MARGIN
            else:
                return draw

    def _alone(self, number: int, draw: Draw) -> MeasuredSample:
        """Measure a source with `take: first`, which shares no corpus step with the others."""
        job = self.plan.job.model_copy(update={"sources": [self.plan.job.sources[number]]})
        plan = replace(self.plan, job=job, rounds=[Round([0], None)], final_operators=[])
        [sample], _ = measure(plan, [draw], self.context, self.engines, Reporter(quiet=True))
        return sample
