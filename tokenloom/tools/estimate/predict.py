"""Estimates a job: plan, sample, extrapolate. Only a temporary folder is written to."""

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenloom.config.load import JobLike, load_job
from tokenloom.dataset.manifest import DOCUMENTS_VERSION, TOKENS_VERSION
from tokenloom.pipeline import pace, preflight
from tokenloom.pipeline.contamination import write_contamination
from tokenloom.pipeline.plan import WORK_FOLDER, Plan
from tokenloom.pipeline.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.steps.step import Context
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.tools.estimate import remarks
from tokenloom.tools.estimate.bars import CONFIDENCE, errors_of, values_of
from tokenloom.tools.estimate.costs import TIME_ERROR
from tokenloom.tools.estimate.extrapolate import extrapolate
from tokenloom.tools.estimate.rehearse import rehearse
from tokenloom.tools.estimate.sample import Sample, Sampler
from tokenloom.usercode.modules import user_imports

if TYPE_CHECKING:
    from tokenloom.steps.contamination.index import Finder

_LARGEST, _SECONDS = 48e6, 3
"""By default a source's sample is so many bytes, or what should take so long to encode."""
_MOST_SECONDS = 30
"""Only steps that would take longer let the clock decide, so the same job gives the same sample."""
_MOST_REHEARSED = 2**26
"""Tokens. A larger budget may repeat a small input until it fills the temporary folder."""


def predict(
    job: JobLike,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    sample: float | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> dict[str, Any]:
    """What `tokenloom estimate --json` prints. `sample` is bytes of text, for each source."""
    report, keys, rng = Reporter(quiet), load_job(job, overrides), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder, user_imports():
        started, output = time.process_time(), Location.of(folder) / "output"
        # Planned for its own output, since a run does not take that for input.
        real = make_plan(
            keys.model_copy(update={"output": keys.output or output.url}), None, report
        )
        parts = output / WORK_FOLDER
        plan = replace(real, output=output, store=parts, scratch=parts / "scratch")
        fast = preflight.use_fast_path(plan, report)
        finder, benchmarks = _benchmarks(plan)
        start_up = time.process_time() - started
        samples = _samples(plan, fast, finder, sample, rng, report)
        if samples:
            prediction = extrapolate(plan, samples, rng)
        else:
            prediction, benchmarks = rehearse(plan)

    workers = workers or _cores()
    work = replace(prediction.work, start_up=prediction.work.start_up + start_up)
    seconds = {stage: round(float(own), 2) for stage, own in work.seconds(workers).items()}
    probes = min((len(own.masses) for own in samples if not own.is_whole), default=0)
    errors = errors_of(prediction.counts, probes)
    errors["seconds"] = {stage: round(own * TIME_ERROR, 2) for stage, own in seconds.items()}
    values = values_of(prediction.counts)
    result = {
        "digest": prediction.digest,
        "streams": values["streams"],
        "sources": values["sources"],
        "benchmarks": benchmarks,
        "tokenizer": plan.tokenizer
        and {k: v for k, v in plan.tokenizer.describe().items() if k != "files"},
        "seq_len": keys.pack.seq_len,
        "arrays": prediction.arrays,
        "limit": None,
        "format_version": TOKENS_VERSION if plan.tokenizer else DOCUMENTS_VERSION,
        "exact": not samples,
        "bytes": values["bytes"],
        "seconds": seconds,
        "workers": workers,
        "confidence": CONFIDENCE,
        "errors": errors,
        "sample": {s.name: _described(own) for s, own in zip(keys.sources, samples, strict=False)},
    }
    result["warnings"] = [*prediction.problems, *remarks.warnings(real, samples, result)]
    result["unknown"] = list(remarks.unknowns(real, samples))
    return result


def _benchmarks(plan: Plan) -> tuple["Finder | None", dict[str, Any]]:
    """Also what `info` says of them, but for what only the whole input can show."""
    if not plan.benchmarks:
        return None, {}
    from tokenloom.steps.contamination.index import build_index

    finder, items = build_index(plan.benchmarks, plan.store / "benchmarks.sample")
    counts = write_contamination([], [], items, SummedFolder(plan.store))
    return finder, {name: {**own, "found": None, "records": None} for name, own in counts.items()}


def _samples(
    plan: Plan,
    fast: bool,
    finder: "Finder | None",
    size: float | None,
    rng: np.random.Generator,
    report: Reporter,
) -> list[Sample]:
    """None if the job is small enough to run."""
    context = Context(plan.tokenizer, fast, plan.job.seed, finder)
    samplers = []
    for number in range(len(plan.sources)):
        usual = min(_LARGEST, _SECONDS / pace.guess(plan.sources[number], context))
        samplers.append(Sampler(plan, number, size or usual, context, rng))
        if not size:
            samplers[-1].shrink_to(_MOST_SECONDS)
    with report.progress("sample", int(sum(own.budget for own in samplers))) as advance:
        for sampler in samplers:
            sampler.advance = advance
        asked = plan.job.budget.count if plan.job.budget else 0
        if asked <= _MOST_REHEARSED and all(sampler.is_small for sampler in samplers):
            return []
        return [sampler.sample() for sampler in samplers]


def _described(sample: Sample) -> dict[str, Any]:
    return {
        "records": len(sample.measured.weights),
        "bytes": sample.measured.text_bytes,
        "probes": len(sample.masses),
        "coverage": "whole" if sample.is_whole else "starts" if sample.cut else "spread",
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
