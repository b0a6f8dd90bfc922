"""Checks the whole job, lists the inputs and cuts them into units. Writes nothing."""

import importlib.metadata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tokenloom.config.describe import describe
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.progress import Reporter
from tokenloom.readers.fields import Fields
from tokenloom.readers.messages import ChatFields
from tokenloom.readers.plan import Inputs, plan_inputs
from tokenloom.sinks.exporters.plan import plan_exports
from tokenloom.stages.plan.model import WORK_FOLDER, Leaks, Plan, PlannedUnit, Treatment
from tokenloom.steps.contamination.benchmarks import Benchmark
from tokenloom.steps.masks.base import Masking
from tokenloom.steps.masks.chats import TOOLS, Chats
from tokenloom.steps.masks.completions import Completions
from tokenloom.steps.plan import PlannedStep, plan_step
from tokenloom.storage.location import Location
from tokenloom.terminal import some
from tokenloom.tokenizers.resolve import resolve
from tokenloom.tokenizers.spec import TokenizerSpec

ENCODING_VERSION = 3
"""Raise this with any change to what a part holds, so that older parts are not reused."""
_LARGE = 2**28
"""Bytes of input. numba takes about as long to load as its kernels save on this much."""


def make_plan(job: Job, limit: int | None, report: Reporter) -> Plan:
    if job.output is None:
        raise JobError("output: the job has none. Pass -o FOLDER, or add the key.")
    if limit is not None and limit < 1:
        raise JobError("limit: must be at least 1.")
    output = Location.of(job.output, job.storage_options)
    parts = Location.of(job.parts, job.storage_options) if job.parts else output / WORK_FOLDER
    for key, place in (("output", output), ("parts", parts)):
        if place.is_uploaded:
            raise JobError(
                f"{key}: {place} is in the submitted job's temporary folder, and would vanish with "
                "it. Give a URL, or an absolute path that every node shares."
            )
    steps = [_steps(source, job) for source in job.sources]
    exports = plan_exports(job.export)
    fields = [_fields(source, own) for source, own in zip(job.sources, steps, strict=True)]
    inputs = [
        _inputs(source, own, job, limit, output, report)
        for source, own in zip(job.sources, fields, strict=True)
    ]
    with _at("decontaminate"):
        benchmarks = [Benchmark.plan(keys, output) for keys in job.decontaminate]
    searched = fingerprint([benchmark.fingerprint for benchmark in benchmarks])
    tokenizer = resolve(job.tokenizer)
    work = sum(unit.work for own in inputs for unit in own.units)
    treatments = [
        Treatment(
            fields[number],
            replace(inputs[number].request, is_large=work >= _LARGE),
            steps[number],
            _masking(source, job, tokenizer),
            Leaks(searched, source.trains) if benchmarks and not source.reference else None,
            (job.dedup.shingle, *job.dedup.banding) if job.dedup.kind == "near" else None,
            keep=tuple(dict.fromkeys(source.keep)),
            keep_text=any(export.format == "documents" for export in job.export),
            is_reference=source.reference,
        )
        for number, source in enumerate(job.sources)
    ]
    if job.pack.seq_len and tokenizer.pad is None:
        raise JobError(
            "tokenizer.pad: rows need padding, and there is no EOS to use. Name a token."
        )

    encoding = _encoding_fingerprint(job, tokenizer)
    units = []
    for number, treatment in enumerate(treatments):
        made_by = fingerprint(encoding, treatment.fingerprint)
        for unit in inputs[number].units:
            name = fingerprint(made_by, [span.identity for span in unit.spans], unit.limit)
            units.append(PlannedUnit(number, unit, f"{name}.part"))
    scratch = output / WORK_FOLDER / "scratch" / uuid.uuid4().hex
    description = describe(job, limit)
    return Plan(
        job,
        description,
        output,
        parts,
        scratch,
        tokenizer,
        treatments,
        inputs,
        units,
        benchmarks,
        exports,
    )


def _steps(source: SourceConfig, job: Job) -> tuple[PlannedStep, ...]:
    steps = []
    for number, keys in enumerate(source.steps):
        with _at(f"sources.{source.name}.steps.{number}"):
            steps.append(plan_step(keys, job.seed))
    return tuple(steps)


def _fields(source: SourceConfig, steps: tuple[PlannedStep, ...]) -> Fields:
    columns = {name for step in steps for name in step.reads} | set(source.keep)
    if source.messages:
        tools = None if isinstance(source.tools, list) else source.tools or TOOLS
        columns |= {source.messages, tools or source.messages}
        return ChatFields(source.messages, tuple(sorted(columns)), tools)
    if source.prompt and source.completion:
        prompt = source.prompt if "{" in source.prompt else f"{{{source.prompt}}}"
        return Fields(
            f"{prompt}{{{source.completion}}}", tuple(sorted({*columns, source.completion}))
        )
    return Fields(source.text, tuple(sorted(columns)))


def _masking(source: SourceConfig, job: Job, tokenizer: TokenizerSpec) -> Masking | None:
    if source.messages:
        with _at(f"sources.{source.name}.template"):
            return Chats.plan(source, job.tokenizer, tokenizer)
    return Completions(source.completion) if source.completion else None


def _inputs(
    source: SourceConfig,
    fields: Fields,
    job: Job,
    limit: int | None,
    output: Location,
    report: Reporter,
) -> Inputs:
    with _at(f"sources.{source.name}.text"):
        request = fields.request(job.tuning.block_bytes, source.format)
    with _at(f"sources.{source.name}.{'path' if source.use is None else 'use'}"):
        inputs = plan_inputs(source, request, job.tuning, limit, output)
    if skipped := inputs.listing.skipped:
        report.say(f"{source.name}: skipping {some(skipped, 5)}")
    return inputs


def _encoding_fingerprint(job: Job, tokenizer: TokenizerSpec) -> str:
    library = {"huggingface": "tokenizers", "tiktoken": "tiktoken"}.get(tokenizer.kind)
    # Whoever asks for the reference distrusts the fast path, and so its parts too.
    distrust = job.tokenizer.backend == "reference"
    version = library and importlib.metadata.version(library)
    return fingerprint(ENCODING_VERSION, tokenizer.fingerprint, version, distrust)


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise JobError(f"{key}: {error}") from error.__cause__
