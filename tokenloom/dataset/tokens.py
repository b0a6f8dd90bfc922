"""Reads a dataset of tokens: a stream's tokens, its rows, and its documents or preference pairs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset.base import DatasetReader, LazySequence
from tokenloom.dataset.manifest import (
    DOCUMENT_COLUMNS,
    JOINED,
    LENGTH_OF,
    Manifest,
    StreamEntry,
    kept_column,
    sha256_of_ints,
    start_in,
)
from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK, PAIR_PART, PAIR_PARTS
from tokenloom.errors import JobError
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

Ids = TypeVar("Ids", list[int], NDArray[Any])
_BATCH = 2**20


class Tokens(LazySequence[int]):
    """A stream's tokens, padding included. A slice is a NumPy array that must not be written to."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards)
        self._array = next(iter(shards.widths))
        self.dtype = np.dtype(shards.manifest["arrays"][self._array]["dtype"])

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
        pieces = [self[batch[0] : batch[-1] + 1][:: batch.step].copy() for batch in batches]
        return np.concatenate(pieces)


class Rows(LazySequence[dict[str, NDArray[Any]]]):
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
class TokenDocument:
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
        members: If `join` made it, a dict for each text in it: its `file`, `record` and own `columns`,
            and its `offset` and `length` in the whole document. Its own place is that of the first.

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
    members: list[dict[str, Any]] = field(repr=False)
    _lengths: dict[str, int] = field(repr=False)
    """The document's length in each array that has its own row length."""
    _shards: Shards = field(repr=False, compare=False)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The document's values in each array, such as `loss_mask`, by name and without padding."""
        arrays = {}
        for name in self._shards.widths:
            length = self._lengths.get(name, self.length)
            start = start_in(self._shards.manifest, name, self.position, length)
            arrays[name] = self._shards.read(name, start, start + length)
        return arrays

    @property
    def tokens(self) -> NDArray[Any]:
        """The document's token ids, BOS and EOS included. A pair's three arrays, end to end."""
        return Tokens(self._shards)[self.position : self.position + self.length]


class TokenReader(DatasetReader):
    """The tokens are in arrays, and a table says where each document is."""

    has_tokens = True
    extent_columns = ("position", "length")
    document_class = TokenDocument

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        lengths = [LENGTH_OF + name for name in manifest["arrays"]]
        self.document_columns = (*DOCUMENT_COLUMNS, *lengths, JOINED, *self.kept_columns.values())
        if LOSS_MASK in manifest["arrays"]:
            self.mask = LOSS_MASK

    @property
    def kept_columns(self) -> dict[str, str]:
        return {name: kept_column(name) for name in self.manifest["columns"]}

    def documents(self, table: "pa.Table", shards: Shards) -> Iterator[TokenDocument]:
        kept = self.kept_columns
        for row in (row for batch in table.to_batches(4096) for row in batch.to_pylist()):
            yield self.document_class(
                position=row["position"],
                length=row["length"],
                content_hash=row["content_hash"].hex(),
                source=row["source"],
                file=row["file"],
                record=row["record"],
                columns={name: row[stored] for name, stored in kept.items()},
                offset=row.get("offset", 0),
                epoch=row.get("epoch", 0),
                members=row.get(JOINED) or [],
                _lengths={n: row[LENGTH_OF + n] for n in shards.widths if LENGTH_OF + n in row},
                _shards=shards,
            )

    def extents(self, table: "pa.Table") -> tuple[NDArray[Any], NDArray[Any]]:
        from tokenloom.arrays import column

        return column(table, "position"), column(table, "length")

    def hash_shard(self, tables: "Iterable[pa.Table]") -> dict[str, str]:
        starts, lengths = np.hstack([np.empty((2, 0), np.int64), *map(self.extents, tables)])
        return {"starts": sha256_of_ints(starts), "lengths": sha256_of_ints(lengths)}

    def counts(self, stream: StreamEntry) -> dict[str, int]:
        counts = {"documents": stream["documents"], "tokens": stream["tokens"]}
        if self.manifest["seq_len"]:
            counts |= {"rows": stream["rows"], "padding": stream["padding"], "cut": stream["cut"]}
        return counts


def without_ends(ids: Ids, bos: int | None, eos: int | None) -> Ids:
    """`ids` without a leading `bos` or a trailing `eos`. A piece may have neither."""
    return ids[int(ids[0] == bos) : len(ids) - int(ids[-1] == eos)]


PAIR_ARRAYS = tuple(f"{part}_ids" for part in PAIR_PARTS)


class PairDocument(TokenDocument):
    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The pair's `prompt_ids`, `chosen_ids` and `rejected_ids`."""
        stored = super().arrays
        cuts = np.searchsorted(stored[PAIR_PART], [1, 2])
        return dict(zip(PAIR_ARRAYS, np.split(stored["input_ids"], cuts), strict=True))


class PairReader(TokenReader):
    """A pair is stored as one document, and the array `pair_part` says which part a token is in."""

    has_pairs = True
    mask = PAIR_PART
    document_class = PairDocument

    @property
    def array_types(self) -> dict[str, str]:
        return dict.fromkeys(PAIR_ARRAYS, super().array_types["input_ids"])

    def require_rows(self, folder: Location) -> None:
        raise JobError(
            f"{folder} holds preference pairs, which rows of tokens would cut apart. "
            "Give a preference trainer the stream's to_datasets(), or read its documents."
        )


def pair_table(stored: Mapping[str, NDArray[Any]], lengths: NDArray[np.int64]) -> "pa.Table":
    """A row of three lists for each pair, from the `stored` arrays of pairs of these `lengths`."""
    import pyarrow as pa

    from tokenloom.arrays import offsets_of, to_arrow

    tokens = stored["input_ids"].astype(np.int32)
    edges = offsets_of(lengths)
    columns = {}
    for number, name in enumerate(PAIR_ARRAYS):
        positions = np.flatnonzero(stored[PAIR_PART] == number)
        offsets = np.searchsorted(positions, edges).astype(np.int32)
        columns[name] = pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(tokens[positions]))
    return pa.table(columns)
