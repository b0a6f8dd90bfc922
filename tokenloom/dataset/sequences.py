"""A stream's tokens, rows and documents, as Python sequences that read only what is asked for."""

import bisect
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset.manifest import LENGTH_OF, kept_column, start_in
from tokenloom.dataset.shards import Shards

T = TypeVar("T")
_BATCH = 2**20


class _Lazy(Sequence[T]):
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._many(range(len(self))[index])
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {self!r}")
        return self._one(position % len(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} {type(self).__name__.lower()}>"

    def _one(self, position: int) -> T:
        raise NotImplementedError

    def _many(self, positions: range) -> Any:
        return [self._one(position) for position in positions]


class Tokens(_Lazy[int]):
    """All of a stream, padding included. A slice is a NumPy array that must not be written to."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards)
        self._array, entry = next(iter(shards.manifest["arrays"].items()))
        self.dtype = np.dtype(entry["dtype"])

    def __len__(self) -> int:
        return self._shards.positions[-1]

    def __iter__(self) -> Iterator[int]:
        for start in range(0, len(self), _BATCH):
            yield from self[start : start + _BATCH].tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy)

    def _one(self, position: int) -> int:
        return int(self._shards.read(self._array, position, position + 1)[0])

    def _many(self, positions: range) -> NDArray[Any]:
        if positions.step < 0:
            return self._many(positions[::-1])[::-1]
        if positions.step == 1 or not positions:
            return self._shards.read(self._array, positions.start, positions.stop)
        each = max(_BATCH // positions.step, 1)
        batches = (positions[n : n + each] for n in range(0, len(positions), each))
        return np.concatenate([self[b[0] : b[-1] + 1][:: b.step].copy() for b in batches])


class Rows(_Lazy[dict[str, NDArray[Any]]]):
    """Training sequences, each a dict of arrays. There are none unless the job has a `seq_len`."""

    def __len__(self) -> int:
        seq_len = self._shards.manifest["seq_len"]
        return self._shards.positions[-1] // seq_len if seq_len else 0

    def __repr__(self) -> str:
        packed = self._shards.manifest["seq_len"]
        return super().__repr__() if packed else "<no rows: made without a seq_len, so use .tokens>"

    def _one(self, position: int) -> dict[str, NDArray[Any]]:
        shards = self._shards
        return {name: shards.rows(name, position, position + 1)[0] for name in shards.widths}


@dataclass(frozen=True)
class StoredDocument:
    position: int
    """Of its first token in the stream's `tokens`."""
    length: int
    content_hash: str
    source: str
    file: str
    record: int
    """Counts from 0 in its file."""
    columns: dict[str, Any]
    offset: int
    """Of this piece in its document, where `best_fit` or `pad` has cut one."""
    epoch: int
    """How many times before it has come, in a source that is repeated."""
    _lengths: dict[str, int] = field(repr=False)
    """Of the arrays that have rows of their own."""
    _shards: Shards = field(repr=False, compare=False)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Without padding."""
        shards, arrays = self._shards, {}
        for name in shards.widths:
            length = self._lengths.get(name, self.length)
            start = start_in(shards.manifest, name, self.position, length)
            arrays[name] = shards.read(name, start, start + length)
        return arrays

    @property
    def tokens(self) -> NDArray[Any]:
        """With its BOS and EOS."""
        return Tokens(self._shards)[self.position : self.position + self.length]


class Documents(_Lazy[StoredDocument]):
    def __len__(self) -> int:
        return self._shards.first_documents[-1]

    def __iter__(self) -> Iterator[StoredDocument]:
        for shard in range(len(self._shards.positions) - 1):
            for batch in self._shards.table(shard).to_batches(4096):
                yield from map(self._document, batch.to_pylist())

    def _one(self, position: int) -> StoredDocument:
        shard = bisect.bisect_right(self._shards.first_documents, position) - 1
        row = position - self._shards.first_documents[shard]
        return self._document(self._shards.table(shard).slice(row, 1).to_pylist()[0])

    def _document(self, row: dict[str, Any]) -> StoredDocument:
        kept = {name: row[kept_column(name)] for name in self._shards.manifest["columns"]}
        where = row["source"], row["file"], row["record"]
        lengths = {n: row[LENGTH_OF + n] for n in self._shards.widths if LENGTH_OF + n in row}
        place = row["position"], row["length"], row["content_hash"].hex()
        piece = row.get("offset", 0), row.get("epoch", 0), lengths
        return StoredDocument(*place, *where, kept, *piece, self._shards)
