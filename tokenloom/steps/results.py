"""Checks what a step returned, and applies it to the documents. Both forms end up as a `Batch`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, offsets_of, one_chunk, to_lists, to_numpy
from tokenloom.config.values import check_name, check_split
from tokenloom.document import Batch, Document
from tokenloom.readers.base import Column, as_list
from tokenloom.steps.documents import Documents
from tokenloom.tokenizers.tokenizer import Tokenizer

_INHERIT = object()


class WrongResultError(Exception):
    """Completes the sentence "The step ..."."""


def reason_of(result: Any) -> str | None:
    """None to keep; otherwise the reason, which is empty if the filter gave none."""
    if result is None:
        return None
    if isinstance(result, bool | np.bool_):
        return None if result else ""
    if isinstance(result, str) and result:
        return result
    raise WrongResultError(f"returned {result!r:.60}; a filter returns a reason, None or a bool")


def reasons_of(result: Any, count: int) -> list[str | None]:
    column = _column(result, count, "verdicts")
    if not isinstance(column, list) and column.type == pa.bool_() and column.null_count:
        raise WrongResultError("returned bools with nulls among them; decide those with fill_null")
    return list(map(reason_of, as_list(column)))


def documents_of(result: Any) -> list[str | Document]:
    if result is None:
        return []
    many = isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping)
    items = list(result) if many else [result]
    for item in items:
        if not isinstance(item, str | Document):
            raise WrongResultError(
                f"returned {type(item).__name__}; a map returns strings or tokenloom.Document objects"
            )
    return items


def batch_of_each(results: list[list[str | Document]]) -> Batch:
    """The results of a one-document map, as if a batch map had returned them."""
    rows = np.repeat(np.arange(len(results)), [len(items) for items in results])
    items = [item for items in results for item in items]
    if all(isinstance(item, str) for item in items):
        return Batch(items, rows=rows)
    made = [Document(item) if isinstance(item, str) else item for item in items]
    if len({next(iter(d.arrays)) for d in made if d.arrays}) > 1:
        raise WrongResultError("returned documents whose first arrays have different names")
    columns = dict.fromkeys(name for document in made for name in document.columns)
    arrays = dict.fromkeys(name for document in made for name in document.arrays)
    notes = [{d.notes} if isinstance(d.notes, str) else set(d.notes) for d in made]
    return Batch(
        [document.text for document in made],
        {name: [d.columns.get(name, _INHERIT) for d in made] for name in columns},
        {name: [d.arrays.get(name) for d in made] for name in arrays},
        [document.split for document in made],
        [document.stream for document in made],
        rows,
        [document.drop for document in made],
        {note: [note in each for each in notes] for note in sorted(set().union(*notes), key=str)},
    )


def batch_of(result: Any, count: int) -> Batch:
    """A batch map may return just its texts, with null for a document to drop."""
    if isinstance(result, Batch):
        return result
    text = _strings(_column(result, count, "texts"))
    return Batch(text.drop_null(), rows=np.flatnonzero(np.asarray(text.is_valid())))


def apply(
    batch: Batch, before: Documents, tokenizer: Tokenizer, step: str
) -> tuple[Documents, Ints, list[str | None] | None]:
    """The documents after the map; the position of the one that each came from; and their verdicts."""
    rows = np.arange(len(before)) if batch.rows is None else _rows(batch.rows, len(before))
    old, count = before.take(rows), len(rows)
    new = replace(old, columns=dict(old.columns), labels=dict(old.labels), notes=dict(old.notes))
    new.scores |= set(batch.columns)
    for note, values in batch.notes.items():
        _check_label(check_name, note, "note")
        have = np.array(as_list(_column(values, count, f'values of "{note}"')), bool)
        new.notes[f"{step}.{note}"] = have | old.notes.get(f"{step}.{note}", False)
    if batch.text is not None:
        new.text = _strings(_column(batch.text, count, "texts"))
        new.text = pc.coalesce(new.text, old.text) if new.text.null_count else new.text
    for name, values in batch.columns.items():
        column = _column(values, count, f'values of "{name}"')
        if isinstance(column, list):
            column = _inherit(column, _INHERIT, old.columns.get(name))
        new.columns[name] = column
    for name, check in (("split", check_split), ("stream", check_name)):
        if (values := getattr(batch, name)) is not None:
            labels = as_list(_column(values, count, f"{name}s"))
            for label in set(labels) - {None}:
                _check_label(check, label, name)
            new.labels[name] = _inherit(labels, None, old.labels.get(name))
    new.arrays = _arrays(batch.arrays, old, new.text, tokenizer)
    order = np.argsort(rows, kind="stable")
    reasons = None if batch.drop is None else _drops(batch.drop, count)
    return new.take(order), rows[order], reasons and [reasons[n] for n in order.tolist()]


def _drops(values: Any, count: int) -> list[str | None]:
    """Here true means to drop, where a filter's means to keep."""
    drops = as_list(_column(values, count, "drops"))
    return [reason_of(not drop if isinstance(drop, bool | np.bool_) else drop) for drop in drops]


def _arrays(
    given: Mapping[str, Any], old: Documents, text: pa.Array, tokenizer: Tokenizer
) -> dict[str, pa.LargeListArray]:
    arrays = dict(old.arrays)
    stale = old.have_arrays() & np.asarray(pc.not_equal(text, old.text)) if old.arrays else None
    for name, values in given.items():
        _check_label(check_name, name, "array")
        is_first = name == next(iter(arrays), name)
        if is_first and name.endswith("mask"):
            raise WrongResultError(f'gave "{name}" first; the first array must be the tokens')
        dtype = (
            tokenizer.dtype if is_first else np.dtype(np.uint8) if name.endswith("mask") else None
        )
        lists = _lists(name, _column(values, len(old), f'arrays "{name}"'), dtype)
        if is_first and (largest := to_numpy(lists.values).max(initial=0)) >= tokenizer.vocab_size:
            raise WrongResultError(
                f'returned the id {largest} in "{name}", which is not in the vocabulary'
            )
        if stale is not None and is_first:
            stale &= np.asarray(lists.is_null())
        inherits = name in arrays and lists.null_count
        arrays[name] = pc.coalesce(lists, arrays[name].cast(lists.type)) if inherits else lists
    if stale is not None and stale.any():
        raise WrongResultError("changed a text after an earlier step set its arrays; put it first")
    return arrays


def _lists(name: str, column: Column, dtype: np.dtype[Any] | None) -> pa.LargeListArray:
    try:
        if isinstance(column, list):
            each = [np.asarray(() if item is None else item) for item in column]
            filled = [item for item in each if item.size] or [np.empty(0, dtype or np.int64)]
            if dtype is None and len({item.dtype for item in filled}) > 1:
                raise ValueError("its type differs from document to document")
            values, nulls = (
                np.concatenate(filled),
                np.array([item is None for item in column], bool),
            )
            lengths = [len(item) for item in each]
        else:
            values = column.flatten().to_numpy(zero_copy_only=False)
            nulls, lengths = np.asarray(column.is_null()), pc.list_value_length(column).fill_null(0)
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise ValueError("it is not a flat sequence of numbers")
        dtype = dtype or (np.dtype(np.uint8) if values.dtype == bool else values.dtype)
        with np.errstate(invalid="ignore"):
            cast = values.astype(dtype, copy=False)
        if cast is not values and not np.array_equal(cast, values):
            raise ValueError(f"{values[cast != values][0]} does not fit {dtype}")
    except (ValueError, TypeError, AttributeError, pa.ArrowException) as error:
        raise WrongResultError(f'returned a wrong array "{name}": {error}') from None
    lists = to_lists(cast, offsets_of(np.asarray(lengths)))
    return pa.LargeListArray.from_arrays(lists.offsets, lists.values, mask=pa.array(nulls))


def _column(values: Any, count: int, what: str) -> Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column = one_chunk(values)
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping):
        column = (
            values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else [*values]
        )
    else:
        raise WrongResultError(f"returned {type(values).__name__} where a batch of {what} was due")
    if len(column) != count:
        raise WrongResultError(f"returned {len(column)} {what} for {count} documents")
    return column


def _strings(column: Column) -> pa.LargeStringArray:
    try:
        if isinstance(column, list):
            return pa.array(column, pa.large_string())
        return column.cast(pa.large_binary()).cast(pa.large_string())
    except (pa.ArrowException, UnicodeError) as error:
        raise WrongResultError(f"returned something that is not valid text: {error}") from None


def _rows(values: Any, count: int) -> Ints:
    rows = np.asarray(values)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count):
        raise WrongResultError(f"returned rows that are not positions in its batch of {count}")
    return rows.astype(np.int64)


def _inherit(values: list[Any], gap: Any, old: Column | None) -> list[Any]:
    before = [None] * len(values) if old is None else as_list(old)
    return [was if value is gap else value for value, was in zip(values, before, strict=True)]


def _check_label(check: Any, label: Any, what: str) -> None:
    try:
        check(label)
    except (ValueError, AttributeError) as error:
        cause = error if isinstance(label, str) else f"{label!r} is not a string"
        raise WrongResultError(f"named a wrong {what}: {cause}") from None
