"""Checks the whole job, lists the inputs and cuts them into units. Writes nothing."""

import importlib.metadata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenloom.errors import JobError
from tokenloom.exporters.plan import PlannedExport, plan_exports
from tokenloom.hashing import fingerprint
from tokenloom.job.describe import describe
from tokenloom.job.model import Job, SourceKeys
from tokenloom.progress import Reporter
from tokenloom.sources.base import InputFile, Request
from tokenloom.sources.listing import list_files
from tokenloom.sources.units import Unit, cut_units
from tokenloom.steps.plan import SERVICES, PlannedStep, plan_step
from tokenloom.storage.location import Location
from tokenloom.terminal import plural, some
from tokenloom.tokenizers.resolve import resolve
from tokenloom.tokenizers.spec import TokenizerSpec

ENCODING_VERSION = 1
"""Raise this with any change to what a part holds, so that older parts are not reused."""
WORK_FOLDER = ".parts"


@dataclass(frozen=True)
class Recipe:
    """How one source's records become documents: all that an actor needs to know of it."""

    request: Request
    steps: tuple[PlannedStep, ...]
    keep: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class PlannedUnit:
    source: int
    unit: Unit
    part: str
    """The name of the part that it becomes."""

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
    files: list[list[InputFile]]
    """For each source."""
    units: list[PlannedUnit]
    """In input order."""
    exports: list[PlannedExport]

    @property
    def data_keys(self) -> dict[str, Any]:
        """The description without the exports, which can be added to a finished dataset."""
        return {key: value for key, value in self.description.items() if key != "export"}

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two runs only if they would make the same dataset."""
        return fingerprint(self.data_keys, self.tokenizer.pad, [unit.part for unit in self.units])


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
    recipes = [_recipe(source, job) for source in job.sources]
    exports = plan_exports(job.export)
    files = [_files(source, [output, parts], report) for source in job.sources]
    tokenizer = resolve(job.tokenizer)
    if job.pack.seq_len and tokenizer.pad is None:
        raise JobError(
            "tokenizer.pad: rows need padding, and there is no EOS to use. Name a token."
        )

    encoding = _encoding_fingerprint(job, tokenizer)
    units = []
    for source, recipe in enumerate(recipes):
        steps = [step.fingerprint for step in recipe.steps]
        made_by = fingerprint(encoding, vars(recipe.request), steps, recipe.keep)
        units += [
            PlannedUnit(source, unit, _part_name(unit, made_by))
            for unit in cut_units(files[source], job.tuning.unit_bytes, limit)
        ]
    scratch = output / WORK_FOLDER / "scratch" / uuid.uuid4().hex
    description = describe(job, limit)
    return Plan(job, description, output, parts, scratch, tokenizer, recipes, files, units, exports)


def _recipe(source: SourceKeys, job: Job) -> Recipe:
    steps = []
    for number, keys in enumerate(source.steps):
        with _at(f"sources.{source.name}.steps.{number}"):
            steps.append(plan_step(keys, job.seed))
    asked = {name for step in steps for name in step.arguments if name not in SERVICES}
    request = Request(source.text, tuple(sorted({*asked, *source.keep})), job.tuning.block_bytes)
    return Recipe(request, tuple(steps), tuple(dict.fromkeys(source.keep)))


def _files(source: SourceKeys, own: list[Location], report: Reporter) -> list[InputFile]:
    with _at(f"sources.{source.name}.path"):
        listing = list_files(
            [Location.of(path, source.storage_options) for path in source.path], own
        )
    if skipped := listing.skipped:
        report.say(f"{source.name}: skipping {plural(len(skipped), 'file')}: {some(skipped, 5)}")
    return listing.files


def _encoding_fingerprint(job: Job, tokenizer: TokenizerSpec) -> str:
    library = {"huggingface": "tokenizers", "tiktoken": "tiktoken"}.get(tokenizer.kind)
    # Whoever asks for the reference distrusts the fast path, and so its parts too.
    distrust = job.tokenizer.backend == "reference"
    version = library and importlib.metadata.version(library)
    return fingerprint(ENCODING_VERSION, tokenizer.fingerprint, version, distrust)


def _part_name(unit: Unit, made_by: str) -> str:
    spans = [
        # A store that gives no version cannot show that a file is unchanged.
        (
            s.file.location.url,
            s.file.size,
            s.file.version or uuid.uuid4().hex,
            s.start,
            s.stop,
        )
        for s in unit.spans
    ]
    return f"{fingerprint(made_by, spans, unit.limit)}.part"


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise JobError(f"{key}: {error}") from error.__cause__
