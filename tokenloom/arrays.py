"""Zero-copy conversions between Arrow and NumPy, and helpers for tables and ragged arrays.

A ragged array is a flat array of values with `offsets`. Run `i` is `offsets[i]` to `offsets[i + 1]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]


def to_arrow(values: Array) -> pa.Array:
    """Wrap a numeric NumPy array. Unlike `pa.array`, this does not import pandas, which is slow."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(values: pa.Array | pa.ChunkedArray) -> Array:
    """View a numeric Arrow column that has no nulls as a read-only NumPy array."""
    values = one_chunk(values)
    dtype = np.dtype(values.type.to_pandas_dtype())
    if not len(values):
        return np.empty(0, dtype)
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)


def column(table: pa.Table, name: str) -> Array:
    """A numeric column of a table, as a read-only NumPy array."""
    return to_numpy(table[name])


def are_valid(values: pa.Array) -> NDArray[np.bool_]:
    """A mask of the values that are not null."""
    return np.asarray(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def one_chunk(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one contiguous array, copied only if it has several chunks."""
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def table_of(columns: Mapping[str, Any]) -> pa.Table:
    """A table of NumPy or Arrow columns."""
    return pa.table(
        {name: to_arrow(c) if isinstance(c, np.ndarray) else c for name, c in columns.items()}
    )


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """`table` with these columns added or replaced."""
    return table_of(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def rows_of(table: pa.Table, rows: Array) -> pa.Table:
    """The rows of `table` that `rows` selects, as indices or as a boolean mask."""
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows
    return table.combine_chunks().take(to_arrow(positions))


def sorted_by(table: pa.Table, *columns: str) -> pa.Table:
    import pyarrow.compute as pc

    table = table.combine_chunks()
    return table.take(pc.sort_indices(table, [(name, "ascending") for name in columns]))


def firsts_of(table: pa.Table, *columns: str) -> NDArray[np.bool_]:
    """A mask of the rows that start a group: those that differ from the previous in `columns`."""
    firsts = np.arange(len(table)) == 0
    for values in (column(table, name) for name in columns):
        firsts[1:] |= values[1:] != values[:-1]
    return firsts


def offsets_of(lengths: ArrayLike) -> Ints:
    """The offsets of runs of these lengths: 0, then their cumulative sums."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def to_lists(values: Array, offsets: Ints) -> pa.LargeListArray:
    """An Arrow list column from flat values and offsets."""
    return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(values))


def from_lists(lists: pa.LargeListArray) -> tuple[Array, Ints]:
    """The flat values of a list column, and the offsets of its rows in them."""
    return to_numpy(lists.values), to_numpy(lists.offsets)


def flatten(lists: pa.LargeListArray | pa.ChunkedArray) -> tuple[pa.Table, Ints]:
    """A column of lists of structs as a table, and the offsets of the lists in it. Null is empty."""
    lists = one_chunk(lists)
    lengths = to_numpy(lists.value_lengths().fill_null(0))
    return pa.Table.from_struct_array(lists.flatten()), offsets_of(lengths)


def nest(table: pa.Table, offsets: Ints, is_null: Array | None = None) -> pa.LargeListArray:
    """The inverse of `flatten`."""
    structs = pa.StructArray.from_arrays(list(map(one_chunk, table.columns)), table.column_names)
    mask = None if is_null is None else to_arrow(is_null.view(np.uint8)).cast(pa.bool_())
    return pa.LargeListArray.from_arrays(to_arrow(offsets), structs, mask=mask)


def to_strings(texts: Sequence[bytes]) -> pa.LargeStringArray:
    """A text column from UTF-8, which is not checked. Like `to_arrow`, it does not import pandas."""
    buffers = map(pa.py_buffer, (offsets_of(list(map(len, texts))), b"".join(texts)))
    return pa.LargeStringArray.from_buffers(len(texts), *buffers)


def from_strings(strings: pa.LargeStringArray) -> tuple[NDArray[np.uint8], Ints]:
    """The UTF-8 bytes of a text column, and the offsets of its rows in them, from zero."""
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, strings.offset * 8)
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def runs_of(values: Array, offsets: Ints) -> Iterator[memoryview]:
    """Yield each run of a ragged array, without copying."""
    cuts = offsets.tolist()
    return map(values.data.__getitem__, map(slice, cuts, cuts[1:]))


def copy_runs(target: Array, at: Ints, values: Array, starts: Ints, lengths: Ints) -> None:
    """For each i, copy `lengths[i]` values from `values[starts[i]]` on to `target[at[i]]`."""
    if target.dtype != values.dtype:
        raise TypeError(f"cannot copy {values.dtype} into {target.dtype}")
    into = target.view(np.uint8).data
    source = values.view(np.uint8).data
    in_bytes = [(counts * target.itemsize).tolist() for counts in (at, starts, lengths)]
    for to, start, length in zip(*in_bytes, strict=True):
        into[to : to + length] = source[start : start + length]


def groups_of(labels: Array) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct label in ascending order, with the indices at which it occurs."""
    order = np.argsort(labels, kind="stable")
    if len(order):
        for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            yield int(labels[rows[0]]), rows


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """Repeat each index `i` `counts[i]` times, and number the repeats of each from 0.

    The counts 2, 0, 1 give the indices 0, 0, 2 and the numbers 0, 1, 0.
    """
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - offsets_of(counts)[indices]


def rank_in_group(firsts: NDArray[np.bool_]) -> Ints:
    """Each row's index within its group, where `firsts` is true at the start of each group."""
    positions = np.arange(len(firsts))
    return positions - np.maximum.accumulate(np.where(firsts, positions, 0))


def covered(starts: Ints, lengths: Ints, size: int) -> Array:
    """A mask of `size` positions that is true inside the given runs, which must be in order."""
    edges = np.stack([starts, starts + lengths], axis=1).ravel()
    inside = np.arange(len(edges) + 1) % 2 == 1
    return np.repeat(inside, np.diff(edges, prepend=0, append=size))
