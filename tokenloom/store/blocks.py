"""Builds a unit's part from the blocks that have been through a stage, and loads them for the next.

A block is stored with its ledger, so that the next stage goes on where one left off.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import astuple
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, column, rows_of, table_of, to_arrow, with_columns
from tokenloom.document import LOSS_MASK
from tokenloom.readers.base import NOTES, Bad, Column, Records, Request, as_list
from tokenloom.readers.units import Block, Unit
from tokenloom.steps.documents import Documents, Ledger
from tokenloom.steps.members import first_members, without_columns
from tokenloom.steps.side_tables import SideTable
from tokenloom.steps.step import Recipe
from tokenloom.steps.streams import check_stream_count
from tokenloom.steps.tokenize import lengths_of, untrained_heads
from tokenloom.storage.segments import Segment
from tokenloom.store.kept import kept_sizes
from tokenloom.store.part import LENGTH, MEMBERS, PartWriter, Summary, Tally, read_blocks
from tokenloom.store.samples import Sampler
from tokenloom.store.values import UnstorableError, decode, encode, without_repeats
from tokenloom.terminal import inert

_MOST_WAITING_ROWS = 2**20
"""A side table's rows are held until there are this many, so that a part has few small tables."""
EVERY_ADDED = "every added column"
"""Among the columns to carry, stands for all those that steps have set."""


class PartBuilder:
    """`carried` names the columns that later stages need, and is None in a job's last stage."""

    def __init__(self, writer: PartWriter, carried: Collection[str] | None) -> None:
        self._writer = writer
        self._summary = writer.summary
        self._carried = carried
        self._sampler = Sampler()
        self._side_rows: dict[SideTable, list[pa.Table]] = defaultdict(list)

    def add(self, documents: Documents) -> None:
        self._add_side_rows(documents.ledger)
        self._count_records(documents.ledger.block)
        self._count_documents(documents)
        self._add_drops(documents)
        self._sampler.add(documents)
        if self._carried is not None:
            self._writer.add_block(dump_block(documents, self._carried))
        if len(documents):
            self._add_documents(documents)

    def finish(self, recipe: Recipe) -> Summary:
        for table in list(self._side_rows):
            self._write_side_rows(table)
        return self._writer.finish(self._sampler.chosen(), recipe)

    def _add_side_rows(self, ledger: Ledger) -> None:
        """Call this before the block's records are counted, to number them on from the last block's."""
        for table, rows in ledger.side_rows:
            if table.omits_bad_records and ledger.block.records.bad:
                is_bad = np.isin(column(rows, "position"), list(ledger.block.records.bad))
                rows = rows_of(rows, ~is_bad)
            if not len(rows):
                continue
            waiting = self._side_rows[table]
            in_unit = column(rows, "position") + self._summary.read
            waiting.append(with_columns(rows, position=in_unit))
            if table.shrink:
                waiting[:] = [table.shrink(pa.concat_tables(waiting))]
            if sum(map(len, waiting)) > _MOST_WAITING_ROWS:
                self._write_side_rows(table)

    def _write_side_rows(self, table: SideTable) -> None:
        rows = pa.concat_tables(self._side_rows.pop(table)).combine_chunks()
        self._writer.add_other(rows, self._summary.side_tables.setdefault(table.name, []))

    def _count_records(self, block: Block) -> None:
        """Count the block's records by their span, and save the bad ones."""
        records = block.records
        summary = self._summary
        summary.read += len(records.text)
        summary.lines += records.lines
        summary.repaired += len(records.repaired)
        summary.timed_out += sum(bad.timed_out for bad in records.bad.values())
        spans, counts = np.unique(block.spans, return_counts=True)
        for span, count in zip(spans.tolist(), counts.tolist(), strict=True):
            summary.spans.setdefault(span, Tally(block.nouns[span] == "file")).read += count
        skipped = []
        for row, bad in sorted(records.bad.items()):
            span = int(block.spans[row])
            tally = summary.spans[span]
            tally.bad += 1
            tally.cause = tally.cause or inert(bad.cause)
            place = {"span": span, "line": records.positions[row], "record": block.numbers[row]}
            skipped.append(place | {"cause": inert(bad.cause), "excerpt": bad.excerpt})
        if skipped:
            self._writer.add_other(pa.Table.from_pylist(skipped), summary.skipped)

    def _count_documents(self, documents: Documents) -> None:
        ledger = documents.ledger
        summary = self._summary
        if ledger.dropped_before_join is None:
            summary.kept += len(np.unique(documents.records))
        else:
            summary.kept += len(ledger.block) - len(ledger.dropped_before_join)
            summary.is_joined = True
        summary.filled |= ledger.filled
        summary.presence |= ledger.presence
        summary.timed_out += ledger.timed_out
        _add_counts(summary.counters, ledger.counters)
        for name, types in ledger.types.items():
            summary.types.setdefault(name, set()).update(types)
        notes = Counter({note: int(have.sum()) for note, have in documents.notes.items()})
        for of_document in filter(None, as_list(documents.columns.get(NOTES, []))):
            notes.update(set(of_document))
        _add_counts(summary.notes, notes)

    def _add_drops(self, documents: Documents) -> None:
        reasons = documents.dropped_records()
        if not reasons:
            return
        _add_counts(self._summary.dropped, Counter(reasons.values()))
        ledger = documents.ledger
        rows = np.array(sorted(reasons))
        drops = {
            "file": ledger.block.spans[rows].astype(np.int32),
            "record": ledger.block.numbers[rows],
            "origin_high": ledger.origins[rows, 0],
            "origin_low": ledger.origins[rows, 1],
            "reason": pa.array([reasons[row] for row in rows.tolist()], pa.string()),
        }
        self._writer.add_other(table_of(drops), self._summary.drops)

    def _add_documents(self, documents: Documents) -> None:
        """Add the documents' rows of the document table and of the payload, and their arrays."""
        ledger = documents.ledger
        records = documents.records
        arrays = documents.arrays if self._carried is None else {}
        identity = {
            "content_high": documents.content[:, 0],
            "content_low": documents.content[:, 1],
            "file": ledger.block.spans[records].astype(np.int32),
            "record": ledger.block.numbers[records],
        }
        origins = list(ledger.origins[records].T)
        if documents.members is not None:
            # Splits are drawn by the origin, so all the documents of a group are in one.
            firsts = first_members(documents.members)
            origins = [column(firsts, "group_high"), column(firsts, "group_low")]
            identity |= {name: column(firsts, name) for name in ("file", "record")}
            ledger.payload[MEMBERS] = without_columns(documents.members)
        table = identity | {
            "origin_high": origins[0],
            "origin_low": origins[1],
            "arrays_hash": np.zeros(len(documents), np.uint64),
            "length": documents.sizes("tokens"),
            "bytes": documents.sizes("bytes"),
            "label": self._label_numbers(documents),
            **kept_sizes(documents),
        }
        table |= {name: values[records] for name, values in ledger.record_signals.items()}
        self._summary.record_signals.update(ledger.record_signals)
        for name, lists in list(arrays.items())[1:]:
            table[LENGTH + name] = lengths_of(lists)
            ragged = np.flatnonzero(table[LENGTH + name] != table["length"])
            if len(ragged) and name not in self._summary.ragged:
                self._summary.ragged[name] = documents.place(ragged[0])
        if LOSS_MASK in arrays:
            table["untrained_head"] = untrained_heads(arrays[LOSS_MASK])
        payload = table_of(identity | ledger.payload)
        self._writer.add(table_of(table | documents.signals), payload, arrays)

    def _label_numbers(self, documents: Documents) -> Array:
        """Number each document's split and stream, by their place among the labels of the part."""
        unset = [None] * (len(documents) if documents.labels else 1)
        splits = documents.labels.get("split", unset)
        streams = documents.labels.get("stream", unset)
        labels = list(zip(splits, streams, strict=True))
        known = list(dict.fromkeys([*self._summary.labels, *labels]))
        check_stream_count(known, str(documents.ledger.block.unit))
        self._summary.labels = known
        number_of = {label: number for number, label in enumerate(known)}
        numbers = np.array([number_of[label] for label in labels], np.int32)
        return np.broadcast_to(numbers, len(documents))


def _add_counts(totals: dict[str, int], counts: Counter[str]) -> None:
    for name, count in counts.items():
        if count:
            totals[name] = totals.get(name, 0) + count


def dump_block(documents: Documents, carried: Collection[str]) -> bytes:
    """Encode a block, with only the columns in `carried`. What steps reported stays in this part."""
    ledger = documents.ledger
    block = ledger.block
    names = {*carried, *documents.added} if EVERY_ADDED in carried else set(carried)
    columns = {}
    rows_back = {}
    for name in [name for name in documents.columns if name in names]:
        # A later step may change a list or an object in place, so each piece gets its own.
        values, back = without_repeats(documents.columns[name], documents.records, (str, bytes))
        if back.any():
            rows_back[name] = back
        try:
            columns[name] = encode(values)
        except UnstorableError as error:
            raise UnstorableError(
                f'{block.unit}: the column "{name}" is needed after a corpus step, but {error}.'
            ) from None
    sampler = Sampler()
    sampler.add(documents)
    records = block.records
    return encode(
        {
            "records": [records.positions, records.repaired, int(records.lines)],
            "bad": {row: astuple(why) for row, why in records.bad.items()},
            "block": [block.spans, block.numbers, block.nouns],
            "origins": ledger.origins,
            "record signals": ledger.record_signals,
            "reasons": documents.dropped_records(),
            "filled": ledger.filled,
            "presence": sorted(ledger.presence),
            "timed out": ledger.timed_out,
            "samples": {sample["row"]: sample["text"] for sample in sampler.chosen()},
            "text": documents.text,
            "placed": documents.placed,
            "members": documents.members,
            "counted": documents.counted,
            "is joined": ledger.dropped_before_join is not None,
            "documents": [documents.content, documents.records],
            "columns": columns,
            "rows back": rows_back,
            "rest": [documents.arrays, documents.labels, documents.notes, documents.added],
        }
    )


def load_block(data: memoryview, unit: Unit, request: Request, skip: bool) -> Documents:
    stored = decode(data)
    text = stored["text"]
    content, owners = stored["documents"]
    positions, repaired, lines = stored["records"]

    # The records' own texts are gone, and are needed only for samples of what was dropped. A record
    # that is dropped from now on is shown by its first document.
    samples = stored["samples"]
    texts = pa.concat_arrays([text, pa.array([*samples.values(), ""], text.type)])
    shown = np.full(len(positions), len(texts) - 1)
    alive, firsts = np.unique(owners, return_index=True)
    shown[alive] = firsts
    shown[list(samples)] = len(text) + np.arange(len(samples))

    bad = {row: Bad(*why) for row, why in stored["bad"].items()}
    records = Records(texts.take(to_arrow(shown)), {}, positions, bad, repaired, {}, lines)
    spans, numbers, nouns = stored["block"]
    block = Block(records, spans, numbers, nouns, unit, request)
    ledger = Ledger(block, stored["origins"], skip, stored["reasons"], stored["filled"])
    ledger.record_signals = stored["record signals"]
    ledger.presence = set(stored["presence"])
    ledger.timed_out = stored["timed out"]
    documents = Documents(ledger, text, content, owners, columns_in(stored), *stored["rest"])
    documents.placed = stored.get("placed")
    documents.members = stored.get("members")
    documents.counted = stored.get("counted")
    if stored.get("is joined"):
        ledger.dropped_before_join = dict(ledger.reasons)
    return documents


def columns_in(stored: dict[str, Any]) -> dict[str, Column]:
    """The columns of a block that `dump_block` has encoded, once that is decoded."""
    columns = {name: decode(column) for name, column in stored["columns"].items()}
    for name, back in stored["rows back"].items():
        values = columns[name]
        columns[name] = [values[row - distance] for row, distance in enumerate(back.tolist())]
    return columns


def texts_in(blocks: Segment) -> pa.LargeStringArray:
    """The texts of all the documents in a chunk's values."""
    return pa.concat_arrays([decode(data)["text"] for data in read_blocks([blocks])])
