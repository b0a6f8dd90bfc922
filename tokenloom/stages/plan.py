"""Checks the whole job, lists the inputs and cuts them into units. Writes nothing."""

import importlib.metadata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenloom.errors import JobError
from tokenloom.exporters.plan import PlannedExport, plan_exports
from tokenloom.hashing import fingerprint
from tokenloom.job.amounts import Measure
from tokenloom.job.describe import describe
from tokenloom.job.model import Job
from tokenloom.job.source_keys import SourceKeys
from tokenloom.leaks.benchmarks import Benchmark
from tokenloom.masks.base import Masking
from tokenloom.masks.chats import TOOLS, Chats
from tokenloom.masks.completions import Completions
from tokenloom.progress import Reporter
from tokenloom.sources.base import Request
from tokenloom.sources.fields import Fields
from tokenloom.sources.messages import ChatFields
from tokenloom.sources.plan import Inputs, plan_inputs
from tokenloom.sources.units import Unit
from tokenloom.steps.built_in import kernels_version
from tokenloom.steps.plan import PlannedStep, plan_step
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact
from tokenloom.terminal import some
from tokenloom.tokenizers.resolve import resolve
from tokenloom.tokenizers.spec import TokenizerSpec

ENCODING_VERSION = 2
"""Raise this with any change to what a part holds, so that older parts are not reused."""
WORK_FOLDER = ".parts"
_LARGE = 2**28
"""Bytes of input. numba takes about as long to load as its kernels save on this much."""


@dataclass(frozen=True)
class Leaks:
    """How a source is decontaminated."""

    benchmarks: str
    """Their fingerprint."""
    trains: bool
    """Whether a document is for train unless a step says otherwise."""


@dataclass(frozen=True)
class Recipe:
    """How one source's records become documents: all that an actor needs to know of it."""

    fields: Fields
    request: Request
    steps: tuple[PlannedStep, ...]
    masking: Masking | None
    leaks: Leaks | None
    minhash: tuple[int, int, int] | None
    """The words in a shingle, the bands and the rows."""
    keep: tuple[str, ...]
    keep_text: bool
    """Whether the final text and the steps' scores are stored, for the export `documents`."""
    is_reference: bool
    """Whether its documents are only there to be matched, and so need no tokens."""

    @property
    def gpus(self) -> float:
        return sum(step.gpus for step in self.steps)

    @property
    def fingerprint(self) -> str:
        reading = vars(self.fields), self.request.block_bytes, self.request.format.model_dump()
        storing = repr(self.masking), self.keep, self.keep_text, self.is_reference
        matching = (self.leaks or self.minhash) and (
            repr(self.leaks),
            self.minhash,
            kernels_version(),
        )
        return fingerprint(reading, [step.fingerprint for step in self.steps], storing, matching)


@dataclass(frozen=True, slots=True)
class Stop:
    """How much of a `take: first` quota is left for a unit."""

    measure: Measure
    left: float
    is_exact: bool
    """If not, units before this one are still being read, and less may be left."""


@dataclass(frozen=True, slots=True)
class PlannedUnit:
    source: int
    unit: Unit
    part: str
    """The name of the part that it becomes."""
    stop: Stop | None = None

    def __str__(self) -> str:
        return str(self.unit)


@dataclass(frozen=True)
class Plan:
    job: Job
    description: dict[str, Any]
    output: Location
    parts: Location
    scratch: Location
    """For this run alone."""
    tokenizer: TokenizerSpec
    recipes: list[Recipe]
    inputs: list[Inputs]
    """For each source."""
    units: list[PlannedUnit]
    """In input order."""
    benchmarks: list[Benchmark]
    exports: list[PlannedExport]

    @property
    def data_keys(self) -> dict[str, Any]:
        """The description without the exports, which can be added to a finished dataset."""
        return {key: value for key, value in self.description.items() if key != "export"}

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two runs only if they would make the same dataset."""
        return fingerprint(self.data_keys, self.tokenizer.pad, [unit.part for unit in self.units])

    @property
    def places(self) -> str:
        """Tells apart two jobs whose relative paths are the same, and lead elsewhere."""
        paths = [Location.of(path) for source in self.job.sources for path in source.path]
        return fingerprint([redact(path.url) for path in paths])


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
    recipes = [
        Recipe(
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
    for number, recipe in enumerate(recipes):
        made_by = fingerprint(encoding, recipe.fingerprint)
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
        recipes,
        inputs,
        units,
        benchmarks,
        exports,
    )


def _steps(source: SourceKeys, job: Job) -> tuple[PlannedStep, ...]:
    steps = []
    for number, keys in enumerate(source.steps):
        with _at(f"sources.{source.name}.steps.{number}"):
            steps.append(plan_step(keys, job.seed))
    return tuple(steps)


def _fields(source: SourceKeys, steps: tuple[PlannedStep, ...]) -> Fields:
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


def _masking(source: SourceKeys, job: Job, tokenizer: TokenizerSpec) -> Masking | None:
    if source.messages:
        with _at(f"sources.{source.name}.template"):
            return Chats.plan(source, job.tokenizer, tokenizer)
    return Completions(source.completion) if source.completion else None


def _inputs(
    source: SourceKeys,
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
