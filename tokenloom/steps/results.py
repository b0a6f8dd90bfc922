"""Checks what a step returned, and applies it to the documents. Both forms end up as a `Batch`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, are_valid, offsets_of, one_chunk, to_arrow, to_lists, to_numpy
from tokenloom.config.values import check_name, check_split
from tokenloom.document import Batch, Document, Token
from tokenloom.hashing import Hashes
from tokenloom.readers.base import Column, as_list
from tokenloom.steps.documents import Documents, hash_texts
from tokenloom.steps.placed import PLACED, placed_after, text_and_marked
from tokenloom.tokenizers.spec import TokenizerSpec

INHERIT = ...
"""In a column of results, stands for the value that the document had before."""
SAME_TEXT = "\0same text"
"""The note on a cached result whose null text stands for a text that the map returned unchanged."""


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
    items = list(result) if _is_sequence(result) else [result]
    for item in items:
        if isinstance(item, Token):
            raise WrongResultError(
                "returned a Token as a document; write tokenloom.Document(text=[token, text])"
            )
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
        {name: [d.columns.get(name, INHERIT) for d in made] for name in columns},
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
    column = _column(result, count, "texts")
    if isinstance(column, list) and not set(map(type, column)).isdisjoint([list, tuple, Token]):
        rows = [row for row, text in enumerate(column) if text is not None]
        return Batch([column[row] for row in rows], rows=rows)
    text = _strings(column)
    return Batch(text.drop_null(), rows=np.flatnonzero(np.asarray(text.is_valid())))


def checked(batch: Batch, inputs: int) -> Batch:
    """A map's results in the one form that is applied and cached.

    It has `rows`, each other field is None or has a list or an Arrow array of that length, and
    `drop` holds what `reason_of` returns.
    """
    rows = np.arange(inputs) if batch.rows is None else _rows(batch.rows, inputs)

    def columns(given: Mapping[str, Any], what: str) -> dict[str, Column]:
        return {name: _column(v, len(rows), f'{what} "{name}"') for name, v in given.items()}

    def labels(name: str, check: Any) -> list[Any] | None:
        given = getattr(batch, name)
        if given is None:
            return None
        values = as_list(_column(given, len(rows), f"{name}s"))
        for label in set(values) - {None}:
            _check_label(check, label, name)
        return values

    for name in batch.notes:
        _check_label(check_name, name, "note")
    for name in batch.arrays:
        _check_label(check_name, name, "array")
    if PLACED in batch.columns:
        raise WrongResultError(f"set the column {PLACED!r}, which is tokenloom's own")
    text, placed = _texts(batch.text, len(rows))
    return Batch(
        text,
        columns(batch.columns, "values of") | placed,
        columns(batch.arrays, "arrays"),
        labels("split", check_split),
        labels("stream", check_name),
        rows,
        None if batch.drop is None else _drops(batch.drop, len(rows)),
        columns(batch.notes, "values of"),
    )


def _texts(given: Any, count: int) -> tuple[pa.LargeStringArray | None, dict[str, Column]]:
    """The results' texts, and the column `PLACED` if any of them has a token."""
    if given is None:
        return None, {}
    column = _column(given, count, "texts")
    if not isinstance(column, list) or set(map(type, column)) <= {str, type(None)}:
        return _strings(column), {}
    try:
        texts, marked = zip(*map(text_and_marked, column), strict=True)
    except UnicodeError as error:
        raise WrongResultError(f"returned something that is not valid text: {error}") from None
    placed = {PLACED: [each or INHERIT for each in marked]} if any(marked) else {}
    return _strings(list(texts)), placed


def apply(batch: Batch, before: Documents, spec: TokenizerSpec | None, step: str) -> Documents:
    """The documents after the step named `step`, given its `checked` results."""
    marked = batch.columns.get(PLACED)
    batch = replace(batch, columns={n: c for n, c in batch.columns.items() if n != PLACED})
    old = _inputs_of(batch, before)
    new = replace(old, columns=dict(old.columns), labels=dict(old.labels), notes=dict(old.notes))
    new.added |= set(batch.columns)
    for note in (note for note in batch.notes if note != SAME_TEXT):
        have = np.array(as_list(batch.notes[note]), bool)
        new.notes[f"{step}.{note}"] = have | old.notes.get(f"{step}.{note}", False)
    if batch.text is not None and batch.text.null_count < len(old):
        new.text = batch.text
        new.content = np.where(are_valid(batch.text)[:, None], hash_texts(batch.text), old.content)
    for name, column in batch.columns.items():
        is_list = isinstance(column, list)
        new.columns[name] = _inherit(column, INHERIT, old.columns.get(name)) if is_list else column
    for name in ("split", "stream"):
        if (labels := getattr(batch, name)) is not None:
            new.labels[name] = _inherit(labels, None, old.labels.get(name))
    new.arrays = _arrays(batch.arrays, old, new.content, spec)

    reasons = before.ledger.reasons
    reasons.update(dict.fromkeys(np.delete(before.records, batch.rows).tolist(), step))
    order = np.argsort(batch.rows, kind="stable")
    if batch.drop is not None:
        is_kept = np.array([reason is None for reason in batch.drop], bool)[order]
        for row in order[~is_kept].tolist():
            reason = batch.drop[row]
            reasons[int(new.records[row])] = f"{step}.{reason}" if reason else step
        order = order[is_kept]
    new = new.take(order)
    new = replace(new, text=_filled_in(new.text, before.text, batch.rows[order]))
    if marked is not None or before.placed is not None:
        given = [marked and marked[row] for row in order.tolist()]
        new.placed = placed_after(before, new, batch.rows[order], given, step)
    return new


def _inputs_of(batch: Batch, before: Documents) -> Documents:
    """The input of each result, with null for its text.

    A map may cut a book into thousands of pieces, and none may get its own copy of the whole.
    """
    columns = dict(before.columns)
    arrays = dict(before.arrays)
    if len(batch.rows) > len(before):
        before = replace(before, counted=None)
        columns = {name: _shared(column) for name, column in columns.items()}
        for name in arrays.keys() & batch.arrays.keys():
            if not _has_nulls(batch.arrays[name]):  # Nothing of it is inherited.
                is_null = arrays[name].is_null()
                offsets = np.zeros(len(before) + 1, np.int64)
                arrays[name] = pa.LargeListArray.from_arrays(
                    offsets, arrays[name].values[:0], mask=is_null
                )
    no_text = pa.nulls(len(before), before.text.type)
    bare = replace(before, text=no_text, columns=columns, arrays=arrays, placed=None)
    return bare.take(batch.rows)


def _shared(column: Column) -> Column:
    """A column of strings as a list, in which many documents can refer to one value."""
    if isinstance(column, list) or column.null_count == len(column):
        return column
    return as_list(column) if column.type in (pa.string(), pa.large_string()) else column


def _has_nulls(column: Column) -> bool:
    if isinstance(column, list):
        return any(value is None for value in column)
    return bool(column.null_count)


def _filled_in(text: pa.Array, before: pa.Array, rows: Ints) -> pa.Array:
    """`text`, with the text at that row of `before` in place of each null."""
    if not text.null_count:
        return text
    if text.null_count == len(text):
        is_unmoved = np.array_equal(rows, np.arange(len(before)))
        return before if is_unmoved else before.take(to_arrow(rows))
    is_null = ~are_valid(text)
    return pc.replace_with_mask(text, pa.array(is_null), before.take(to_arrow(rows[is_null])))


def _drops(values: Any, count: int) -> list[str | None]:
    """A map's `drop` as reasons. Here true means to drop, where a filter's means to keep."""
    drops = as_list(_column(values, count, "drops"))
    return [reason_of(not drop if isinstance(drop, bool | np.bool_) else drop) for drop in drops]


def _arrays(
    given: Mapping[str, Column], old: Documents, content: Hashes, spec: TokenizerSpec | None
) -> dict[str, pa.LargeListArray]:
    """The documents' arrays after a map. One whose text has changed must be given new tokens."""
    arrays = dict(old.arrays)
    stale = old.have_arrays() & (content != old.content).any(1) if old.arrays else None
    for name, values in given.items():
        if spec is None:
            raise WrongResultError(f'returned the array "{name}", but the job has no tokenizer')
        is_first = name == next(iter(arrays), name)
        if is_first and name.endswith("mask"):
            raise WrongResultError(f'gave "{name}" first; the first array must be the tokens')
        dtype = np.dtype(np.uint8) if name.endswith("mask") else None
        lists = _lists(name, values, spec.dtype if is_first else dtype)
        if is_first and (largest := to_numpy(lists.values).max(initial=0)) >= spec.vocab_size:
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
            values = np.concatenate(filled)
            nulls = np.array([item is None for item in column], bool)
            lengths = [len(item) for item in each]
        else:
            values = column.flatten().to_numpy(zero_copy_only=False)
            nulls = np.asarray(column.is_null())
            lengths = pc.list_value_length(column).fill_null(0)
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
    elif isinstance(values, np.ndarray) and values.ndim == 1:
        column = values.tolist()
    elif _is_sequence(values):
        column = list(values)
    else:
        raise WrongResultError(f"returned {type(values).__name__} where a batch of {what} was due")
    if len(column) != count:
        raise WrongResultError(f"returned {len(column)} {what} for {count} documents")
    return column


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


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
