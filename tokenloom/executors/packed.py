"""Sends a value to another process with its texts as Arrow columns, outside the pickle of the rest."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow as pa

from tokenloom.arrays import offsets_of, to_arrow


@dataclass(frozen=True)
class Packed:
    texts: list[pa.LargeStringArray]
    """Every column of text that the value holds, at any depth."""
    rest: bytes

    @classmethod
    def of(cls, value: Any) -> "Packed":
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(value)
        return cls(pickler.texts, file.getvalue())

    @property
    def nbytes(self) -> int:
        return len(self.rest) + sum(text.nbytes for text in self.texts)

    def value(self) -> Any:
        return _Unpickler(self).load()

    def to_block(self) -> pa.Table:
        """A table of one row, so that Ray Data neither splits it nor merges it with another."""
        strings = pa.concat_arrays([pa.array([], pa.large_string()), *self.texts])
        columns = pa.LargeListArray.from_arrays(
            to_arrow(offsets_of([len(text) for text in self.texts])), strings
        )
        texts = pa.LargeListArray.from_arrays([0, len(columns)], columns)
        return pa.table({"texts": texts, "rest": pa.array([self.rest], pa.large_binary())})

    @classmethod
    def from_block(cls, block: pa.Table) -> "Packed":
        """The texts are views of the block."""
        [columns] = block["texts"]
        return cls([column.values for column in columns.values], block["rest"][0].as_py())

    def to_bytes(self) -> bytes:
        return pickle.dumps(self.to_block())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Packed":
        return cls.from_block(pickle.loads(data))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.texts: list[pa.LargeStringArray] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not pa.LargeStringArray:
            return None
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.texts)
            self.texts.append(value)
        return self._numbers[id(value)]

    def reducer_override(self, value: Any) -> Any:
        # A slice would take along all of the buffers that it is a view of.
        if isinstance(value, pa.Array) and value.get_total_buffer_size() > 2 * value.nbytes:
            return pa.concat_arrays([value]).__reduce__()
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: Packed) -> None:
        super().__init__(io.BytesIO(packed.rest))
        self._texts = packed.texts

    def persistent_load(self, number: int) -> pa.LargeStringArray:
        return self._texts[number]
