"""A plan: a job's operators, fused into stages, with the units that they are to run on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from tokenloom.config.describe import meaning
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.exports.plan import PlannedExport
from tokenloom.hashing import fingerprint
from tokenloom.models.endpoint import Session
from tokenloom.plan.operators import Round
from tokenloom.plan.places import Places
from tokenloom.plan.publish import Published
from tokenloom.readers.naming import OF_FILES, Naming
from tokenloom.readers.plan import Inputs
from tokenloom.readers.units import Unit
from tokenloom.sinks.base import Sink
from tokenloom.steps.contamination.benchmarks import Benchmark
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.kinds import RecordKind
from tokenloom.steps.step import Recipe, Step
from tokenloom.storage.location import Location
from tokenloom.store.guesses import Guesses
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.usercode.watch import Watch


@dataclass(frozen=True)
class Stage:
    """Steps that run as one task for each unit, and store their result as a part."""

    steps: tuple[Step, ...]
    carried: frozenset[str] | None
    """The columns that later stages need. None in a source's last stage."""
    recipe: Recipe
    """All that its parts depend on but the input, from reading up to its last step."""

    @property
    def gpus(self) -> float:
        return sum(step.gpus for step in self.steps)

    @property
    def functions(self) -> list[FunctionStep]:
        """Its filters and maps, and the `emit` and `apply` of a user's corpus steps."""
        return [step for step in self.steps if isinstance(step, FunctionStep)]

    @property
    def cached(self) -> list[FunctionStep]:
        return [step for step in self.functions if step.definition.is_cached]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.recipe)


@dataclass(frozen=True)
class SourcePlan:
    """How one source is read, and the stages that its units go through."""

    config: SourceConfig
    fields: RecordKind
    inputs: Inputs
    stages: list[Stage]

    @property
    def functions(self) -> Iterator[FunctionStep]:
        return (step for stage in self.stages for step in stage.functions)

    def with_steps(self, change: Callable[[Step], Step]) -> "SourcePlan":
        stages = [replace(stage, steps=tuple(map(change, stage.steps))) for stage in self.stages]
        return replace(self, stages=stages)

    def with_naming(self, naming: Naming) -> "SourcePlan":
        request = replace(self.inputs.request, naming=naming)
        return replace(self, inputs=replace(self.inputs, request=request))

    @cached_property
    def versions(self) -> list[str]:
        """For each unit, a fingerprint that changes whenever its records may have."""
        return [fingerprint(self._identities(unit), unit.limit) for unit in self.inputs.units]

    def _identities(self, unit: Unit) -> list[Any]:
        """A span's identity outlasts a new name, so the names that the job takes are added to it."""
        naming = self.inputs.request.naming
        if not naming:
            return [span.identity for span in unit.spans]
        taken = [column for column in OF_FILES if column in self.fields.columns]
        return [
            [span.identity, *(naming.value(column, span.name) for column in taken)]
            for span in unit.spans
        ]


@dataclass(frozen=True)
class Plan:
    job: Job
    description: dict[str, Any]
    """The job as the work folder records it."""
    published: Published
    output: Location
    work: Location
    """The folder for all that must not be published."""
    store: Location
    """Where parts and cached results are kept."""
    scratch: Location
    """A folder for this run alone."""
    tokenizer: TokenizerSpec | None
    sources: list[SourcePlan]
    rounds: list[Round]
    final_operators: list[CorpusOperator]
    """Those that decide after the last round, in their order."""
    sink: Sink
    benchmarks: list[Benchmark]
    exports: list[PlannedExport]
    real_store: Location | None = None
    """In a tool whose `store` is temporary: the job's own, whose cache is read too."""
    old_store: Location | None = None
    """In such a tool: the store in an earlier release's output, whose cache a run would take over."""
    guesses: Guesses | None = None
    """In an estimate, what stands in for the calls that a run would pay for."""
    sessions: dict[str, Session] | None = None
    """In a tool that makes those calls and keeps the replies in `real_store`: its calls so far."""

    @property
    def cache_stores(self) -> list[Location]:
        return [store for store in (self.old_store, self.real_store, self.store) if store]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two runs only if they would make the same dataset."""
        made = [[source.stages[-1].recipe, source.versions] for source in self.sources]
        packed_with: Any = self.tokenizer and self.tokenizer.pad
        if self.tokenizer and self.tokenizer.encoder:
            packed_with = [packed_with, self.tokenizer.closing]
        return fingerprint(meaning(self.description), packed_with, made)

    @property
    def corpus_operators(self) -> list[CorpusOperator]:
        return [each.operator for each in self.rounds if each.operator] + self.final_operators

    @property
    def places(self) -> Places:
        return Places(self.output, self.work, self.store)

    @property
    def steps(self) -> list[Step]:
        """The steps of all the sources' stages."""
        return [step for source in self.sources for stage in source.stages for step in stage.steps]

    @property
    def watches(self) -> list[Watch]:
        """One for each of the user's own steps and sources."""
        found = [step.definition.watch for source in self.sources for step in source.functions]
        found += [source.inputs.custom.watch for source in self.sources if source.inputs.custom]
        return list({id(watch): watch for watch in found if watch}.values())

    def opened(self) -> str | None:
        """A hash of the files that the user's code is by now known to read. It changes if the store,
        which alone knows them, is lost."""
        states = [watch.state() for watch in self.watches]
        return fingerprint(states) if any(states) else None

    @property
    def inputs(self) -> list[Inputs]:
        """All that the job reads: its sources, and then its benchmarks."""
        return [each.inputs for each in self.sources] + [each.inputs for each in self.benchmarks]

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """The source and the published name of each input file, in the order of their numbers."""
        hide = self.published.roots.hide
        return [(s.config.name, hide(name)) for s in self.sources for name in s.inputs.names]

    @property
    def folders(self) -> dict[str, list[str]]:
        """The manifest's `folders`."""
        found = {}
        for source in self.sources:
            naming = source.inputs.naming(source.config.name, self.published.roots)
            bases = naming.published_bases(source.inputs.names)
            if bases is not None and not source.config.reference:
                found[source.config.name] = bases
        return found

    def part_stem(self, source: int, stage: int, unit: int) -> str:
        """What the name of a part begins with: a hash of where its unit is, and of all that made it."""
        plan = self.sources[source]
        place = fingerprint(stage, plan.inputs.units[unit].spans[0].key[:2])[:12]
        made_of = plan.stages[stage].fingerprint, plan.versions[unit], self._project
        return f"{place}-{fingerprint(*made_of)}"

    def part_stems(self) -> Iterator[str]:
        for number, source in enumerate(self.sources):
            for stage, unit in product(range(len(source.stages)), range(len(source.inputs.units))):
                yield self.part_stem(number, stage, unit)

    @cached_property
    def _project(self) -> str:
        """Tells apart the relative paths of projects that share a store. One inside moves with it."""
        here = self.store.here
        is_inside = self.store.url.startswith(f"{here}/")
        return here if not is_inside and any(each.is_relative for each in self.inputs) else ""
