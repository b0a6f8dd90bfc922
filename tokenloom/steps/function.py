"""A filter or a map, built in or a user's: how it is planned. `caller.py` runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.steps.base import Filter, Map, UserStep
from tokenloom.steps.builtin_code import BuiltInCode
from tokenloom.steps.caller import Caller
from tokenloom.steps.load import SERVICES, Definition, arguments_of
from tokenloom.steps.step import Context, Recipe, Step, Transform

_BYTES_PER_SECOND, _SLOW_BYTES_PER_SECOND = 20e6, 0.1e6


@dataclass(frozen=True)
class FunctionStep(Step):
    """A step that calls a function, or an instance of a class, on each document or on a batch."""

    definition: Definition
    is_filter: bool
    arguments: tuple[str, ...]
    """What it takes after the text: services, columns, and arrays of earlier steps."""
    namesakes: int = 0
    """How many earlier steps have its name, and so must not get the same `draw`."""
    shared: Recipe = field(default_factory=dict)
    """The fingerprints of the job's `seed` and `tokenizer`, which count only if it takes them."""

    used_columns: frozenset[str] | None = None
    """The columns that any step of the source reads or the output keeps. None if all are kept."""

    @classmethod
    def plan(cls, definition: Definition, instance: Any, kind: str) -> Self:
        """`kind` is the key that the job gives it under: `use`, `filter` or `map`."""
        name = definition.name
        if not callable(instance):
            raise JobError(f"{name} needs a method __call__(self, text).")
        is_filter, arguments = _is_filter(kind, instance, name), arguments_of(instance, definition)
        if "columns" in arguments and not isinstance(instance, UserStep):
            raise JobError(
                f'{name} takes "columns", which only a tokenloom.Filter or Map can declare. Name '
                "each column as an argument of its own."
            )
        if definition.columns and "columns" not in arguments:
            raise JobError(
                f'{name} declares columns, so its __call__ needs the argument "columns".'
            )
        return cls(definition, is_filter, arguments)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def recipe(self) -> Recipe:
        recipe = dict(self.definition.recipe)
        form = type(self).__name__, self.is_filter, self.inputs
        recipe["code"] = fingerprint(recipe["code"], form)
        if {"rng", "draw"} & set(self.arguments):
            recipe["seed"] = fingerprint(self.shared["seed"], self.namesakes)
        if self.definition.missing in ("keep", "drop"):
            recipe["parameters"] = fingerprint(recipe["parameters"], self.definition.missing)
        if "tokenizer" in self.arguments:
            recipe["tokenizer"] = self.shared["tokenizer"]
        return {f"the {what} of {self.name}": value for what, value in recipe.items()}

    @property
    def inputs(self) -> list[str]:
        """The columns and arrays that a call gets. With the text, they are the key of its cache."""
        declared = self.definition.columns if "columns" in self.arguments else ()
        return sorted({*self.arguments} - {*SERVICES} | {*declared})

    @property
    def reads(self) -> list[str]:
        return self.inputs

    @property
    def wanted(self) -> list[str]:
        """The columns without which it cannot judge a document."""
        return [name for name in self.reads if name not in self.definition.optional]

    @property
    def requires(self) -> list[tuple[str, ...]]:
        if self.definition.expects_missing:
            return []
        choices: dict[str, tuple[str, ...]] = {name: (name,) for name in self.wanted}
        for group in self.definition.alternatives:
            choice = tuple(name for name in self.wanted if name in group)
            choices |= dict.fromkeys(choice, choice)
        return list(dict.fromkeys(choices.values()))

    @property
    def needs(self) -> list[tuple[str, ...]]:
        """A column that a file may do without is still misspelt if no file has it."""
        return [(name,) for choice in self.requires if len(choice) > 1 for name in choice]

    @property
    def url_columns(self) -> tuple[str, ...]:
        return self.definition.url_columns

    @property
    def if_missing(self) -> str:
        return "give the step missing: keep or drop" + (
            ", or missing: call to have it called with None" if self.is_users else ""
        )

    @property
    def label(self) -> str:
        return f"{self.name} {self.namesakes}"

    @property
    def sets(self) -> Mapping[str, type]:
        return self.definition.sets

    @property
    def is_users(self) -> bool:
        return not isinstance(self.definition.code, BuiltInCode)

    @property
    def is_users_map(self) -> bool:
        """Whether it may set any column."""
        return self.is_users and not self.is_filter

    @property
    def gpus(self) -> float:
        return self.definition.gpus

    def seconds_per_byte(self, context: Context) -> float:
        usual = _SLOW_BYTES_PER_SECOND if self.definition.is_slow else _BYTES_PER_SECOND
        return 1 / (self.definition.rate or usual)

    def function(self) -> Callable[..., Any]:
        """What is called with the text and the `arguments`."""
        return self.definition.make()

    def start(self, context: Context) -> Transform:
        return Caller(self, context)


def _is_filter(kind: str, step: Any, name: str) -> bool:
    declared = "filter" if isinstance(step, Filter) else "map" if isinstance(step, Map) else None
    if kind == "use" and declared is None:
        raise JobError(
            f"{name} does not say whether it filters or maps. Give it under the key `filter` or "
            "`map`, or make it a subclass of tokenloom.Filter or tokenloom.Map."
        )
    if kind != "use" and declared not in (None, kind):
        raise JobError(f"{name} is a {declared}, but the job gives it as a {kind}.")
    return (declared or kind) == "filter"
