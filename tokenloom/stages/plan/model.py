"""A plan: what the later stages are told of the job, its sources and its units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenloom.config.amounts import Measure
from tokenloom.config.describe import meaning
from tokenloom.config.job import Job
from tokenloom.hashing import fingerprint
from tokenloom.readers.base import Request
from tokenloom.readers.fields import Fields
from tokenloom.readers.plan import Inputs
from tokenloom.readers.units import Unit
from tokenloom.sinks.exporters.plan import PlannedExport
from tokenloom.steps.built_in import kernels_version
from tokenloom.steps.contamination.benchmarks import Benchmark
from tokenloom.steps.masks.base import Masking
from tokenloom.steps.plan import PlannedStep
from tokenloom.storage.location import Location
from tokenloom.tokenizers.spec import TokenizerSpec

WORK_FOLDER = ".parts"


@dataclass(frozen=True)
class Leaks:
    """How a source is decontaminated."""

    benchmarks: str
    """Their fingerprint."""
    trains: bool
    """Whether a document is for train unless a step says otherwise."""


@dataclass(frozen=True)
class Treatment:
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
    treatments: list[Treatment]
    inputs: list[Inputs]
    """For each source."""
    units: list[PlannedUnit]
    """In input order."""
    benchmarks: list[Benchmark]
    exports: list[PlannedExport]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two runs only if they would make the same dataset."""
        parts = [unit.part for unit in self.units]
        return fingerprint(meaning(self.description), self.tokenizer.pad, parts)
