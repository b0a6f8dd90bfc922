"""What every kind of source takes and gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, to_arrow
from tokenloom.config.source import FormatConfig
from tokenloom.terminal import some

LARGEST_RECORD = 2**27
"""In bytes. Well above any book, and small enough that a worker can hold a few."""
EXCERPT = 10_000
"""How much of a bad record is saved."""

Column: TypeAlias = list[Any] | pa.Array
"""JSON's values stay Python objects, because their types may differ from record to record."""


@dataclass(frozen=True)
class Request:
    """What to read of each record."""

    text: str | None
    """None if the text is put together from `columns` afterwards."""
    columns: tuple[str, ...]
    block_bytes: int
    format: FormatConfig
    is_large: bool = False
    """Whether there is enough to read to repay loading a compiled kernel. Changes no result."""

    @property
    def wanted(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*([self.text] if self.text else []), *self.columns)))


@dataclass(frozen=True)
class Bad:
    """Why a record cannot be used."""

    cause: str
    excerpt: str = ""
    remedy: str = "Fix the record"

    @classmethod
    def of(cls, cause: str, content: bytes | str, remedy: str = "Fix the record") -> "Bad":
        start = content[:EXCERPT]
        raw = start if isinstance(start, bytes) else start.encode(errors="backslashreplace")
        return cls(cause, raw.decode(errors="backslashreplace"), remedy)

    @classmethod
    def lacking(cls, name: str, fields: Sequence[str], content: bytes | str = "") -> "Bad":
        has = some([f'"{field}"' for field in fields], 12) or "no fields"
        remedy = "Fix the record, choose another field with --text or the source's key `text`"
        return cls.of(f'there is no "{name}"; the record has {has}', content, remedy)


@dataclass
class Records:
    """Consecutive records. A bad one keeps its place, with empty text."""

    text: pa.LargeStringArray
    columns: dict[str, Column]
    marks: Ints
    """Where each record is, from 0: its line counted from its span's first, or its row."""
    bad: dict[int, Bad] = field(default_factory=dict)
    repaired: list[int] = field(default_factory=list)
    """The records in which a lone surrogate became U+FFFD."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """`split` and `stream`, if the source sets them."""
    lines: int = 0
    """How many marks these cover, where marks count from the start of a span."""
    noun: str = "line"
    """What the marks count."""
    fields: Callable[[int], Sequence[str]] = lambda row: ()
    """The names that a record has, for a message. Lost in a `join`."""

    @classmethod
    def join(cls, pieces: Sequence["Records"]) -> "Records":
        if len(pieces) == 1:
            return pieces[0]
        text = pa.concat_arrays([piece.text for piece in pieces])
        columns = {name: _join([p.columns[name] for p in pieces]) for name in pieces[0].columns}
        joined, start = cls(text, columns, np.concatenate([piece.marks for piece in pieces])), 0
        joined.labels = {name: _join([p.labels[name] for p in pieces]) for name in pieces[0].labels}
        for piece in pieces:
            joined.bad |= {start + row: bad for row, bad in piece.bad.items()}
            joined.repaired += [start + row for row in piece.repaired]
            joined.lines += piece.lines
            start += len(piece.text)
        return joined

    def between(self, start: int, stop: int) -> "Records":
        return Records(
            self.text[start:stop],
            {name: column[start:stop] for name, column in self.columns.items()},
            self.marks[start:stop],
            {row - start: bad for row, bad in self.bad.items() if start <= row < stop},
            [row - start for row in self.repaired if start <= row < stop],
            {name: labels[start:stop] for name, labels in self.labels.items()},
            self.lines if stop == len(self.text) else 0,
            self.noun,
        )

    def take(self, rows: Ints) -> "Records":
        """`rows` are in order, each once."""
        if len(rows) == len(self.text):
            return self
        positions = {row: number for number, row in enumerate(rows.tolist())}
        take = taker(rows)
        return replace(
            self,
            text=take(self.text),
            columns={name: take(column) for name, column in self.columns.items()},
            marks=self.marks[rows],
            bad={positions[row]: bad for row, bad in self.bad.items() if row in positions},
            repaired=[positions[row] for row in self.repaired if row in positions],
            labels={name: take(labels) for name, labels in self.labels.items()},
        )


class Span(Protocol):
    """A run of records that can be read on its own: part of a file, or a unit of a user's source."""

    @property
    def name(self) -> str:
        """Of its file, as the document table records it."""

    @property
    def continues(self) -> bool:
        """Whether the span before it is of the same file."""

    @property
    def size(self) -> int:
        """Its bytes in the store, or 0 if that is not known."""

    @property
    def work(self) -> int:
        """A guess at its bytes of text."""

    @property
    def identity(self) -> Any:
        """A JSON value that changes whenever its records may have."""

    def read(self, request: Request) -> Iterator[Records]: ...

    def marks_before(self, request: Request) -> int:
        """What makes its marks count from the start of the file. Slow, and only for an error."""


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def taker(rows: Ints) -> Callable[[Column], Any]:
    """What takes these rows from a column of either kind, and gives one of the same kind."""
    positions, indices = rows.tolist(), to_arrow(rows)

    def take(column: Column) -> Column:
        return [column[n] for n in positions] if isinstance(column, list) else column.take(indices)

    return take


def kind_of(value: Any) -> str:
    """A value's type, in JSON's words."""
    kinds = {dict: "an object", list: "an array", bool: "true or false", str: "a string"}
    kinds |= {int: "a number", float: "a number", type(None): "null"}
    return kinds.get(type(value), f"a {type(value).__name__}")


def not_text(name: str, value: Any) -> str:
    return f'"{name}" is {kind_of(value)}' + ("" if value is None else ", not a string")


def _join(columns: list[Column]) -> Column:
    arrow = [column for column in columns if not isinstance(column, list)]
    if len(arrow) == len(columns) and len({column.type for column in arrow}) == 1:
        return pa.concat_arrays(arrow)
    return [value for column in columns for value in as_list(column)]
