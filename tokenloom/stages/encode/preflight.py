"""The last checks before the work, which a run that has nothing to do never pays for."""

import importlib.metadata
import math
import os
import shutil
from collections import defaultdict
from functools import partial

from tokenloom.errors import JobError, TokenloomError
from tokenloom.executors.base import Executor
from tokenloom.progress import Reporter
from tokenloom.readers.file import InputFile
from tokenloom.stages.encode import pace
from tokenloom.stages.encode.waves import Waves
from tokenloom.stages.plan import Plan
from tokenloom.storage.location import Location
from tokenloom.terminal import plural, size
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

_TEXT_PER_TOKEN = 3


def use_fast_path(plan: Plan, report: Reporter) -> bool:
    backend = plan.job.tokenizer.backend
    if plan.tokenizer.kind == "bytes" or backend == "reference":
        return False
    from tokenloom.tokenizers.fast import UnsupportedError

    try:
        DocumentTokenizer(plan.tokenizer, fast=True).probe()
    except UnsupportedError as error:
        problem = f"The fast path cannot run {plan.tokenizer.name} ({error})"
        if backend == "fast":
            raise JobError(f"{problem}. Leave out tokenizer.backend.") from None
        report.say(f"{problem}: using its own library, which is slower.")
        return False
    return True


def survey(plan: Plan, fast: bool, enough: float, report: Reporter) -> float:
    """Say what lies ahead, and return its `pace.shareable_seconds`, or infinity if it needs GPUs."""
    existing = plan.parts.files()
    # Of a source that stops at a quota, only a share will be read.
    totals = [sum(unit.work for unit in inputs.units) for inputs in plan.inputs]
    shares = [Waves(plan, n).work / max(total, 1) for n, total in enumerate(totals)]
    work = [(unit, unit.unit.work * shares[unit.source]) for unit in plan.units]
    missing = [(unit, own) for unit, own in work if unit.part not in existing]
    files = [file for inputs in plan.inputs for file in inputs.files]
    amount = f"{plural(len(files), 'file')}, {size(sum(file.size for file in files))}, "
    done = f", {found:,} already tokenized" if (found := len(work) - len(missing)) else ""
    report.say(f"plan: {amount * bool(files)}{plural(len(plan.units), 'unit')}{done}")
    _check_disk(plan, sum(own for _, own in work), sum(own for _, own in missing), report)
    sizes: dict[int, float] = defaultdict(float)
    for unit, own in missing:
        sizes[unit.source] += own
    if any(plan.treatments[source].gpus for source in sizes):
        return math.inf
    # One unit cannot be shared out.
    return pace.shareable_seconds(plan, sizes, fast, enough) if len(missing) > 1 else 0


def _check_disk(plan: Plan, text: float, missing: float, report: Reporter) -> None:
    if not plan.output.is_local:
        return
    spec = plan.tokenizer
    ratio = 1 if spec.kind == "bytes" else spec.dtype.itemsize / _TEXT_PER_TOKEN
    tokens = plan.job.budget.count * spec.dtype.itemsize if plan.job.budget else ratio * text
    regrouped = tokens > plan.job.tuning.gather_bytes
    need = tokens * (1 + max(regrouped, len(plan.exports)))
    if plan.parts.url.startswith(plan.output.url + os.sep):
        need += ratio * missing
    if need > (free := shutil.disk_usage(plan.output.url).free):
        report.warn(
            f"this may need about {size(need)} in {plan.output}, which has {size(free)} free. "
            "If the disk fills, free some space and run again: finished parts are reused."
        )


def check_nodes(plan: Plan, engine: Executor) -> None:
    """Make sure that every machine sees what this one sees."""
    marks = [plan.scratch / "visible"]
    if plan.job.parts:
        marks.append(plan.parts / "tokenloom-parts")
    for mark in marks:
        mark.write(b"Written by tokenloom.\n")
    inputs = [file for own in plan.inputs for file in (*own.files[:1], *own.files[-1:])]
    folders = dict(zip([plan.output, plan.parts], marks, strict=False))
    engine.on_every_node(partial(_look, importlib.metadata.version("tokenloom"), inputs, folders))


def _look(version: str, inputs: list[InputFile], folders: dict[Location, Location]) -> None:
    """The messages complete "The node ..."."""
    remedy = "Use a URL, or a path that is mounted on every node."
    if (own := importlib.metadata.version("tokenloom")) != version:
        raise TokenloomError(f"has tokenloom {own}, not {version}. Install the same on every node.")
    for file in inputs:
        try:
            same = file.is_unchanged()
        except TokenloomError as error:
            raise TokenloomError(f"cannot see the input: {error} {remedy}") from None
        if not same:
            raise TokenloomError(f"sees a different file at {file.location}. {remedy}")
    for folder, mark in folders.items():
        if not mark.exists():
            raise TokenloomError(f"cannot see what is written to {folder}. {remedy}")
