"""The types that all readers share: the request, the records it yields, and the span protocol."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, to_arrow
from tokenloom.config.source import FormatConfig
from tokenloom.errors import TokenloomError
from tokenloom.readers.naming import Naming
from tokenloom.readers.partitions import Partitions
from tokenloom.terminal import some

LARGEST_RECORD = 2**27
"""The size limit in bytes: well above any book, and small enough that a worker can hold a few."""
EXCERPT = 10_000
"""How many bytes or characters of a bad record are saved."""
CHAT_FIELDS = ("messages", "conversations", "conversation", "chat")
"""The usual names of the field that holds a chat."""
NOTES = "the notes"
"""A column with a list of notes, or None, for each document. They are counted as steps' notes are."""
_KINDS: dict[type, str] = {dict: "an object", list: "an array", bool: "true or false"}
_KINDS |= {str: "a string", int: "a number", float: "a number", type(None): "null"}
_QUESTIONS = ("instruction", "question", "query", "problem")
_DETAILS = ("input", "context")
_ANSWERS = ("output", "response", "answer", "solution", "completion")

T = TypeVar("T")
Column: TypeAlias = list[Any] | pa.Array
"""One field's values. Those from JSON are a list, since their types may differ between records."""


@dataclass(frozen=True)
class Request:
    """Tells a reader which fields to read, how to parse files, and how large a block is."""

    text: str | None
    """The field that holds the text, or None if the text is built from `columns` afterwards."""
    columns: tuple[str, ...]
    block_bytes: int
    format: FormatConfig
    needed: tuple[str, ...] = ()
    """The fields that the text comes from. An object with none of them is not a record."""
    partitions: Partitions = field(default_factory=Partitions)
    is_large: bool = False
    """Whether the input is large enough to be worth loading a compiled kernel. Affects only speed."""
    refuses_html: bool = False
    """Whether a web page is an error, since nothing would extract its text."""
    is_tree: bool = False
    """Whether the files are those of repositories, which the job joins. Each is one record, whatever
    tables, copies or splits a repository holds."""
    also: str | None = None
    """A regular expression. Any field in whose name it is found is read as a column too."""
    naming: Naming | None = None
    """Gives the columns `source`, `file` and `folder`, if the job takes any of them."""

    def including(self, names: Iterable[str]) -> "Request":
        """The request for records that have these fields, with those that `also` matches."""
        found = {name for name in names if self.also and re.search(self.also, name)}
        return replace(self, columns=(*self.columns, *sorted(found - {*self.columns})))

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names of all fields to read, without repeats, the text first."""
        return tuple(dict.fromkeys((*([self.text] if self.text else []), *self.columns)))


@dataclass(frozen=True)
class Bad:
    """A record that cannot be used: the cause, the start of its content, and how to fix it."""

    cause: str
    excerpt: str = ""
    remedy: str = "Fix the record"
    timed_out: bool = False
    """Whether a step timed out on the record. Another run may succeed."""

    @classmethod
    def of(cls, cause: str, content: bytes | str, remedy: str = "Fix the record") -> "Bad":
        """A `Bad` with an excerpt of `content`, in which invalid UTF-8 is escaped."""
        start = content[:EXCERPT]
        raw = start if isinstance(start, bytes) else start.encode(errors="backslashreplace")
        return cls(cause, raw.decode(errors="backslashreplace"), remedy)

    @classmethod
    def lacking(cls, name: str, fields: Sequence[str], content: bytes | str = "") -> "Bad":
        """A `Bad` for a record that has `fields`, but not the field `name`."""
        present = some([f'"{field}"' for field in fields], 12) or "no fields"
        remedy = "Fix the record, choose another field with --text or the source's key `text`"
        cause = f'there is no "{name}"; the record has {present}'
        return cls.of(cause, content, advice_on_chats(fields) or remedy)


@dataclass
class Records:
    """A batch of consecutive records, by column. A bad record keeps its row, with empty text."""

    text: pa.LargeStringArray
    columns: dict[str, Column]
    positions: Ints
    """Each record's line or row, from 0. Add `Span.positions_before` for its place in the file."""
    bad: dict[int, Bad] = field(default_factory=dict)
    """The records that cannot be used, by their row in this batch."""
    repaired: list[int] = field(default_factory=list)
    """The rows in which a lone surrogate became U+FFFD."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """Each record's `split` and `stream`, if a custom source sets them."""
    lines: int = 0
    """How many lines or rows the batch covers, blank ones too. 0 if positions are file-wide."""
    noun: str = "line"
    """What `positions` count, for messages: "line", "row", "item", "record" or "file"."""
    fields: Callable[[int], Sequence[str]] = lambda row: ()
    """Returns the field names of the record in a row, for messages. `join` does not keep it."""
    unwanted: dict[int, str] = field(default_factory=dict)
    """The drop reason of each row that is sound but holds no document, such as a crawl's images.
    Its text describes it, for the samples of what was dropped."""

    @classmethod
    def join(cls, batches: Sequence["Records"]) -> "Records":
        if len(batches) == 1:
            return batches[0]
        text = pa.concat_arrays([batch.text for batch in batches])
        joined = cls(text, {}, np.concatenate([batch.positions for batch in batches]))
        for name in batches[0].columns:
            joined.columns[name] = join_columns([batch.columns[name] for batch in batches])
        for name in batches[0].labels:
            joined.labels[name] = [label for batch in batches for label in batch.labels[name]]
        start = 0
        for batch in batches:
            joined.bad |= {start + row: bad for row, bad in batch.bad.items()}
            joined.unwanted |= {start + row: reason for row, reason in batch.unwanted.items()}
            joined.repaired += [start + row for row in batch.repaired]
            joined.lines += batch.lines
            start += len(batch.text)
        return joined

    def between(self, start: int, stop: int) -> "Records":
        """The records in rows `start` to `stop`."""
        return Records(
            self.text[start:stop],
            {name: column[start:stop] for name, column in self.columns.items()},
            self.positions[start:stop],
            {row - start: bad for row, bad in self.bad.items() if start <= row < stop},
            [row - start for row in self.repaired if start <= row < stop],
            {name: labels[start:stop] for name, labels in self.labels.items()},
            self.lines if stop == len(self.text) else 0,
            self.noun,
            unwanted={n - start: why for n, why in self.unwanted.items() if start <= n < stop},
        )

    def take(self, rows: Ints) -> "Records":
        """The records in `rows`, which must be ascending and without repeats."""
        if len(rows) == len(self.text):
            return self
        new_row = {row: number for number, row in enumerate(rows.tolist())}
        take = taker(rows)
        return replace(
            self,
            text=take(self.text),
            columns={name: take(column) for name, column in self.columns.items()},
            positions=self.positions[rows],
            bad={new_row[row]: bad for row, bad in self.bad.items() if row in new_row},
            unwanted={new_row[row]: why for row, why in self.unwanted.items() if row in new_row},
            repaired=[new_row[row] for row in self.repaired if row in new_row],
            labels={name: take(labels) for name, labels in self.labels.items()},
        )


class Span(Protocol):
    """Records that can be read on their own: a byte range of a file, or a custom source's unit."""

    @property
    def name(self) -> str:
        """The name of the span's file, as the document table records it."""

    @property
    def continues(self) -> bool:
        """Whether the span continues the file of the previous span."""

    @property
    def size(self) -> int:
        """The span's size in storage, in bytes, or 0 if that is unknown."""

    @property
    def work(self) -> int:
        """An estimate of the bytes of text in the span, used to size units."""

    @property
    def key(self) -> tuple[str, int, int]:
        """A name, a start and a stop that stay the same when the file is touched or its project moved."""

    @property
    def identity(self) -> Any:
        """A JSON value that changes whenever the span's records may have changed."""

    def read(self, request: Request) -> Iterator[Records]: ...

    def positions_before(self, request: Request) -> int:
        """The offset that makes `Records.positions` count from the start of the file.

        This may read all of the file before the span, so use it only for error messages.
        """


def in_batches(
    items: Iterable[T], size_of: Callable[[T], int], full: int
) -> Iterator[tuple[int, list[T]]]:
    """Yield runs of items whose size reaches `full`, each with the index of its first item."""
    batch: list[T] = []
    first = size = 0
    try:
        for item in items:
            batch.append(item)
            size += size_of(item)
            if size >= full:
                yield first, batch
                first += len(batch)
                batch = []
                size = 0
    except TokenloomError:
        if batch:  # These records may fill a quota, in which case the error does not matter.
            yield first, batch
        raise
    if batch:
        yield first, batch


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def taker(rows: Ints) -> Callable[[Column], Any]:
    """A function that selects `rows` from a column, whether it is a list or an Arrow array."""
    positions = rows.tolist()
    indices = to_arrow(rows)

    def take(column: Column) -> Column:
        return [column[n] for n in positions] if isinstance(column, list) else column.take(indices)

    return take


def kind_of(value: Any) -> str:
    """A value's JSON type as a phrase for messages, such as "an object"."""
    return _KINDS.get(type(value)) or f"a {type(value).__name__}"


def advice_on_chats(fields: Sequence[str]) -> str | None:
    """What to tell a user who asked for text from records with these fields, if they are chats."""
    if "chosen" in fields and "rejected" in fields:
        prompt = _first_present(("prompt", *CHAT_FIELDS, *_QUESTIONS), fields)
        keys = {"prompt": prompt} if prompt else {}
        keys |= {"chosen": "chosen", "rejected": "rejected"}
        return (
            "If these are preference pairs, give the source "
            + ", ".join(f"`{key}: {column}`" for key, column in keys.items())
            + f" (for build, {' '.join(f'--set sources.main.{k}={v}' for k, v in keys.items())})"
        )
    if name := _first_present(CHAT_FIELDS, fields):
        return (
            f"If these are chats, give the source `messages: {name}` "
            f"(for build, --set sources.main.messages={name})"
        )
    asked = _first_present(_QUESTIONS, fields)
    detail = _first_present(_DETAILS, fields)
    answer = _first_present(_ANSWERS, fields)
    if asked and answer:
        if not detail and (asked, answer) == ("instruction", "output"):
            detail = "input"  # Alpaca's records leave it out where it is empty.
        content = f"{{{asked}}}" + (f"\\n\\n{{{detail}}}" if detail else "")
        chat = (
            f'[{{role: user, content: "{content}"}}, {{role: assistant, content: "{{{answer}}}"}}]'
        )
        return (
            f"If these are questions and answers, give the source `messages: {chat}` "
            f"(for build, --set 'sources.main.messages={chat}')"
        )
    if answer and "prompt" in fields:
        return (
            f"If these are prompts and answers, give the source `prompt: prompt` and `completion: {answer}` "
            f"(for build, --set sources.main.prompt=prompt --set sources.main.completion={answer})"
        )
    return None


def _first_present(names: Sequence[str], fields: Sequence[str]) -> str | None:
    return next((name for name in names if name in fields), None)


def choose_column(names: Sequence[str]) -> str:
    """The end of a message that has listed the columns of a file without the text."""
    if {"position", "length", "content_hash"} <= set(names):
        return (
            ". This is a table of a dataset of tokens. To read its texts, give the dataset's own "
            "folder as the path, and name the split with hub_split."
        )
    advice = advice_on_chats(names)
    return f". {advice}." if advice else ": choose one with --text, or the source's key `text`."


def not_text(name: str, value: Any) -> str:
    """The message for a field whose value should be a string and is not."""
    return f'"{name}" is {kind_of(value)}' + ("" if value is None else ", not a string")


def join_columns(columns: list[Column]) -> Column:
    """Concatenate columns: as Arrow if all have the same Arrow type, and otherwise as a list."""
    arrow = [column for column in columns if not isinstance(column, list)]
    if len(arrow) == len(columns) and len({column.type for column in arrow}) == 1:
        return pa.concat_arrays(arrow)
    return [value for column in columns for value in as_list(column)]
