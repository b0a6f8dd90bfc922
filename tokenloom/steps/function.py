"""A filter or a map, built in or a user's: planning it, calling it, and blaming it for its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.document import Batch
from tokenloom.errors import JobError, TokenloomError
from tokenloom.hashing import fingerprint, mix
from tokenloom.readers.base import Column, as_list
from tokenloom.steps import results
from tokenloom.steps.base import Filter, Map, UserStep
from tokenloom.steps.documents import Documents
from tokenloom.steps.load import SERVICES, Definition, arguments_of
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.usercode.code import failure

_BYTES_PER_SECOND, _CACHED_BYTES_PER_SECOND = 20e6, 0.1e6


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
    def gpus(self) -> float:
        return self.definition.gpus

    def seconds_per_byte(self, context: Context) -> float:
        return 1 / (_CACHED_BYTES_PER_SECOND if self.definition.is_cached else _BYTES_PER_SECOND)

    def function(self) -> Callable[..., Any]:
        """What is called with the text and the `arguments`."""
        return self.definition.make()

    def start(self, context: Context) -> Transform:
        return _Caller(self, context)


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


class StepError(TokenloomError):
    """A step failed, and the message already names it."""


def started(make: Callable[[], Any], name: str) -> Any:
    """Call `make`, which constructs the step `name` and runs its setup."""
    try:
        return make()
    except (Exception, SystemExit) as error:
        raise StepError(f"The step {name} failed to start: {failure(error)}") from error


@contextmanager
def blaming(name: str, place: Callable[[], str]) -> Iterator[None]:
    """Turn an error in the step `name` into a message that names the step and the `place`."""
    try:
        yield
    except StepError:
        raise
    except (Exception, SystemExit) as error:
        verb = "failed:" if isinstance(error, TokenloomError) else "raised"
        is_wrong = isinstance(error, results.WrongResultError)
        cause = f"{error}." if is_wrong else f"{verb} {failure(error)}"
        raise StepError(f"{place()}: the step {name} {cause}") from error


class _Caller:
    def __init__(self, step: FunctionStep, context: Context) -> None:
        self._step, self._context, self._name = step, context, step.name
        self._salt = xxhash.xxh3_128_intdigest(f"{context.seed}/{self._name}".encode())

    @cached_property
    def _function(self) -> Callable[..., Any]:
        """Made on first use, so that a step whose results are all cached loads no model."""
        return started(self._step.function, self._name)

    def __call__(self, documents: Documents) -> Documents:
        cache = documents.ledger.cache if self._step.definition.is_cached else None
        batch = cache(self._step, documents, self._compute) if cache else self._compute(documents)
        with blaming(self._name, lambda: _places(documents)):
            return results.apply(batch, documents, self._context.spec, self._name).without_empty()

    def _compute(self, documents: Documents) -> Batch:
        count, is_batch = len(documents), self._step.definition.batch
        with blaming(self._name, lambda: _places(documents)):
            if self._step.is_filter and is_batch:
                reasons = results.reasons_of(self._on_batch(documents), count)
            elif self._step.is_filter:
                reasons = self._on_each(documents, results.reason_of)
            elif is_batch:
                return results.checked(results.batch_of(self._on_batch(documents), count), count)
            else:
                each = self._on_each(documents, results.documents_of)
                return results.checked(results.batch_of_each(each), count)
        return Batch(rows=np.arange(count), drop=reasons)

    def _on_batch(self, documents: Documents) -> Any:
        given = {
            name: self._service(name, documents) if name in SERVICES else _arrow(documents, name)
            for name in self._step.arguments
        }
        if "columns" in given:
            given["columns"] = {n: _column(documents, n) for n in self._step.definition.columns}
        return self._function(documents.text, **given)

    def _on_each(self, documents: Documents, check: Callable[[Any], Any]) -> list[Any]:
        given = {
            name: self._service(name, documents) if name in SERVICES else _list(documents, name)
            for name in self._step.arguments
        }
        fixed = {"tokenizer": given.pop("tokenizer")} if "tokenizer" in given else {}
        if "columns" in given:
            lists = {name: _list(documents, name) for name in self._step.definition.columns}
            given["columns"] = [{n: lists[n][row] for n in lists} for row in range(len(documents))]
        function, done = self._function, list[Any]()
        with blaming(self._name, lambda: documents.place(len(done))):
            for row, text in enumerate(documents.text.to_pylist()):
                columns = {name: values[row] for name, values in given.items()}
                done.append(check(function(text, **fixed, **columns)))
        return done

    def _service(self, name: str, documents: Documents) -> Any:
        if name == "draw":
            words = mix(f"draw/{self._salt}/{self._step.namesakes}", *documents.content.T)
            return (words >> np.uint64(11)) / 2.0**53
        if name == "rng":
            seeds = ([self._salt, *content] for content in documents.content.tolist())
            return [np.random.Generator(np.random.PCG64(seed)) for seed in seeds]
        return self._context.tokenizer if name == "tokenizer" else None


def _places(documents: Documents) -> str:
    others = len(documents) - 1
    return documents.place(0) + f", or one of the next {others:,}" * bool(others)


def _list(documents: Documents, name: str) -> list[Any]:
    return as_list((documents.columns | documents.arrays)[name])


def _column(documents: Documents, name: str) -> Column:
    """An Arrow array, or a list if no one type holds its values."""
    column = (documents.columns | documents.arrays)[name]
    # Arrow would turn true into 1.0 after a float.
    if not isinstance(column, list) or {bool, float} <= set(map(type, column)):
        return column
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):
        return column


def _arrow(documents: Documents, name: str) -> pa.Array:
    if isinstance(column := _column(documents, name), list):
        raise results.WrongResultError(
            f'takes "{name}", whose values have mixed types; use the one-document form'
        )
    return column
