"""Runs a source's steps on a block, and keeps the reason for every record that is dropped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.arrays import Ints, from_strings, runs_of
from tokenloom.errors import TokenloomError
from tokenloom.hashing import hash_each, mix
from tokenloom.readers.base import Column, as_list
from tokenloom.readers.units import Block
from tokenloom.steps import results
from tokenloom.steps.documents import Documents
from tokenloom.steps.plan import SERVICES, PlannedStep
from tokenloom.tokenizers.tokenizer import Tokenizer
from tokenloom.usercode.code import failure

BAD_RECORD = "bad_record"
Drops = dict[int, str]
"""For a record's position in its block, why the last of its documents to go was dropped."""


class Chain:
    def __init__(self, steps: Sequence[PlannedStep], seed: int, tokenizer: Tokenizer) -> None:
        names = [step.name for step in steps]
        self._steps = [
            _Running(step, seed, tokenizer, names[:n].count(step.name))
            for n, step in enumerate(steps)
        ]

    def __call__(self, block: Block, drops: Drops, filled: set[str]) -> Documents:
        """Adds to `drops`, and to `filled` the names that had a value for any document."""
        records = block.records
        rows = np.arange(len(records.text))
        documents = Documents(records.text, rows, records.columns, labels=records.labels)
        if records.bad:
            documents = drop(documents, np.isin(rows, list(records.bad)), BAD_RECORD, drops)
        for step in (None, *self._steps):
            if step and len(documents):
                documents = step(documents, block, drops)
            filled.update(documents.arrays)
            for name, column in documents.columns.items():
                if name not in filled and any(value is not None for value in as_list(column)):
                    filled.add(name)
            empty = (np.diff(from_strings(documents.text)[1]) == 0) & ~documents.have_arrays()
            documents = drop(documents, empty, "empty", drops)
        return documents


def drop(documents: Documents, which: Any, reason: str, drops: Drops) -> Documents:
    drops.update(dict.fromkeys(documents.records[which].tolist(), reason))
    return documents.take(np.flatnonzero(~which))


class _Running:
    def __init__(self, step: PlannedStep, seed: int, tokenizer: Tokenizer, namesakes: int) -> None:
        """`namesakes` counts earlier steps of its name, which must not have drawn the same."""
        self._step, self._tokenizer, self._namesakes = step, tokenizer, namesakes
        self._salt = xxhash.xxh3_128_intdigest(f"{seed}/{step.name}".encode())
        try:
            self._function = step.make()
        except (Exception, SystemExit) as error:
            raise TokenloomError(
                f"The step {step.name} failed to start: {failure(error)}"
            ) from error

    def __call__(self, documents: Documents, block: Block, drops: Drops) -> Documents:
        step = self._step
        with self._blaming(documents, block, None):
            if step.is_filter:
                if step.batch:
                    reasons = results.reasons_of(self._batch(documents), len(documents))
                else:
                    reasons = self._each(documents, block, results.reason_of)
                return self._filter(documents, reasons, drops)
            if step.batch:
                batch = results.batch_of(self._batch(documents), len(documents))
            else:
                batch = results.batch_of_each(self._each(documents, block, results.documents_of))
            made, parents, verdicts = results.apply(batch, documents, self._tokenizer, step.name)
        drops.update(dict.fromkeys(np.delete(documents.records, parents).tolist(), step.name))
        return self._filter(made, verdicts, drops) if verdicts else made

    def _filter(self, documents: Documents, reasons: list[str | None], drops: Drops) -> Documents:
        name = self._step.name
        for record, reason in zip(documents.records.tolist(), reasons, strict=True):
            if reason is not None:
                drops[record] = f"{name}.{reason}" if reason else name
        kept: Ints = np.flatnonzero([reason is None for reason in reasons])
        return documents.take(kept)

    def _batch(self, documents: Documents) -> Any:
        given = {
            name: self._service(name, documents) if name in SERVICES else _arrow(documents, name)
            for name in self._step.arguments
        }
        if "columns" in given:
            given["columns"] = {name: _column(documents, name) for name in self._step.columns}
        return self._function(documents.text, **given)

    def _each(self, documents: Documents, block: Block, check: Callable[[Any], Any]) -> list[Any]:
        given = {
            name: self._service(name, documents) if name in SERVICES else _list(documents, name)
            for name in self._step.arguments
        }
        fixed = {"tokenizer": given.pop("tokenizer")} if "tokenizer" in given else {}
        if "columns" in given:
            lists = {name: _list(documents, name) for name in self._step.columns}
            given["columns"] = [{n: lists[n][row] for n in lists} for row in range(len(documents))]
        done: list[Any] = []
        with self._blaming(documents, block, done):
            for row, text in enumerate(documents.text.to_pylist()):
                own = {name: values[row] for name, values in given.items()}
                done.append(check(self._function(text, **fixed, **own)))
        return done

    def _service(self, name: str, documents: Documents) -> Any:
        if name not in ("rng", "draw"):
            return self._tokenizer if name == "tokenizer" else None
        hashes = hash_each(runs_of(*from_strings(documents.text)))
        if name == "draw":
            return (
                mix(f"draw/{self._salt}/{self._namesakes}", *hashes.T) >> np.uint64(11)
            ) / 2.0**53
        return [np.random.Generator(np.random.PCG64([self._salt, *row])) for row in hashes.tolist()]

    @contextmanager
    def _blaming(
        self, documents: Documents, block: Block, done: list[Any] | None
    ) -> Iterator[None]:
        """Names the step, and the record after those that are `done`, or else the whole batch."""
        try:
            yield
        except _StepError:
            raise
        except (Exception, SystemExit) as error:
            if done is None and len(documents) > 1:
                place = f"{block.place(documents.records[0])}, or one of the next {len(documents) - 1:,}"
            else:
                place = block.place(documents.records[len(done or ())])
            wrong = isinstance(error, results.WrongResultError)
            verb = "failed:" if isinstance(error, TokenloomError) else "raised"
            cause = f"{error}." if wrong else f"{verb} {failure(error)}"
            raise _StepError(f"{place}: the step {self._step.name} {cause}") from error


class _StepError(TokenloomError):
    pass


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
