"""A filter or a map, built in or a user's: how the driver plans it, and how a worker calls it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.document import Batch, Document
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint, fractions, mix
from tokenloom.readers.base import Bad, Column, as_list
from tokenloom.steps import results
from tokenloom.steps.base import Filter, Map, UserStep
from tokenloom.steps.batches import TIMED_OUT, joined, timed_out
from tokenloom.steps.blame import blaming, started
from tokenloom.steps.builtin_code import BuiltInCode
from tokenloom.steps.documents import BAD_RECORD, Documents
from tokenloom.steps.interrupts import LAST_TRY, raise_if_stopped
from tokenloom.steps.isolated import CRASHES, CrashedError, Isolated, TimedOutError
from tokenloom.steps.kinds import KindStep, MapCall
from tokenloom.steps.load import SERVICES, Definition, arguments_of
from tokenloom.steps.presence import have_values
from tokenloom.steps.step import Context, Recipe, Transform

_BYTES_PER_SECOND = 20e6
_SLOW_BYTES_PER_SECOND = 0.1e6


@dataclass(frozen=True)
class FunctionStep(KindStep):
    """A step that calls a function, or an instance of a class, on each document or on a batch."""

    definition: Definition
    is_filter: bool
    arguments: tuple[str, ...]
    """What the code takes after the text: services, columns, and arrays of earlier steps."""
    occurrence: int = 0
    """Counts the earlier steps of the same name, so that each gets another `draw`."""
    shared: Recipe = field(default_factory=dict)
    """The fingerprints of the job's `seed` and `tokenizer`, for the recipe of a step that uses them."""
    used_columns: frozenset[str] | None = None
    """The columns that any step of the source reads or the output keeps. None if all are kept."""

    @classmethod
    def plan(cls, definition: Definition, instance: Any, kind: str) -> Self:
        """`kind` is the key that the job gives it under: `use`, `filter` or `map`."""
        name = definition.name
        if not callable(instance):
            raise JobError(f"{name} needs a method __call__(self, text).")
        is_filter = _is_filter(kind, instance, name)
        arguments = arguments_of(instance, definition)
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
            recipe["seed"] = fingerprint(self.shared["seed"], self.occurrence)
        if self.missing in ("keep", "drop"):
            recipe["parameters"] = fingerprint(recipe["parameters"], self.missing)
        if "tokenizer" in self.arguments:
            recipe["tokenizer"] = self.shared["tokenizer"]
        return {f"the {what} of {self.name}": value for what, value in recipe.items()}

    @property
    def missing(self) -> str | None:
        """What becomes of a document that lacks a column."""
        return self.definition.missing

    @property
    def cache_recipe(self) -> Recipe:
        """All that its cached results depend on, besides their keys."""
        return self.recipe

    @property
    def key_columns(self) -> list[str]:
        """With the text, these are the key of its cache."""
        return self.inputs

    @property
    def runs_in_driver(self) -> bool:
        """Whether the driver computes what its cache lacks, for all units at once."""
        return False

    @property
    def inputs(self) -> list[str]:
        """The columns and arrays that a call gets."""
        declared = self.definition.columns if "columns" in self.arguments else ()
        return sorted({*self.arguments} - {*SERVICES} | {*declared})

    @property
    def reads(self) -> list[str]:
        return self.inputs

    @property
    def scores(self) -> tuple[str, ...]:
        return self.definition.scores

    @property
    def wanted(self) -> list[str]:
        """The columns without which the step cannot judge a document."""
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
        advice = "give the step missing: keep or drop"
        return (
            f"{advice}, or missing: call to have it called with None" if self.is_users else advice
        )

    @property
    def label(self) -> str:
        return f"{self.name} {self.occurrence}"

    @property
    def sets(self) -> Mapping[str, type]:
        return self.definition.sets

    @property
    def is_users(self) -> bool:
        return not isinstance(self.definition.code, BuiltInCode)

    @property
    def is_users_map(self) -> bool:
        """Whether the step may set any column."""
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


@dataclass(frozen=True)
class DirectStep(FunctionStep):
    """A built-in step that works on a block itself, without the calls that a cache would store."""

    def __post_init__(self) -> None:
        if self.definition.is_cached or self.gpus:
            raise JobError(f"{self.name} is quicker than its cache. Leave out cache and gpus.")


def _is_filter(kind: str, step: Any, name: str) -> bool:
    declared = None
    if isinstance(step, Filter | Map):
        declared = "filter" if isinstance(step, Filter) else "map"
    if kind == "use" and declared is None:
        raise JobError(
            f"{name} does not say whether it filters or maps. Give it under the key `filter` or "
            "`map`, or make it a subclass of tokenloom.Filter or tokenloom.Map."
        )
    if kind != "use" and declared not in (None, kind):
        raise JobError(f"{name} is a {declared}, but the job gives it as a {kind}.")
    return (declared or kind) == "filter"


class Caller:
    """Calls a `FunctionStep` in one worker, or in a child process that may time out or crash.

    The code is set up on first use, so that a step whose results are all cached loads no model.
    """

    def __init__(self, step: FunctionStep, context: Context) -> None:
        self._step = step
        self._definition = step.definition
        self._context = context
        self._code: _StartedCode | Isolated | None = None
        self._batch_size = 2**31
        """The most documents in a call of an isolated batch step."""

    def __call__(self, documents: Documents) -> Documents:
        has_policy = self._step.missing in ("keep", "drop")
        get_results = self._results_where_possible if has_policy else self._results
        if self._step.is_filter:
            return self._apply(get_results(documents), documents)
        call = MapCall(self._step.inputs, self._definition.masks, get_results, self._apply)
        return self._step.kind.run_map(call, documents)

    def _apply(self, batch: Batch, documents: Documents) -> Documents:
        name = self._step.name
        ledger = documents.ledger
        with blaming(name, partial(_places, documents, 0, len(documents))):
            after = results.apply(batch, documents, self._context.spec, name).without_empty()
        if not self._definition.timeout:
            return after
        bad = self._timeouts(documents, timed_out(batch).tolist())
        if self._definition.drops_on_failure:
            ledger.reasons.update(dict.fromkeys(bad, f"{name}.timed_out"))
            ledger.timed_out += len(bad)
            return after
        ledger.reasons.update(dict.fromkeys(bad, BAD_RECORD))
        return after.reject(bad)

    def _results(self, documents: Documents) -> Batch:
        call = documents.ledger.call
        return call(self._step, documents, self._compute) if call else self._compute(documents)

    def _results_where_possible(self, documents: Documents) -> Batch:
        """Documents that lack a column are kept or dropped as the job says, without a call."""
        is_whole = np.ones(len(documents), bool)
        for name in self._step.wanted:
            is_whole &= have_values(_input(documents, name), name in self._step.url_columns)
        whole = np.flatnonzero(is_whole)
        lacking = np.flatnonzero(~is_whole)
        reason = "missing" if self._step.missing == "drop" else None
        batches = [Batch(rows=lacking, drop=[reason] * len(lacking))]
        if len(whole):
            batch = self._results(documents.take(whole))
            batches.append(replace(batch, rows=whole[batch.rows]))
        return joined(batches)

    def _compute(self, documents: Documents) -> Batch:
        code = self._set_up()
        count = len(documents)
        done: list[Any] = []
        if isinstance(code, Isolated):
            done = self._call_isolated(code, documents)
        else:
            size = count if self._definition.batch else 1
            with blaming(self._step.name, lambda: _places(documents, len(done), size)):
                done.extend(code(documents, 0, count))
        raise_if_stopped()
        with blaming(self._step.name, partial(_places, documents, 0, count)):
            if self._definition.batch:
                return joined(done)
            if self._step.is_filter:
                return Batch(rows=np.arange(count), drop=done)
            return results.checked(results.batch_of_each(done), count)

    def _set_up(self) -> "_StartedCode | Isolated":
        step = self._step
        timeout = self._definition.timeout
        if (timeout or LAST_TRY.get()) and not isinstance(self._code, Isolated):
            started(self._definition.code.load, step.name)  # Results may be of its own classes.
            spec = self._context.spec if "tokenizer" in step.arguments else None
            context = Context(spec, self._context.fast, self._context.seed)
            self._code = Isolated(step.name, partial(_StartedCode, step, context), timeout)
        self._code = self._code or _StartedCode(step, self._context)
        return self._code

    def _call_isolated(self, code: Isolated, documents: Documents) -> list[Any]:
        """All that `_StartedCode` yields, with a stand-in for each document that times out or crashes.

        Once a batch has failed, the rest are called one by one, to find the document.
        """
        count = len(documents)
        size = first_size = min(self._batch_size, count) if self._definition.batch else 1
        columns = documents.columns | documents.arrays
        given = {name: columns[name] for name in self._step.inputs if name in columns}
        inputs = Documents(None, documents.text, documents.content, documents.records, given)  # type: ignore[arg-type]
        done: list[Any] = []
        failures = Counter[int]()
        row = 0
        while row < count:
            reason = None
            with blaming(self._step.name, lambda: _places(documents, row, size)):  # noqa: B023
                try:
                    for result in code(inputs, row, size):
                        done.append(result)
                        row += size
                except (TimedOutError, CrashedError) as error:
                    if min(size, count - row) == 1:
                        failures[row] += 1
                        reason = self._reason_to_give_up(error, failures[row])
                    size = 1
            if reason:
                done.append(self._stand_in(documents, row, reason))
                row += 1
        if size < first_size and not failures:  # No document was at fault, so the batch's size was.
            self._batch_size = max(first_size // 4, 1)
        return done

    def _reason_to_give_up(self, error: Exception, failures: int) -> str | None:
        """The drop reason of a document that has failed so many times, or None to try again."""
        if isinstance(error, TimedOutError):
            return TIMED_OUT
        if failures < CRASHES:
            return None
        if not self._definition.drops_on_failure:
            raise error
        return "crashed"

    def _stand_in(self, documents: Documents, row: int, reason: str) -> Any:
        """A result that drops the document. Raises if the job must stop at it instead."""
        if not documents.ledger.skip and not self._definition.drops_on_failure:
            documents.reject(self._timeouts(documents, [row]))
        if self._definition.batch:
            return Batch(rows=np.array([row]), drop=[reason])
        return reason if self._step.is_filter else [Document(drop=reason)]

    def _timeouts(self, documents: Documents, rows: list[int]) -> dict[int, Bad]:
        """Describes the records of the documents that timed out."""
        cause = f"the step {self._step.name} timed out after {self._definition.timeout:g} s"
        records = {}
        for row in rows:
            bad = Bad.of(cause, documents.text[row].as_py(), "Raise its timeout")
            records[int(documents.records[row])] = replace(bad, timed_out=True)
        return records


class _StartedCode:
    """A step's code, set up in the process that calls it."""

    def __init__(self, step: FunctionStep, context: Context) -> None:
        self._step = step
        self._watcher = step.definition.watcher()
        with self._watcher.watching():
            self._function = started(step.function, step.name)
        self._salt = xxhash.xxh3_128_intdigest(f"{context.seed}/{step.name}".encode())
        self._tokenizer = context.tokenizer if "tokenizer" in step.arguments else None

    def __call__(self, documents: Documents, first: int, size: int) -> Iterator[Any]:
        """From the row `first` on: each document's result, or a `Batch` for every `size` of them."""
        count = len(documents)
        if self._step.definition.batch:
            cuts = (np.arange(row, min(row + size, count)) for row in range(first, count, size))
            made = (self._on_batch(documents.take(rows), rows[0]) for rows in cuts)
            return self._watcher.each(made)
        return self._watcher.each(self._on_each(documents.take(np.arange(first, count))))

    def _on_batch(self, documents: Documents, first: int) -> Batch:
        given = self._arguments(documents, _arrow)
        if "columns" in given:
            given["columns"] = {n: _column(documents, n) for n in self._step.definition.columns}
        result = self._function(documents.text, **given)
        count = len(documents)
        if self._step.is_filter:
            return Batch(rows=first + np.arange(count), drop=results.reasons_of(result, count))
        batch = results.checked(results.batch_of(result, count), count)
        return replace(batch, rows=first + batch.rows)

    def _on_each(self, documents: Documents) -> Iterator[Any]:
        given = self._arguments(documents, _list)
        fixed = {"tokenizer": given.pop("tokenizer")} if "tokenizer" in given else {}
        if "columns" in given:
            lists = {name: _list(documents, name) for name in self._step.definition.columns}
            given["columns"] = [{n: lists[n][row] for n in lists} for row in range(len(documents))]
        check = results.reason_of if self._step.is_filter else results.documents_of
        return (
            check(self._function(text, **fixed, **{n: values[row] for n, values in given.items()}))
            for row, text in enumerate(documents.text.to_pylist())
        )

    def _arguments(
        self, documents: Documents, convert: Callable[[Documents, str], Any]
    ) -> dict[str, Any]:
        """Each argument's values for all the documents. `convert` gives those of a column."""
        return {
            name: self._service(name, documents) if name in SERVICES else convert(documents, name)
            for name in self._step.arguments
        }

    def _service(self, name: str, documents: Documents) -> Any:
        if name == "draw":
            return fractions(
                mix(f"draw/{self._salt}/{self._step.occurrence}", *documents.content.T)
            )
        if name == "rng":
            seeds = ([self._salt, *content] for content in documents.content.tolist())
            return [np.random.Generator(np.random.PCG64(seed)) for seed in seeds]
        return self._tokenizer if name == "tokenizer" else None


def _places(documents: Documents, row: int, size: int) -> str:
    """Where the `size` documents from `row` on are, for a message."""
    row = min(row, len(documents) - 1)
    others = min(size, len(documents) - row) - 1
    place = documents.place(row)
    return f"{place}, or one of the next {others:,}" if others else place


def _input(documents: Documents, name: str) -> Column:
    return documents.arrays[name] if name in documents.arrays else documents.columns[name]


def _list(documents: Documents, name: str) -> list[Any]:
    return as_list(_input(documents, name))


def _column(documents: Documents, name: str) -> Column:
    """An Arrow array, or a list if no one type holds its values."""
    column = _input(documents, name)
    # Arrow would turn true into 1.0 after a float.
    if not isinstance(column, list) or {bool, float} <= set(map(type, column)):
        return column
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):
        return column


def _arrow(documents: Documents, name: str) -> pa.Array:
    column = _column(documents, name)
    if isinstance(column, list):
        raise results.WrongResultError(
            f'takes "{name}", whose values have mixed types; use the one-document form'
        )
    return column
