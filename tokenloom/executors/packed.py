"""Makes a Ray Data block of a value. Its Arrow tables become columns, and only the rest is pickled."""

import io
import pickle
from typing import Any

import cloudpickle
import pyarrow as pa

from tokenloom.arrays import flatten, nest, offsets_of

_REST = "rest"


def pack(value: Any) -> pa.Table:
    """A table of one row, so that Ray Data neither splits it nor merges it with another.

    Each table that `value` holds, at any depth, is a column with the list of its rows.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    columns = {name: nest(rows, offsets_of([len(rows)])) for name, rows in pickler.tables.items()}
    return pa.table({_REST: pa.array([file.getvalue()], pa.large_binary()), **columns})


def unpack(block: pa.Table) -> Any:
    """The value that `pack` was given. Its tables are views of the block."""
    return _Unpickler(block).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tables: dict[str, pa.Table] = {}

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, pa.Table) or not value.num_columns:
            return None
        name = f"table {len(self.tables)}"
        self.tables[name] = value
        return name


class _Unpickler(pickle.Unpickler):
    def __init__(self, block: pa.Table) -> None:
        super().__init__(io.BytesIO(block[_REST][0].as_py()))
        self._block = block

    def persistent_load(self, name: str) -> pa.Table:
        return flatten(self._block[name])[0]
