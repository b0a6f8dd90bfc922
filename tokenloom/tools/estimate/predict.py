"""Estimates a job: plan, sample, extrapolate. Only a temporary folder is written to, and the
job's cache with the few replies that `generate` asks for."""

import math
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from tokenloom.api import Dataset
from tokenloom.config.load import JobLike, load_job
from tokenloom.corpus.catalog import make_catalog
from tokenloom.corpus.forecast import Replicate
from tokenloom.corpus.score_spreads import spreads
from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.scores import Spread, read_scores
from tokenloom.dataset.work import Work
from tokenloom.executors.base import InlineExecutor
from tokenloom.executors.choose import EngineChoice, Engines, cores
from tokenloom.models.endpoint import Usage
from tokenloom.output.ownership import OutputFolder
from tokenloom.plan.plan import Plan
from tokenloom.plan.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.readers.formats.base import RECORD_COST
from tokenloom.runner import preflight
from tokenloom.runner.build import (
    build,
    gather_findings,
    index_benchmarks,
    job_identity,
    shard_writer,
)
from tokenloom.runner.stages import Parts
from tokenloom.steps.asking import GUESSED, AskingStep
from tokenloom.steps.contamination.write_up import MatchTally
from tokenloom.steps.step import Context
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.store.guesses import Guesses
from tokenloom.tools.estimate import remarks
from tokenloom.tools.estimate.calls import describe_calls, extrapolated_calls
from tokenloom.tools.estimate.extrapolate import (
    CONFIDENCE,
    TIME_ERROR,
    Costs,
    Workload,
    extrapolate,
    source_counts,
    values_and_errors,
    withhold_errors,
)
from tokenloom.tools.estimate.sample import MeasuredSample, PlanSampler, measure
from tokenloom.tools.estimate.temporary import in_temporary_store
from tokenloom.usercode.modules import user_imports

_MOST_BUILT = 2**26
"""Tokens. A larger budget may repeat a small input until it fills the temporary folder."""
_REPLICATES = 200
_FEWEST_REPLICATES = 12
_MOST_RECORDS = 1e6
"""There are fewer replicates if they would go through more records than this in all."""
_RECORDS_PER_CATEGORY = 10
"""What the counts of a category, such as a cell of a mix, cost a replicate."""


class WithoutRay(EngineChoice):
    """This process or this machine's cores. Steps that ask for a GPU run in this process."""

    @property
    def cluster(self) -> None:
        return None

    def engine_for(self, seconds: float) -> str:
        return "local" if self.break_even < seconds < math.inf else "inline"


@dataclass(frozen=True)
class _Prediction:
    info: dict[str, Any]
    """As `Dataset.info` gives it. Its `streams` and `sources` are not used."""
    counts: list[dict[str, Any]]
    """`streams`, `sources` and `bytes`: as estimated, and then in each replicate."""
    work: Workload
    problems: list[str]
    """What would stop the run."""
    scores: dict[str, Spread]
    calls: Usage = field(default_factory=Usage)
    """What a run would pay for."""


def predict(
    job: JobLike,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    sample: float | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> dict[str, Any]:
    """What `tokenloom estimate --json` prints. `sample` is bytes of text, for each source."""
    report = Reporter(quiet)
    config = load_job(job, overrides)
    rng = np.random.default_rng(seed)
    with (
        tempfile.TemporaryDirectory(prefix="tokenloom-") as folder,
        user_imports(),
        Engines(WithoutRay(), report) as engines,
        ExitStack() as stack,
    ):
        started = time.process_time()
        output = Location.of(folder) / "output"
        # Planned for the job's real output, since a run does not take that for input.
        with_output = config.model_copy(update={"output": config.output or output.url})
        real = make_plan(with_output, None, report)
        store = output / "store"
        guesses = Guesses(Reporter())
        asks = any(isinstance(step, AskingStep) for step in real.steps)
        plan = stack.enter_context(in_temporary_store(real, config, store))
        plan = replace(plan, output=output, guesses=guesses)
        context = preflight.make_context(plan.tokenizer, config.tokenizer, config.seed, report)
        sampled = replace(plan, store=Location.of(folder) / "sample")
        benchmarks = _benchmark_sizes(sampled, context)
        start_up = time.process_time() - started
        draws = PlanSampler(sampled, context, engines, rng).draws(sample)
        is_vast = (config.train_budget or 0) > _MOST_BUILT
        if is_vast or any(draw.is_spread for draw in draws):
            samples, parts = measure(sampled, draws, context, engines, report)
            prediction = _extrapolated(sampled, context, samples, parts, rng)
        else:
            samples = []
            guesses.guessed = Usage()  # A trial has counted some.
            prediction = replace(_built(plan, engines), calls=guesses.guessed)

    for counts in prediction.counts:
        for source in counts["sources"].values():
            shares = {why: np.float64(n / source["read"]) for why, n in source["dropped"].items()}
            source["dropped_shares"] = shares
    values, errors = values_and_errors(prediction.counts, samples)
    workers = workers or cores()
    phases = prediction.work.seconds(workers)
    phases["start"] += start_up
    phases["total"] += start_up
    errors["seconds"] = {name: round(float(n) * TIME_ERROR, 2) for name, n in phases.items()}
    if samples and not real.tokenizer:  # A sample does not show how well the output compresses.
        errors["bytes"] = dict.fromkeys(errors["bytes"])
    if from_starts := [each.draw.source.config.name for each in samples if each.draw.cut]:
        withhold_errors(errors, from_starts)
    result = {
        **prediction.info,
        **values,
        "benchmarks": benchmarks if samples else prediction.info["benchmarks"],
        "scores": prediction.scores,
        "exact": not samples,
        "seconds": {name: round(float(seconds), 2) for name, seconds in phases.items()},
        "workers": workers,
        "confidence": CONFIDENCE,
        "errors": errors,
        "sample": {each.draw.source.config.name: _described(each) for each in samples},
    }
    if prediction.calls.calls:
        result |= {"exact": False, "digest": None}
    result["warnings"] = [*prediction.problems, *remarks.warnings(real, samples, result)]
    result["unknown"] = list(remarks.unknowns(real, samples))
    if asks:
        describe_calls(result, real, prediction.calls, guesses)
    return result


def _benchmark_sizes(plan: Plan, context: Context) -> dict[str, Any]:
    """Give `context` their index, and return as much of their `info` as needs no input."""
    index_benchmarks(plan, context, plan.store)
    if not context.finder:
        return {}
    counts = MatchTally(context.finder).counts()
    roots = context.finder.roots
    return {
        roots.hide(name): {**each, "found": None, "records": None} for name, each in counts.items()
    }


def _built(plan: Plan, engines: Engines) -> _Prediction:
    """Run a job that is smaller than its sample."""
    output = OutputFolder(plan.places, job_identity(plan), overwrite=True)
    built = build(plan, engines, output, Reporter(quiet=True))
    manifest = built.manifest
    info = Dataset(plan.output, manifest).info()
    counts: dict[str, Any] = {
        key: info[key] for key in ("streams", "sources", "mix") if key in info
    }
    counts["bytes"] = {
        "output": sum(file["size"] for file in manifest["files"].values()),
        "scratch": sum(plan.store.files().values()),
    }
    shards = sum(stream["shards"] for stream in info["streams"].values())
    clock = built.run["seconds"]
    units = built.run["parts"]["made"]
    encode = clock["encode"] * min(built.run["workers"], units)
    work = Workload(0, encode, units, clock["order"], clock["write"], shards)
    kept_back = Work(output.work.staged, built.work) if built.work else None
    scores = read_scores(output.staged, manifest, kept_back)
    return _Prediction(info, [counts, counts], work, [], scores)


def _extrapolated(
    plan: Plan,
    context: Context,
    samples: list[MeasuredSample],
    parts: Parts,
    rng: np.random.Generator,
) -> _Prediction:
    job = plan.job
    catalog = make_catalog(job, parts.parts)
    described = plan.sink.describe(shard_writer(plan, parts, plan.output))
    empty: dict[str, Any] = {key: {} for key in ("job", "streams", "sources", "benchmarks")}
    empty["digest"] = None
    info = Dataset(plan.output, cast(Manifest, empty | described)).info()
    costs = Costs(plan, catalog, described["arrays"])
    trees: list[dict[str, Any]] = []
    categories = sum(map(len, samples[0].labels.values()))
    records = sum(len(sample.records) for sample in samples) + categories * _RECORDS_PER_CATEGORY
    affordable = _MOST_RECORDS / max(records, 1)
    count = int(np.clip(affordable, _FEWEST_REPLICATES, _REPLICATES))
    replicates = [Replicate(None)] + [Replicate(rng)] * count
    for sources, streams, entries, problems in extrapolate(plan, samples, catalog, replicates):
        sizes, work = costs(samples, sources, streams)
        if not trees:
            weights = {number: source.weights for number, source in enumerate(sources)}
            folder = SummedFolder(plan.store)
            quiet = Reporter(quiet=True)
            found = gather_findings(plan, parts, InlineExecutor(), quiet, folder, folder, weights)
            scores = spreads(found, context)
            calls = extrapolated_calls(found.tables.get(GUESSED.name, []))
            prediction = _Prediction(info, trees, work, problems, scores, calls)
        for stream in streams.values():
            del stream["bytes"]
        counts = zip(parts.counts.items(), map(source_counts, samples, sources), strict=True)
        scaled = {name: measured | expected for (name, measured), expected in counts}
        trees.append({"streams": streams, "sources": scaled, "bytes": sizes, **entries})
    if job.pack.end_to_end:  # Where the last row ends is anyone's guess.
        for name, stream in trees[0]["streams"].items():
            stream["padding"] = np.mean([tree["streams"][name]["padding"] for tree in trees])
    return prediction


def _described(sample: MeasuredSample) -> dict[str, Any]:
    draw = sample.draw
    return {
        "records": len(sample.records),
        "bytes": int((sample.records["cost"] - RECORD_COST).sum()),
        "probes": len(sample.masses) * draw.is_spread,
        "coverage": "starts" if draw.cut else "spread" if draw.is_spread else "whole",
    }
