"""A stream's tokens, rows and documents, as Python sequences that read only what is asked for."""

import bisect
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset.manifest import LENGTH_OF, kept_column, start_in
from tokenloom.dataset.pairs import split_pair
from tokenloom.dataset.shards import Shards

T = TypeVar("T")
_BATCH = 2**20


class _LazySequence(Sequence[T]):
    """Indexing and slicing for a subclass that defines `__len__` and `_item`."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(range(len(self))[index])
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {self!r}")
        return self._item(position % len(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} {type(self).__name__.lower()}>"

    def _item(self, position: int) -> T:
        raise NotImplementedError

    def _slice(self, positions: range) -> Any:
        return [self._item(position) for position in positions]


class Tokens(_LazySequence[int]):
    """A stream's tokens, padding included. A slice is a NumPy array that must not be written to."""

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

    def _item(self, position: int) -> int:
        return int(self._shards.read(self._array, position, position + 1)[0])

    def _slice(self, positions: range) -> NDArray[Any]:
        if positions.step < 0:
            return self._slice(positions[::-1])[::-1]
        if positions.step == 1 or not positions:
            return self._shards.read(self._array, positions.start, positions.stop)
        per_batch = max(_BATCH // positions.step, 1)
        batches = (positions[n : n + per_batch] for n in range(0, len(positions), per_batch))
        return np.concatenate([self[b[0] : b[-1] + 1][:: b.step].copy() for b in batches])


class Rows(_LazySequence[dict[str, NDArray[Any]]]):
    """A stream's training rows, each a dict of arrays. Empty unless the job has a `seq_len`."""

    def __len__(self) -> int:
        seq_len = self._shards.manifest["seq_len"]
        return self._shards.positions[-1] // seq_len if seq_len else 0

    def __repr__(self) -> str:
        packed = self._shards.manifest["seq_len"]
        return super().__repr__() if packed else "<no rows: made without a seq_len, so use .tokens>"

    def _item(self, position: int) -> dict[str, NDArray[Any]]:
        shards = self._shards
        return {name: shards.rows(name, position, position + 1)[0] for name in shards.widths}


@dataclass(frozen=True)
class StoredDocument:
    """An entry of a stream's `documents`: where its tokens are, and where it came from.

    If `best_fit` or `pad` has split a document, each piece is an entry.

    Attributes:
        position: The index of its first token in the stream's `tokens`.
        length: The number of its tokens, BOS and EOS included.
        content_hash: The hash of its content, in hex.
        source: The name of its source.
        file: The input file, or the unit of a custom source, that it came from.
        record: The number of its record in that file, from 0.
        columns: The values of the fields that the source lists under `keep`.
        offset: The index of this piece's first token in the whole document.
        epoch: Which repeat of the document this is, from 0, if its source is repeated.

    Example:
        >>> train = tokenloom.open("out/web")["train"]
        >>> document = train.documents[0]
        >>> document.source, document.file
        ('web', 'corpus/pages.jsonl')
        >>> len(document.tokens) == document.length
        True
    """

    position: int
    length: int
    content_hash: str
    source: str
    file: str
    record: int
    columns: dict[str, Any]
    offset: int
    epoch: int
    _lengths: dict[str, int] = field(repr=False)
    """The document's length in each array that has its own row length."""
    _shards: Shards = field(repr=False, compare=False)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The document's values in each array, such as `loss_mask`, by name and without padding.

        A preference pair has `prompt_ids`, `chosen_ids` and `rejected_ids`.
        """
        shards, arrays = self._shards, {}
        for name in shards.widths:
            length = self._lengths.get(name, self.length)
            start = start_in(shards.manifest, name, self.position, length)
            arrays[name] = shards.read(name, start, start + length)
        return split_pair(arrays) if shards.manifest.get("pairs") else arrays

    @property
    def tokens(self) -> NDArray[Any]:
        """The document's token ids, BOS and EOS included. A pair's three arrays, end to end."""
        return Tokens(self._shards)[self.position : self.position + self.length]


class Documents(_LazySequence[Any]):
    """A stream's documents in stored order, read from its shards' document tables."""

    def __len__(self) -> int:
        return self._shards.first_documents[-1]

    def __iter__(self) -> Iterator[Any]:
        for shard in range(len(self._shards.positions) - 1):
            for batch in self._shards.table(shard).to_batches(4096):
                yield from map(self._document, batch.to_pylist())

    def _item(self, position: int) -> Any:
        shard = bisect.bisect_right(self._shards.first_documents, position) - 1
        row = position - self._shards.first_documents[shard]
        return self._document(self._shards.table(shard).slice(row, 1).to_pylist()[0])

    def _document(self, row: dict[str, Any]) -> StoredDocument:
        kept = {name: row[kept_column(name)] for name in self._shards.manifest["columns"]}
        origin = row["source"], row["file"], row["record"]
        lengths = {n: row[LENGTH_OF + n] for n in self._shards.widths if LENGTH_OF + n in row}
        place = row["position"], row["length"], row["content_hash"].hex()
        piece = row.get("offset", 0), row.get("epoch", 0), lengths
        return StoredDocument(*place, *origin, kept, *piece, self._shards)
