"""Stores the values of columns and of steps' results, so that they come back with their types.

The format is MessagePack with a few extensions. Unlike a pickle, reading it runs no code, so a store
that others can write to is no way into a worker.
"""

import datetime
import decimal
import importlib
import io
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes, hash_each
from tokenloom.readers.base import Column, as_list


class UnstorableError(TokenloomError):
    """A value is of a type that cannot be stored."""


def encode(value: Any) -> bytes:
    return encode_each([value])[0]


def encode_each(values: Iterable[Any]) -> list[bytes]:
    try:
        return list(map(_packer().pack, values))
    except (ValueError, RecursionError) as error:
        raise UnstorableError(f"a value cannot be stored ({error})") from None


def decode(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(
        data, ext_hook=_value, strict_map_key=False, unicode_errors="surrogatepass"
    )


def hash_rows(columns: Collection[Column], count: int, *, any_type: bool = False) -> Hashes:
    """A hash of each of `count` rows, which is the same for a list as for an Arrow array.

    With `any_type`, a value that cannot be stored is no error, and counts only by its type.
    """
    if not columns:
        return np.zeros((count, 2), np.uint64)
    packer = _packer()

    def encoded(value: Any) -> bytes:
        try:
            return packer.pack(value)
        except (UnstorableError, ValueError, RecursionError):
            return type(value).__name__.encode() if any_type else encode(value)

    header = packer.pack_array_header(len(columns))
    lists = [map(encoded, as_list(column)) for column in columns]
    return hash_each(header + b"".join(row) for row in zip(*lists, strict=True))


def without_repeats(column: Column, records: Ints, types: tuple[type, ...]) -> tuple[Column, Ints]:
    """The column with null for each repeated value of these types, and how many rows back each value is.

    A map may cut a book into thousands of pieces, and all of them inherit a column that holds the whole.
    """
    back = np.zeros(len(column), np.int64)
    if not isinstance(column, list):
        return column, back
    values = list(column)
    for row in (np.flatnonzero(records[1:] == records[:-1]) + 1).tolist():
        if column[row] is column[row - 1] and isinstance(column[row], types):
            values[row] = None
            back[row] = back[row - 1] + 1
    return values, back


def _dump_arrow(array: pa.Array) -> bytes:
    sink = io.BytesIO()
    batch = pa.record_batch([array], ["values"])
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def _dump_numpy(array: Any) -> list[Any]:
    if array.dtype.hasobject:
        return ["O", array.shape, array.ravel().tolist()]
    return [array.dtype.str, array.shape, np.asarray(array).tobytes()]


def _load_numpy(stored: list[Any]) -> Any:
    dtype, shape, data = stored
    flat = np.fromiter(data, object) if dtype == "O" else np.frombuffer(data, dtype).copy()
    return flat.reshape(shape)


_TYPES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (list, tuple),
    "set": (partial(sorted, key=encode), set),
    "frozenset": (partial(sorted, key=encode), frozenset),
    "int": (hex, lambda text: int(text, 16)),  # Only those of over 64 bits come here.
    "ellipsis": (lambda _: None, lambda _: ...),
    "Decimal": (str, decimal.Decimal),
    "date": (str, datetime.date.fromisoformat),
    "time": (str, datetime.time.fromisoformat),
    "datetime": (str, datetime.datetime.fromisoformat),
    "timedelta": (lambda t: [t.days, t.seconds, t.microseconds], lambda t: datetime.timedelta(*t)),
    # Arrow gives times in nanoseconds as these.
    "Timestamp": (str, lambda text: importlib.import_module("pandas").Timestamp(text)),
    "ndarray": (_dump_numpy, _load_numpy),
    "NumPy scalar": (_dump_numpy, lambda stored: _load_numpy(stored)[()]),
    "Arrow": (_dump_arrow, lambda data: pa.ipc.open_stream(data).read_next_batch()[0]),
}
"""For each type that MessagePack lacks, how to turn it into one that it has, and back. The position
of each is its code in stored files, so add to the end."""
_LIBRARIES = {"builtins", "datetime", "decimal", "numpy", "pandas", "pyarrow"}
_CODES = {name: code for code, name in enumerate(_TYPES)}
_LOADERS = [load for _, load in _TYPES.values()]


def _extension(value: Any) -> msgpack.ExtType:
    kind = type(value)
    name = kind.__name__
    if isinstance(value, np.generic):
        name = "NumPy scalar"
    elif isinstance(value, pa.Array):
        name = "Arrow"
    if name not in _TYPES or kind.__module__.partition(".")[0] not in _LIBRARIES:
        raise UnstorableError(
            f"a value of the type {kind.__name__} cannot be stored. Use numbers, strings, bytes, "
            "dates, NumPy arrays, and plain lists, tuples, sets and dicts of them"
        )
    return msgpack.ExtType(_CODES[name], encode(_TYPES[name][0](value)))


_packer = partial(
    msgpack.Packer,
    default=_extension,
    strict_types=True,
    unicode_errors="surrogatepass",
    buf_size=256,  # It grows as needed, and most values are small.
)


def _value(code: int, data: bytes) -> Any:
    return _LOADERS[code](decode(data))
