"""Runs a job on a draw of its input, and tells what each document weighs in train.

The splits are drawn and kept apart as in a run. Quotas, repeats and the mix would leave little of a
draw, so they only change the weights, as they do in an estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, column, rows_of, sorted_by, to_strings, with_columns
from tokenloom.config.amounts import MEASURES
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.catalog import Catalog
from tokenloom.corpus.forecast import STANDS_FOR, Forecast, Replicate, SourceForecast, SourceSample
from tokenloom.corpus.select.mix import Mixer
from tokenloom.corpus.select.repeat import Repeat
from tokenloom.corpus.select.splits import Quotas
from tokenloom.corpus.tables import CONTENT, Corpus, is_kept
from tokenloom.dataset.manifest import FINAL_TEXT
from tokenloom.errors import JobError
from tokenloom.exchange.repartition import lazily
from tokenloom.executors.choose import Engines
from tokenloom.hashing import fractions, key_of, mix
from tokenloom.plan.plan import Plan, SourcePlan
from tokenloom.progress import Reporter
from tokenloom.readers.formats.base import RECORD_COST
from tokenloom.runner import preflight
from tokenloom.runner.build import index_benchmarks
from tokenloom.runner.pace import guessed_pace
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Context, Step
from tokenloom.store.kept import Keep, keep_column
from tokenloom.tokenizers.marked import in_order, texts_and_tokens
from tokenloom.tools.estimate.draw import Draw, Drawer
from tokenloom.tools.estimate.sample import final_columns, run_stages

_WEIGHING = (Quotas, Repeat, Mixer)
_PILOT_SHARE = 1 / 64
"""The size of a first draw of each source, which shows how much of it the sample needs."""
_MOST_OVERDRAW = 8
"""How many times its share is drawn of a source whose steps drop most of it."""
_SLACK = 1.25
"""A source that is at most this many times its draw is read whole."""
_LARGE_SHARE = 2**-11
"""Thinning spares a document that is this share of its source."""
_THREADS = 4
"""Each may hold a row group."""


@dataclass(frozen=True)
class Pool:
    """The documents that a sample is taken from, in the input's order. Their text is in the parts."""

    catalog: Catalog
    table: pa.Table
    """Their document table."""
    weights: Array
    """How many documents of train each one stands for."""

    @property
    def is_held_out(self) -> Array:
        return ~self.catalog.is_train[column(self.table, "stream")]

    def bytes_by_source(self, factors: Array) -> Array:
        sizes = column(self.table, "bytes") * factors
        return np.bincount(column(self.table, "source"), sizes, len(self.catalog.sources))


def gather(plan: Plan, size: float, engines: Engines, report: Reporter) -> Pool:
    """A pool with about `size` bytes of train. The plan's store must be a temporary folder."""
    job = plan.job
    plan = replace(plan, sources=[source.with_steps(_keeping_text) for source in plan.sources])
    context = preflight.make_context(plan.tokenizer, job.tokenizer, job.seed, report)
    index_benchmarks(plan, context, plan.store)
    work = np.array([_work(source) for source in plan.sources])
    budgets = np.full(len(work), float(size))
    drawn = np.minimum(work, size)
    engines.start(sum(drawn * [guessed_pace(each, context) for each in plan.sources]))
    if work.sum() > _SLACK * size:
        small = size * _PILOT_SHARE
        pilot, _ = _run(plan, [small] * len(work), context, engines, Reporter(quiet=True))
        budgets = _budgets(pilot, np.minimum(work, small), size).clip(small)
    pool, problems = _run(plan, budgets.tolist(), context, engines, report)
    if problems and work.sum() <= _SLACK * size:
        raise JobError("\n".join(problems))
    for problem in problems:
        report.warn(f"in the sample: {problem}")
    return pool


class _KeepPlainText(Keep):
    """Keeps each text in order, with a line break in place of the tokens that steps placed."""

    def __call__(self, documents: Documents) -> Documents:
        documents = super().__call__(documents)
        text = documents.text
        if documents.placed is not None:
            pieces = (texts_and_tokens(in_order(marked))[0] for marked in documents.marked())
            text = to_strings([b"\n".join(filter(None, each)) for each in pieces])
        keep_column(documents, FINAL_TEXT, text)
        return documents


def _keeping_text(step: Step) -> Step:
    return _KeepPlainText(**vars(step)) if isinstance(step, Keep) else step


def _work(source: SourcePlan) -> float:
    return sum(unit.work for unit in source.inputs.units)


def _budgets(pilot: Pool, drawn: Array, size: float) -> Array:
    """How much to draw of each source, so that what is left of it fills its share of `size`."""
    in_train = pilot.bytes_by_source(pilot.weights)
    shares = in_train / in_train.sum() if in_train.any() else np.full(len(drawn), 1 / len(drawn))
    left = pilot.bytes_by_source(pilot.weights > 0)
    return size * shares * (drawn / left.clip(1)).clip(1, _MOST_OVERDRAW)


def _needs_all(source: SourceConfig, plan: Plan) -> bool:
    """Whether a draw of this source could let into train what a run keeps out of it.

    Train loses its copies of references and of held-out sources. `take: first` assigns splits by
    position, and the records that share a prompt draw one split together.
    """
    has_groups = bool(plan.job.splits) and not source.is_plain_text
    return not source.trains or source.take == "first" or has_groups


def _draw(plan: Plan, source: SourcePlan, budget: float) -> Draw:
    if _work(source) <= _SLACK * budget or _needs_all(source.config, plan):
        return Draw.whole(source)
    rng = np.random.default_rng(key_of(f"{plan.job.seed} {source.config.name}"))
    return Drawer(source, budget, plan.store / "samples", rng, _THREADS).spread(1)


def _run(
    plan: Plan, budgets: Sequence[float], context: Context, engines: Engines, report: Reporter
) -> tuple[Pool, list[str]]:
    """The pool that is left of a draw of each source, and what would stop the job."""
    draws = [_draw(plan, *pair) for pair in zip(plan.sources, budgets, strict=True)]
    job = plan.job
    if any(draw.is_spread for draw in draws):  # A probe is too short to judge a file by.
        on_error = job.on_error.model_copy(update={"max_share": 1})
        job = job.model_copy(update={"on_error": on_error})
    plan = replace(plan, job=job, sources=[draw.source for draw in draws])
    corpus, _ = run_stages(plan, draws, final_columns(plan), context, engines, report)
    for operator in plan.final_operators:
        if not isinstance(operator, _WEIGHING):
            corpus = operator.decide(corpus)
    table = _thinned(corpus, np.array(budgets) * _SLACK, job.seed)
    plan.scratch.remove_tree()

    forecasts = [_forecast(corpus, table, number) for number in range(len(draws))]
    forecast = Forecast(forecasts, corpus.catalog)
    for operator in plan.final_operators:
        if isinstance(operator, _WEIGHING):
            operator.expect(forecast)
    weights = np.concatenate([each.times_in("train")[0] for each in forecasts])
    return Pool(corpus.catalog, table, weights), forecast.problems


def _thinned(corpus: Corpus, budgets: Array, seed: int) -> pa.Table:
    """The kept documents in the input's order, but at most about its budget of each source."""
    corpus = corpus.stored()
    count = len(budgets)
    totals = corpus.sum(partial(_costs_by_source, count), np.zeros(count, np.int64)).clip(1)
    thin = partial(_thin, budgets / totals, totals, seed)
    tables = corpus.run("sampling", (lazily(thin, table) for table in corpus.tables))
    if not sum(map(len, tables)):
        raise JobError("The job's steps leave no documents to train a tokenizer on.")
    return sorted_by(pa.concat_tables(tables, promote_options="permissive"), "ordinal")


def _costs(table: pa.Table) -> Ints:
    return (column(table, "bytes") + RECORD_COST) * is_kept(table)


def _costs_by_source(count: int, table: pa.Table) -> Ints:
    return np.bincount(column(table, "source"), _costs(table), count).astype(np.int64)


def _thin(shares: Array, totals: Ints, seed: int, table: pa.Table) -> pa.Table:
    sources = column(table, "source")
    chances = np.maximum(shares[sources], _costs(table) / totals[sources] / _LARGE_SHARE).clip(0, 1)
    draws = fractions(mix(f"pool {seed}", *(column(table, name) for name in CONTENT)))
    table = with_columns(table, **{STANDS_FOR: column(table, STANDS_FOR) / chances})
    return rows_of(table, is_kept(table) & (draws < chances))


def _forecast(corpus: Corpus, table: pa.Table, source: int) -> SourceForecast:
    """The forecast of a source whose documents have their streams already."""
    table = rows_of(table, column(table, "source") == source)
    count = len(table)
    sizes = {"documents": np.ones(count), "tokens": table["length"], "bytes": table["bytes"]}
    streams = column(table, "stream")[np.newaxis]
    splits = np.array(corpus.catalog.splits)
    sample = SourceSample(
        table=table,
        sizes={measure: np.asarray(sizes[measure], float) for measure in MEASURES},
        owners=np.arange(count),
        streams=streams,
        in_split={split: (splits == split)[streams] for split in corpus.catalog.splits},
        taken=np.zeros(count),
        labels=corpus.labels,
        is_spread=True,
    )
    forecast = SourceForecast(sample, column(table, STANDS_FOR), Replicate(None))
    forecast.counts["quotas"] = corpus.counts_of(source).get("quotas", {})
    return forecast
