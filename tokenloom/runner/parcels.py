"""A unit's documents on their way from one pool of a chain to the next, as Arrow tables.

A block is a table of its documents, one of its records and one of its drops. A column of Python
values becomes an Arrow column too. Only values that neither Arrow nor MessagePack would
give back unchanged, such as objects of a user's classes, are pickled.
"""

import hashlib
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass, field
from typing import Any

import cloudpickle
import msgpack
import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, one_chunk
from tokenloom.executors.packed import pack, unpack
from tokenloom.readers.base import Bad, Column, Records, Request
from tokenloom.readers.units import Block, Unit
from tokenloom.steps.documents import Documents, Ledger
from tokenloom.steps.side_tables import SideTable
from tokenloom.storage.location import Location
from tokenloom.storage.segments import DamagedError, Segment, SegmentWriter
from tokenloom.store.cache import CacheCounts
from tokenloom.store.values import decode, encode

_MOST_SENT = 2**26
"""The bytes of a unit that go through Ray. The rest waits in scratch, so memory stays bounded."""
_OPTIONAL = ("placed", "members", "counted")
"""The fields of `Documents` that are an Arrow array or None."""
_PLAIN_TYPES = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}
_PLAIN = "plain"
_MSGPACK = "msgpack"
_PICKLED = "pickled"


class UnsendableError(Exception):
    """A column holds a value that cannot be sent to another process."""


@dataclass(frozen=True)
class ArrowBlock:
    """A block of `Documents`, without what the next pool has in its task."""

    documents: pa.Table
    records: pa.Table
    reasons: pa.Table
    payload: dict[str, pa.Table]
    """A table for each column, since each has the documents that its step saw."""
    verdicts: pa.Table | None
    side_rows: list[tuple[SideTable, pa.Table]]
    totals: bytes
    """In MessagePack: what is known of the whole block, or of a few of its records."""
    objects: bytes
    """The pickled values of the columns that have no other form."""

    @property
    def nbytes(self) -> int:
        tables = [self.documents, self.records, self.reasons, *self.payload.values()]
        tables += [rows for _, rows in self.side_rows]
        return sum(table.nbytes for table in tables) + len(self.totals) + len(self.objects)


@dataclass(frozen=True)
class Parcel:
    blocks: list[ArrowBlock] = field(default_factory=list)
    stored: list[tuple[Segment, bytes]] = field(default_factory=list)
    """Further blocks, each with its SHA-256. Others may write to scratch, and a pickle is code."""
    cache: Mapping[str, CacheCounts] = field(default_factory=dict)
    varying: frozenset[str] = frozenset()
    """These two are what the pools so far add to the unit's `Outcome`."""

    @classmethod
    def of(cls, blocks: Iterable[Documents], overflow: Location) -> "Parcel":
        parcel = cls()
        size = 0
        writer = None
        with ExitStack() as stack:
            for block in map(to_arrow_block, blocks):
                size += block.nbytes
                if size <= _MOST_SENT:
                    parcel.blocks.append(block)
                    continue
                writer = writer or SegmentWriter(overflow, stack.enter_context(overflow.create()))
                data = _to_stream(pack(block))
                writer.write(data)
                parcel.stored.append((writer.end(), hashlib.sha256(data).digest()))
        return parcel

    def documents(self, unit: Unit, request: Request) -> Iterator[Documents]:
        for block in self.blocks:
            yield from_arrow_block(block, unit, request)
        for segment, digest in self.stored:
            data = bytes(segment.view())  # A copy, which nobody can change after the check.
            if hashlib.sha256(data).digest() != digest:
                raise DamagedError.at(segment.location)
            yield from_arrow_block(unpack(pa.ipc.open_stream(data).read_all()), unit, request)


def to_arrow_block(documents: Documents) -> ArrowBlock:
    ledger = documents.ledger
    block = ledger.block
    records = block.records
    lists = _Lists({}, {})
    of_documents = {
        "text": documents.text,
        "content_high": documents.content[:, 0],
        "content_low": documents.content[:, 1],
        "record": documents.records,
        **{name: getattr(documents, name) for name in _OPTIONAL},
        **lists.to_arrow(_named("columns", documents.columns)),
        **lists.to_arrow(_named("labels", documents.labels)),
        **_named("arrays", documents.arrays),
        **_named("notes", documents.notes),
        **_named("signals", documents.signals),
    }
    of_records = {
        # The texts as they were read are for the samples of what is dropped.
        "text": None if records.text is documents.text else records.text,
        "origin_high": ledger.origins[:, 0],
        "origin_low": ledger.origins[:, 1],
        "span": block.spans,
        "number": block.numbers,
        "position": records.positions,
        **_named("signals", ledger.record_signals),
    }
    reasons = {
        "record": pa.array(ledger.reasons.keys(), pa.int64()),
        "reason": pa.array(ledger.reasons.values(), pa.string()),
    }
    totals = {
        "bad": {row: astuple(why) for row, why in records.bad.items()},
        "repaired": records.repaired,
        "lines": records.lines,
        "nouns": block.nouns,
        "skip": ledger.skip,
        "filled": ledger.filled,
        "presence": ledger.presence,
        "dropped before join": ledger.dropped_before_join,
        "timed out": ledger.timed_out,
        "types": ledger.types,
        "counters": dict(ledger.counters),
        "added": documents.added,
        "forms": lists.forms,
    }
    try:
        objects = cloudpickle.dumps(lists.objects)
    except Exception as error:
        raise UnsendableError from error
    payload = {name: _table({name: column}) for name, column in ledger.payload.items()}
    return ArrowBlock(
        _table(of_documents),
        _table(of_records),
        _table(reasons),
        payload,
        ledger.verdicts,
        ledger.side_rows,
        encode(totals),
        objects,
    )


def from_arrow_block(sent: ArrowBlock, unit: Unit, request: Request) -> Documents:
    totals = decode(sent.totals)
    lists = _Lists(totals["forms"], pickle.loads(sent.objects))
    of_documents = lists.from_arrow(_columns(sent.documents))
    of_records = _columns(sent.records)
    records = Records(
        text=of_records.get("text", of_documents["text"]),
        columns={},
        positions=_numpy(of_records["position"]),
        bad={row: Bad(*why) for row, why in totals["bad"].items()},
        repaired=totals["repaired"],
        lines=totals["lines"],
    )
    spans = _numpy(of_records["span"])
    numbers = _numpy(of_records["number"])
    reasons = sent.reasons.to_pydict()
    ledger = Ledger(
        block=Block(records, spans, numbers, totals["nouns"], unit, request),
        origins=_hashes(of_records, "origin"),
        skip=totals["skip"],
        reasons=dict(zip(reasons["record"], reasons["reason"], strict=True)),
        filled=totals["filled"],
        presence=totals["presence"],
        record_signals=_numpy_group("signals", of_records),
        dropped_before_join=totals["dropped before join"],
        timed_out=totals["timed out"],
        verdicts=sent.verdicts,
        payload={name: one_chunk(table[name]) for name, table in sent.payload.items()},
        types=totals["types"],
        counters=Counter(totals["counters"]),
        side_rows=list(sent.side_rows),
    )
    return Documents(
        ledger=ledger,
        text=of_documents["text"],
        content=_hashes(of_documents, "content"),
        records=_numpy(of_documents["record"]),
        columns=_group("columns", of_documents),
        arrays=_group("arrays", of_documents),
        labels=_group("labels", of_documents),
        notes=_numpy_group("notes", of_documents),
        added=totals["added"],
        signals=_numpy_group("signals", of_documents),
        **{name: of_documents.get(name) for name in _OPTIONAL},
    )


@dataclass(frozen=True)
class _Lists:
    """Turns the columns that are lists into Arrow's dictionary columns, and back.

    The dictionary has each object once, since all the pieces of a book may share a column that holds
    the whole.
    """

    forms: dict[str, str]
    """How each list's dictionary holds its values."""
    objects: dict[str, list[Any]]
    """The values of the lists whose form is `_PICKLED`. Their dictionaries have only nulls."""

    def to_arrow(self, columns: Mapping[str, Column]) -> dict[str, pa.Array]:
        converted = dict(columns)
        for name, column in columns.items():
            if isinstance(column, list):
                distinct = {id(value): value for value in column}
                numbers = {key: number for number, key in enumerate(distinct)}
                indices = pa.array([numbers[id(value)] for value in column], pa.int32())
                dictionary = self._dictionary(name, list(distinct.values()))
                converted[name] = pa.DictionaryArray.from_arrays(indices, dictionary)
        return converted

    def from_arrow(self, columns: Mapping[str, pa.Array]) -> dict[str, Any]:
        converted = dict(columns)
        for name, form in self.forms.items():
            values = (
                self.objects[name] if form == _PICKLED else columns[name].dictionary.to_pylist()
            )
            if form == _MSGPACK:
                values = list(map(decode, values))
            converted[name] = [values[number] for number in columns[name].indices.to_pylist()]
        return converted

    def _dictionary(self, name: str, values: list[Any]) -> pa.Array:
        types = set(map(type, values)) - {type(None)} or {str}
        if len(types) == 1 and types <= _PLAIN_TYPES.keys():
            with suppress(OverflowError, UnicodeEncodeError):
                self.forms[name] = _PLAIN
                return pa.array(values, _PLAIN_TYPES[types.pop()])
        # Arrow would turn 1 beside 0.5 into 1.0, and give each object the keys of all the others.
        with suppress(TypeError, ValueError, OverflowError):
            self.forms[name] = _MSGPACK
            packer = msgpack.Packer(strict_types=True, unicode_errors="surrogatepass")
            return pa.array(list(map(packer.pack, values)), pa.large_binary())
        self.forms[name] = _PICKLED
        self.objects[name] = values
        return pa.nulls(len(values), pa.large_binary())


def _named(group: str, columns: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{group}.{name}": column for name, column in columns.items()}


def _group(group: str, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `_named`."""
    prefix = f"{group}."
    return {name[len(prefix) :]: each for name, each in columns.items() if name.startswith(prefix)}


def _numpy_group(group: str, columns: Mapping[str, pa.Array]) -> dict[str, Array]:
    return {name: _numpy(column) for name, column in _group(group, columns).items()}


def _numpy(column: pa.Array) -> Array:
    return column.to_numpy(zero_copy_only=False, writable=True)


def _hashes(columns: Mapping[str, pa.Array], name: str) -> Array:
    return np.column_stack([_numpy(columns[f"{name}_high"]), _numpy(columns[f"{name}_low"])])


def _table(columns: Mapping[str, Any]) -> pa.Table:
    """A table of the columns that are not None."""
    return pa.table({name: column for name, column in columns.items() if column is not None})


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return {name: one_chunk(table[name]) for name in table.column_names}


def _to_stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue()
