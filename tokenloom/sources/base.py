"""What the readers of all formats take and give."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints
from tokenloom.storage.location import Location

Column: TypeAlias = list[Any] | pa.Array
"""JSON's values stay Python objects, because their types may differ from record to record."""


@dataclass(frozen=True, slots=True)
class InputFile:
    location: Location
    size: int
    version: str
    """Changes whenever the content may have."""
    content: bytes | None = field(default=None, repr=False)
    """Set if the file has been fetched ahead of its turn."""

    def head(self, count: int) -> bytes:
        count = min(count, self.size)
        return self.location.read(0, count) if self.content is None else self.content[:count]

    def open(self, sequential: bool = False) -> IO[bytes]:
        if self.content is None:
            return self.location.open(self.size, sequential)
        return io.BytesIO(self.content)


@dataclass(frozen=True, slots=True)
class Span:
    """The records of a file that begin in a range of its bytes."""

    file: InputFile
    start: int
    stop: int


@dataclass(frozen=True)
class Request:
    text: str
    columns: tuple[str, ...]
    block_bytes: int


@dataclass
class Records:
    """Consecutive records. A bad one keeps its place, with empty text."""

    text: pa.LargeStringArray
    columns: dict[str, Column]
    marks: Ints
    """What the reader needs to say where each record is."""
    bad: dict[int, str] = field(default_factory=dict)
    repaired: list[int] = field(default_factory=list)
    """The records in whose text a lone surrogate became U+FFFD."""

    @classmethod
    def join(cls, pieces: Sequence["Records"]) -> "Records":
        if len(pieces) == 1:
            return pieces[0]
        text = pa.concat_arrays([piece.text for piece in pieces])
        columns = {name: _join([p.columns[name] for p in pieces]) for name in pieces[0].columns}
        joined, start = cls(text, columns, np.concatenate([piece.marks for piece in pieces])), 0
        for piece in pieces:
            joined.bad |= {start + row: cause for row, cause in piece.bad.items()}
            joined.repaired += [start + row for row in piece.repaired]
            start += len(piece.text)
        return joined

    def head(self, count: int) -> "Records":
        return Records(
            self.text[:count],
            {name: column[:count] for name, column in self.columns.items()},
            self.marks[:count],
            {row: cause for row, cause in self.bad.items() if row < count},
            [row for row in self.repaired if row < count],
        )


class Reader(Protocol):
    """A module that reads one format."""

    def read(self, span: Span, head: bytes, request: Request) -> Iterator[Records]:
        """The span's records in order. `head` is the start of the file."""

    def locate(self, span: Span, mark: int) -> str:
        """Where a record is in its file, such as "line 812"."""


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def _join(columns: list[Column]) -> Column:
    arrow = [column for column in columns if not isinstance(column, list)]
    if len(arrow) == len(columns) and len({column.type for column in arrow}) == 1:
        return pa.concat_arrays(arrow)
    return [value for column in columns for value in as_list(column)]
