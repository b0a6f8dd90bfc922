"""The last checks before the work. A run that has nothing to do skips them."""

import importlib.metadata
import math
import shutil
from collections.abc import Iterable
from functools import partial

from tokenloom.config.sections import TokenizerConfig
from tokenloom.errors import JobError, TokenloomError
from tokenloom.executors.base import Executor
from tokenloom.plan.plan import Plan, SourcePlan
from tokenloom.progress import Reporter
from tokenloom.readers.file import InputFile
from tokenloom.runner.pace import shareable_seconds
from tokenloom.runner.waves import Waves
from tokenloom.steps.step import Context
from tokenloom.storage.location import Location
from tokenloom.terminal import plural, size
from tokenloom.tokenizers.base import UnsupportedError
from tokenloom.tokenizers.spec import TokenizerSpec

_TEXT_PER_TOKEN = 3
_TINY = 2**16
"""Bytes of input that the reference tokenizes long before the fast path would have loaded."""


def context_of(plan: Plan, report: Reporter) -> Context:
    """The context of a run's steps. A tiny job does without the fast path, unless it asks for it."""
    keys = plan.job.tokenizer
    text_bytes = sum(unit.work for source in plan.sources for unit in source.inputs.units)
    may_grow = any(step.is_users_map for source in plan.sources for step in source.functions)
    if keys and keys.backend == "auto" and text_bytes < _TINY and not may_grow:
        return Context(plan.tokenizer, fast=False, seed=plan.job.seed)
    return make_context(plan.tokenizer, keys, plan.job.seed, report)


def make_context(
    spec: TokenizerSpec | None, keys: TokenizerConfig | None, seed: int, report: Reporter
) -> Context:
    """The steps' context. It takes the fast path if that can run the tokenizer, and passes a test."""
    if not spec or not keys or spec.kind == "bytes" or keys.backend == "reference":
        return Context(spec, fast=False, seed=seed)
    context = Context(spec, fast=True, seed=seed)
    try:
        context.tokenizer.probe()
    except UnsupportedError as error:
        problem = f"The fast path cannot run {spec.name} ({error})"
        if keys.backend == "fast":
            raise JobError(f"{problem}. Leave out tokenizer.backend.") from None
        report.say(f"{problem}: using its own library, which is slower.")
        return Context(spec, fast=False, seed=seed)
    return context


def survey(
    plan: Plan, context: Context, stored: Iterable[str], enough: float, report: Reporter
) -> float:
    """Say what lies ahead, and return its `shareable_seconds`, or infinity if it needs GPUs.

    `stored` are the names of the files in the store.
    """
    existing = {name.removesuffix(".part") for name in stored}
    everything = 0.0
    missing: list[tuple[SourcePlan, list[float]]] = []
    for number, source in enumerate(plan.sources):
        work = [unit.work for unit in source.inputs.units]
        # Of a source that stops at a quota, only a share will be read.
        wanted = Waves(source.config, work).work
        everything += wanted
        share = wanted / max(sum(work), 1)
        # Whether a stage after a corpus step can reuse its parts is not known yet.
        sizes = [
            size * share
            for unit, size in enumerate(work)
            if len(source.stages) > 1 or plan.part_stem(number, 0, unit) not in existing
        ]
        if sizes:
            missing.append((source, sizes))
    files = [file for source in plan.sources for file in source.inputs.files]
    units = sum(len(source.inputs.units) for source in plan.sources)
    left = sum(len(sizes) for _, sizes in missing)
    said = [plural(len(files), "file"), size(sum(file.size for file in files))] if files else []
    said.append(plural(units, "unit"))
    if left < units:
        said.append(f"{units - left:,} already {'tokenized' if plan.tokenizer else 'done'}")
    report.say(f"plan: {', '.join(said)}")
    work_left = [(source, sum(sizes)) for source, sizes in missing]
    _check_disk(plan, everything, work_left, report)
    if any(stage.gpus for source, _ in missing for stage in source.stages):
        return math.inf
    if left < 2:  # One unit cannot be shared out.
        return 0
    return shareable_seconds(work_left, context, enough)


def _check_disk(
    plan: Plan, text: float, missing: list[tuple[SourcePlan, float]], report: Reporter
) -> None:
    """`text` is the bytes that will be read, and `missing` those of each source that have no parts."""
    if not plan.output.is_local:
        return
    spec = plan.tokenizer
    width = spec.dtype.itemsize if spec else 1
    ratio = width / _TEXT_PER_TOKEN if spec and spec.kind != "bytes" else 1
    result = plan.job.train_budget * width if plan.job.train_budget else ratio * text
    # Each export is a copy of the result. So is repartitioning, whose files are gone by then.
    is_repartitioned = result > plan.job.tuning.gather_bytes
    need = result * (1 + max(int(is_repartitioned), len(plan.exports)))
    if not plan.job.parts and not plan.job.work:
        # Each stage before a corpus step stores the text.
        need += sum(size * (ratio + len(source.stages) - 1) for source, size in missing)
    free = shutil.disk_usage(plan.output.url).free
    if need > free:
        report.warn(
            f"this may need about {size(need)} in {plan.output}, which has {size(free)} free. "
            "If the disk fills, free some space and run again: finished parts are reused."
        )


def check_nodes(plan: Plan, staged: Location, executor: Executor) -> None:
    """Make sure that every machine sees what this one sees. `staged` is in the output."""
    folders = {plan.output: staged / ".visible", plan.work: plan.scratch / "visible"}
    if plan.job.parts:
        folders[plan.store] = plan.store / "tokenloom-parts"
    for probe in folders.values():
        probe.write(b"Written by tokenloom.\n")
    inputs = [file for s in plan.sources for file in (*s.inputs.files[:1], *s.inputs.files[-1:])]
    executor.on_every_node(
        partial(_check_node, importlib.metadata.version("tokenloom"), inputs, folders)
    )


def _check_node(version: str, inputs: list[InputFile], folders: dict[Location, Location]) -> None:
    """Runs on each node. Its errors complete a sentence that begins "The node NAME"."""
    remedy = "Use a URL, or a path that is mounted on every node."
    if (installed := importlib.metadata.version("tokenloom")) != version:
        raise TokenloomError(
            f"has tokenloom {installed}, not {version}. Install the same on every node."
        )
    for file in inputs:
        try:
            same = file.is_unchanged()
        except TokenloomError as error:
            raise TokenloomError(f"cannot see the input: {error} {remedy}") from None
        if not same:
            raise TokenloomError(f"sees a different file at {file.location}. {remedy}")
    for folder, probe in folders.items():
        if not probe.exists():
            raise TokenloomError(f"cannot see what is written to {folder}. {remedy}")
