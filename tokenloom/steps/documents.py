"""A block of documents on its way through the steps, and the account of its records."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.arrays import (
    Array,
    Ints,
    are_valid,
    from_strings,
    runs_of,
    table_of,
    to_numpy,
    to_strings,
)
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes, hash_each
from tokenloom.readers.base import Bad, Column, as_list, taker
from tokenloom.readers.units import Block
from tokenloom.steps.side_tables import SideTable
from tokenloom.terminal import one_line
from tokenloom.tokenizers.marked import MARK, in_order, spelled, spelled_sizes

BAD_RECORD = "bad_record"
EMPTY = "empty"
SAMPLES = 10
"""How many dropped records are saved for each source and reason."""
LONGEST_SAMPLE = 4000
"""How many characters of each are saved."""


@dataclass
class Ledger:
    """What has become of a block's records. A record is named by its position in the block."""

    block: Block
    origins: Hashes
    """The hash of each record's text as it was read."""
    skip: bool
    """Whether a bad record is counted and left out, rather than an error."""
    reasons: dict[int, str] = field(default_factory=dict)
    """For each record that has lost a document, why it lost the last one."""
    filled: set[str] = field(default_factory=set)
    """The columns and arrays that have had a value for any document."""
    presence: set[tuple[str, str, int, bool]] = field(default_factory=set)
    """A step's label, a column, a span, and whether its documents had a value: see `presence.py`."""
    record_signals: dict[str, Array] = field(default_factory=dict)
    """Like `Documents.signals`, but with a value for each record, which lasts through all stages."""
    dropped_before_join: dict[int, str] | None = None
    """After a join, the only records that the ledger knows to be dropped: see `members.py`."""
    timed_out: int = 0
    """How many documents a step dropped for taking too long, without making their records bad."""
    verdicts: pa.Table | None = None
    """What the corpus step before this stage decided, by each `document`'s position."""
    call: Callable[..., Any] | None = None
    """What filters and maps are called through, so that a worker can cache and check their results."""
    payload: dict[str, pa.Array] = field(default_factory=dict)
    """Columns that a stage's last steps hand to the part, for a sink or a corpus step."""
    types: dict[str, set[str]] = field(default_factory=dict)
    """The types of the values that those columns hold as text."""
    counters: Counter[str] = field(default_factory=Counter)
    side_rows: list[tuple[SideTable, pa.Table]] = field(default_factory=list)
    """With `counters`, what the steps of this stage report: see `side_tables.py`."""

    def add_rows(self, table: SideTable, records: Ints, **columns: Any) -> None:
        """Add a row to a side table for each of `records`, with its `position`, `file` and `record`."""
        files = self.block.spans[records].astype(np.int32)
        places = {"position": records, "file": files, "record": self.block.numbers[records]}
        self.side_rows.append((table, table_of(places | columns)))


@dataclass
class Documents:
    """Documents held column by column. Steps return new ones, and write drops in the `ledger`."""

    ledger: Ledger
    text: pa.LargeStringArray
    content: Hashes
    """The hash of each text."""
    records: Ints
    """The record that each came from, in rising order."""
    columns: dict[str, Column]
    arrays: dict[str, pa.LargeListArray] = field(default_factory=dict)
    """Tokens, masks and the like. Null for a document that no step has given this array."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """`split` and `stream`, where a step has set them."""
    notes: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    added: frozenset[str] = frozenset()
    """The names of the columns that steps have set."""
    signals: dict[str, Array] = field(default_factory=dict)
    """Numbers for the document table, from which corpus steps decide."""
    placed: pa.LargeBinaryArray | None = None
    """The marked text of each document in which steps have placed tokens, and null for the others.

    This is what the output gets: see `tokenizers/marked.py`. `text` has the tokens spelled out, and
    is never rearranged, so filters, dedup and the splits judge a file alike with and without `fim`.
    """
    members: pa.LargeListArray | None = None
    """After a join, what each document is made of: see `members.py`."""
    counted: pa.StructArray | None = None
    """The `tokens` that a step has counted, and a `key` that tells if the text has changed since."""

    @classmethod
    def of(cls, block: Block, skip: bool) -> Self:
        """One document for each record of the block that is not unwanted, bad or empty."""
        records = block.records
        origins = hash_texts(records.text)
        ledger = Ledger(block, origins, skip)
        rows = np.arange(len(block))
        documents = cls(ledger, records.text, origins, rows, records.columns, labels=records.labels)
        ledger.reasons.update(records.unwanted)
        wanted = documents.take(np.delete(rows, list(records.unwanted)))
        return wanted.reject(records.bad).without_empty()

    def __len__(self) -> int:
        return len(self.records)

    def place(self, row: int) -> str:
        """The file and line of a document's record, for a message."""
        place = self.ledger.block.place(self.records[row])
        return place if self.members is None else f"{place}, or a record that is joined to it"

    def take(self, rows: Ints) -> Self:
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(rows))):
            return self
        take = taker(rows)
        return replace(
            self,
            text=take(self.text),
            content=self.content[rows],
            records=self.records[rows],
            columns={name: take(column) for name, column in self.columns.items()},
            arrays={name: take(array) for name, array in self.arrays.items()},
            labels={name: take(labels) for name, labels in self.labels.items()},
            notes={name: have[rows] for name, have in self.notes.items()},
            signals={name: values[rows] for name, values in self.signals.items()},
            placed=None if self.placed is None else take(self.placed),
            members=None if self.members is None else take(self.members),
            counted=None if self.counted is None else take(self.counted),
        )

    def marked(self) -> list[bytes]:
        """Each document's marked text."""
        texts = self.text.view(pa.large_binary())
        if self.placed is None:
            return texts.to_pylist()
        both = zip(self.placed.to_pylist(), texts, strict=True)
        return [marked or text.as_py() for marked, text in both]

    def with_marked(self, marked: Sequence[bytes]) -> Self:
        """The documents with these marked texts, and the `text` and `content` that follow from them."""
        text = to_strings([spelled(in_order(each)) for each in marked])
        placed = pa.array([each if MARK in each else None for each in marked], pa.large_binary())
        return replace(self, text=text, content=hash_texts(text), placed=placed)

    def have_placed(self) -> NDArray[np.bool_]:
        return np.zeros(len(self), bool) if self.placed is None else are_valid(self.placed)

    def written_text(self) -> pa.LargeStringArray:
        """The texts as a dataset of documents stores them."""
        return self.text if self.placed is None else to_strings(list(map(spelled, self.marked())))

    def with_signals(self, signals: dict[str, Array]) -> Self:
        return replace(self, signals=self.signals | signals)

    def drop(self, which: NDArray[np.bool_], reason: str) -> Self:
        self.ledger.reasons.update(dict.fromkeys(self.records[which].tolist(), reason))
        return self.take(np.flatnonzero(~which))

    def reject(self, bad: dict[int, Bad]) -> Self:
        """Drop all the documents of these bad records, or raise if the job does not skip them."""
        if not bad:
            return self
        block = self.ledger.block
        if not self.ledger.skip:
            record, why = min(bad.items())
            raise TokenloomError(
                f"{block.place(record)}: {one_line(why.cause)}.\n"
                f"{why.remedy}, or pass --set on_error=skip to count it and go on."
            )
        block.records.bad.update(bad)
        return self.drop(np.isin(self.records, list(bad)), BAD_RECORD)

    def without_empty(self) -> Self:
        """Drop the documents that have neither text nor arrays, and note which columns are filled."""
        filled = self.ledger.filled
        filled.update(self.arrays)
        for name, column in self.columns.items():
            if name not in filled and any(value is not None for value in as_list(column)):
                filled.add(name)
        return self.drop((self.text_bytes() == 0) & ~self.have_arrays(), EMPTY)

    def dropped_records(self) -> dict[int, str]:
        """The reason of each record that no document is left of."""
        if self.ledger.dropped_before_join is not None:
            return self.ledger.dropped_before_join
        reasons = self.ledger.reasons
        alive = set(self.records.tolist()) if reasons else set()
        return {record: reason for record, reason in reasons.items() if record not in alive}

    def have_arrays(self) -> NDArray[np.bool_]:
        have = np.zeros(len(self), bool)
        for array in self.arrays.values():
            have |= are_valid(array)
        return have

    def text_bytes(self) -> Ints:
        return np.diff(from_strings(self.text)[1])

    def sizes(self, measure: str) -> Ints:
        """What each document costs a quota of `documents`, `tokens` or `bytes`."""
        if measure == "bytes":
            if self.placed is None:
                return self.text_bytes() + 1
            sizes = spelled_sizes(*from_strings(self.placed))
            return np.where(self.have_placed(), sizes, self.text_bytes()) + 1
        if measure == "tokens" and self.arrays:
            return np.diff(to_numpy(next(iter(self.arrays.values())).offsets))
        return np.full(len(self), measure == "documents", np.int64)


def hash_texts(text: pa.LargeStringArray) -> Hashes:
    return hash_each(runs_of(*from_strings(text)))
