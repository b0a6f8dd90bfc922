"""Sends each text to its host as a verdict, and joins the texts there."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import (
    Ints,
    column,
    from_strings,
    nest,
    one_chunk,
    sorted_by,
    table_of,
    to_strings,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.join.signals import HEADER, HEADER_BYTES, IMPLIED
from tokenloom.corpus.select.ranking import GROUP
from tokenloom.corpus.tables import CONTENT, ORIGIN, Corpus, firsts_of_records
from tokenloom.exchange.repartition import lazily
from tokenloom.readers.base import as_list
from tokenloom.steps.documents import Documents, hash_texts
from tokenloom.steps.members import MEMBER
from tokenloom.steps.step import Recipe, Step
from tokenloom.store.blocks import columns_in
from tokenloom.store.part import read_blocks
from tokenloom.store.values import decode, encode, encode_each
from tokenloom.tokenizers.marked import MARK, in_order, spelled

_BINARY = pa.large_binary()
_NOTES = "\0notes"
_NO_COLUMNS = encode({})


class _Numbering(NamedTuple):
    """For each chunk, the first ordinal, file and record."""

    ordinals: Ints
    files: Ints
    records: Ints


def to_hosts(assigned: Corpus) -> Corpus:
    """The verdicts, from the tables of `assign`. Each is a member, and has its host's `ordinal`."""
    chunks = assigned.catalog.chunks
    if not chunks:
        return assigned.with_tables(())
    firsts = np.array([(each.first_ordinal, each.first_file, each.first_record) for each in chunks])
    numbering = _Numbering(*firsts.T)
    placed = (lazily(_with_hosts_numbering, table, numbering) for table in assigned.tables)
    by_chunk = assigned.repartition(placed, "chunk", len(chunks), "chunk")
    return assigned.with_tables(lazily(_verdicts, rows, chunks[n]) for n, rows in by_chunk)


def _with_hosts_numbering(table: pa.Table, numbering: _Numbering) -> pa.Table:
    chunks = numbering.ordinals.searchsorted(column(table, "host"), "right") - 1
    files = numbering.files[chunks].astype(np.int32)
    return with_columns(table, first_file=files, first_record=numbering.records[chunks])


def _verdicts(assigned: pa.Table, chunk: StoredChunk) -> pa.Table:
    assigned = sorted_by(assigned, "ordinal")
    table = chunk.table.read()
    payload = chunk.payload.read()
    texts = []
    values: list[bytes] = []
    for block in map(decode, read_blocks([chunk.values])):
        own = payload.slice(len(values), len(block["text"]))
        if not len(own):
            continue
        text = block["text"].view(_BINARY)
        if block["placed"] is not None:
            text = pc.coalesce(block["placed"], text)
        nothing = to_strings([b""]).view(_BINARY)[0]
        texts.append(pc.binary_join_element_wise(one_chunk(own[HEADER]), text, nothing))
        values += _encoded_rows(block, own)
    records = np.cumsum(firsts_of_records(table)) - 1
    return table_of(
        {
            "ordinal": assigned["host"],
            "index": assigned["index"],
            "begins": assigned["begins"],
            "file": column(table, "file") + chunk.first_file - column(assigned, "first_file"),
            "record": column(table, "record")
            + chunk.first_record
            - column(assigned, "first_record"),
            "siblings": np.bincount(records)[records],
            **{name: table[name] for name in (*CONTENT, *ORIGIN, *GROUP, HEADER_BYTES)},
            "bytes": column(table, "bytes") - 1 + column(table, HEADER_BYTES),
            "text": pa.chunked_array(texts),
            "columns": to_strings(values).view(_BINARY),
        }
    )


def _encoded_rows(block: dict[str, Any], payload: pa.Table) -> list[bytes]:
    """For each document of a block, a mapping of its `_NOTES`, and of its columns' encoded values."""
    columns = columns_in(block)
    notes: list[list[str]] = [[] for _ in range(len(payload))]
    _, _, by_steps, _ = block["rest"]
    for note, have in by_steps.items():
        for row in np.flatnonzero(have).tolist():
            notes[row].append(note)
    encoded: dict[str, list[Any]] = {_NOTES: notes}
    for name, values in columns.items():
        if IMPLIED + name in payload.column_names:
            encoded[name] = payload[IMPLIED + name].to_pylist()
        else:
            encoded[name] = encode_each(as_list(values))
    rows = zip(*encoded.values(), strict=True)
    return encode_each(dict(zip(encoded, row, strict=True)) for row in rows)


@dataclass(frozen=True)
class JoinTexts(Step):
    """Replaces a block's documents by the joined ones that they host."""

    header_columns: Sequence[str]

    @property
    def recipe(self) -> Recipe:
        return {"join": ""}  # Its keys count through the verdicts.

    @property
    def reads(self) -> Sequence[str]:
        """The blocks must carry these, for `verify --sources` to make a header again."""
        return self.header_columns

    @property
    def implicit(self) -> Sequence[str]:
        return ()

    def __call__(self, documents: Documents) -> Documents:
        ledger = documents.ledger
        ledger.dropped_before_join = documents.dropped_records()
        ledger.reasons = dict(ledger.dropped_before_join)
        verdicts = ledger.verdicts
        ledger.verdicts = None
        if not verdicts:
            return documents.take(np.empty(0, np.int64))
        firsts = np.append(np.flatnonzero(column(verdicts, "begins")), len(verdicts))
        hosts = documents.take(column(verdicts, "document")[firsts[:-1]])
        marked = one_chunk(verdicts["text"])
        text, placed = _joined_texts(marked, firsts)

        merged = list(_merged_columns(verdicts["columns"].to_pylist(), firsts))
        names = dict.fromkeys([*documents.columns, *(n for each in merged for n in each.shared)])
        notes = sorted(set[str]().union(*(each.notes for each in merged)))
        unknown = np.zeros(len(verdicts), np.int64)
        members = with_columns(
            verdicts,
            marked_bytes=np.diff(from_strings(marked)[1]),
            offset=unknown,
            length=unknown,
            columns=to_strings([own for each in merged for own in each.own]).view(_BINARY),
        )
        return replace(
            hosts,
            text=text,
            content=hash_texts(text),
            placed=placed,
            columns={name: [each.shared.get(name) for each in merged] for name in names},
            notes={note: np.array([note in each.notes for each in merged]) for note in notes},
            added=hosts.added | (names.keys() - documents.columns.keys()),
            members=nest(members.select(MEMBER.names).cast(MEMBER), firsts),
        )


def _joined_texts(
    marked: pa.LargeBinaryArray, firsts: Ints
) -> tuple[pa.LargeStringArray, pa.LargeBinaryArray | None]:
    """`Documents.text` and `placed`, from the members' marked texts."""
    members = marked.to_pylist()
    groups = [members[start:stop] for start, stop in itertools.pairwise(firsts.tolist())]
    text = to_strings([b"".join(spelled(in_order(each)) for each in group) for group in groups])
    placed = [b"".join(group) if any(MARK in each for each in group) else None for group in groups]
    return text, pa.array(placed, _BINARY) if any(placed) else None


class _Merged(NamedTuple):
    shared: dict[str, Any]
    """A joined document's columns. One in which its members differ is null."""
    own: list[bytes]
    """For each member, an encoded mapping of its encoded values in those."""
    notes: set[str]


def _merged_columns(encoded: list[bytes], firsts: Ints) -> Iterator[_Merged]:
    for start, stop in itertools.pairwise(firsts.tolist()):
        rows = list(map(decode, encoded[start:stop]))
        notes = set[str]().union(*(row.pop(_NOTES) for row in rows))
        shared = {}
        differing = []
        for name in sorted(set[str]().union(*rows)):
            value, *others = {row.get(name) for row in rows}
            shared[name] = None if others else decode(value)
            if others:
                differing.append(name)
        own = [_NO_COLUMNS] * len(rows)
        if differing:
            own = encode_each(
                {name: row[name] for name in differing if name in row} for row in rows
            )
        yield _Merged(shared, own, notes)
