"""Runs corpus operators, delivers their verdicts, and accounts for the records that they drop."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    column,
    expand,
    firsts_of,
    groups_of,
    offsets_of,
    rows_of,
    sorted_by,
    table_of,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.dedup.held_out import REFERENCE
from tokenloom.corpus.join.losses import lost_records, members_of_rows
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.select.sampling import totals
from tokenloom.corpus.tables import ADDRESS, ORIGIN, Corpus, firsts_of_records, is_kept, times_of
from tokenloom.exchange.repartition import PARTITION, Producer, lazily
from tokenloom.steps.documents import SAMPLES, Documents
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter, store
from tokenloom.store.samples import sample_keys

MATCH = ("match_file", "match_record")
"""The columns in which dedup notes a duplicate's survivor. They are -1 for other documents."""
Samples = dict[tuple[int, str], dict[int, dict[str, Any]]]
"""The rows of the documents to show, by source and reason and then by their sample key."""


@dataclass
class Losses:
    records: Counter[tuple[int, str]] = field(default_factory=Counter)
    """How many records were dropped, by source and reason."""
    samples: Samples = field(default_factory=dict)
    matches: list[tuple[Producer, int]] = field(default_factory=list)
    """Tables of the duplicates, in the input's order, each with its length."""
    drops: list[tuple[Producer, int]] = field(default_factory=list)
    """Likewise of the dropped records."""
    members: list[Producer] = field(default_factory=list)
    """Tables of the members of dropped documents. Their records are yet to be counted."""

    def add(self, later: "Losses") -> None:
        self.records += later.records
        self.matches += later.matches
        self.drops += later.drops
        self.members += later.members
        for kind, theirs in later.samples.items():
            both = theirs | self.samples.get(kind, {})
            self.samples[kind] = dict(sorted(both.items())[:SAMPLES])


def judge(
    corpus: Corpus, operator: CorpusOperator, folder: Location
) -> tuple[dict[int, list[Segment]], Losses]:
    """The verdicts on each part for the operator's `apply`, and the rows that `decide` dropped.

    Both are stored in `folder`.
    """
    corpus = operator.decide(corpus)
    losses = Losses()
    if corpus.has_drops:
        corpus = corpus.stored()
        losses = count_losses(corpus, folder / "duplicates")
    return _deliver(corpus.map(operator.verdicts), folder / "verdicts"), losses


def select(
    corpus: Corpus,
    operators: Sequence[CorpusOperator],
    keep_in: Location,
    lost_members: Sequence[Producer] = (),
) -> tuple[Corpus, Losses]:
    """The corpus with a row for each time that a document is to be written, and what was dropped.

    The sources' counts are brought up to date. The lists of duplicates are stored in `keep_in`.
    `lost_members` are those of the joined documents that steps have dropped.
    """
    for operator in operators:
        corpus = operator.decide(corpus)
    losses = Losses()
    if corpus.has_drops:
        corpus = corpus.stored()
        losses = count_losses(corpus, keep_in)
    for table, records in lost_records([*lost_members, *losses.members], corpus, keep_in):
        losses.drops.append((table.read, records.total()))
        losses.records += records
    counts = list(corpus.counts.values())
    for (number, reason), count in losses.records.items():
        dropped = Counter(counts[number]["dropped"]) + Counter({reason: count})
        counts[number]["dropped"] = dict(sorted(dropped.items()))
        counts[number]["kept"] -= count
    if not corpus.has_drops:
        return corpus, losses
    sizes = totals(corpus)
    documents = sizes.of_strata["documents"].reshape(len(counts), -1).sum(1)
    tokens = sizes.of_strata["tokens"].reshape(len(counts), -1).sum(1)
    for number, source in enumerate(counts):
        source.update({"documents": int(documents[number]), "tokens": int(tokens[number])})
    # Copies make a table larger, so its rows are dealt to several tasks.
    has_epochs = corpus.epochs.max() > 1
    portions = [
        corpus.buckets_for(size) if has_epochs else 1 for _, size in sorted(sizes.of_tables.items())
    ]
    survivors = (
        lazily(_survivors, table, portion, count, has_epochs)
        for table, count in zip(corpus.tables, portions, strict=True)
        for portion in range(count)
    )
    corpus = replace(corpus, tables=survivors)
    if corpus.rerouting:
        streams, move = corpus.rerouting
        corpus = replace(corpus.map(move), catalog=replace(corpus.catalog, streams=streams))
    return corpus, losses


def _survivors(table: pa.Table, portion: int, portions: int, has_epochs: bool) -> pa.Table:
    """Of the table with a row for each epoch of each document, one of `portions` equal runs."""
    before = offsets_of(times_of(table))
    total = int(before[-1])
    bounds = before.clip(total * portion // portions, total * (portion + 1) // portions)
    rows, turns = expand(np.diff(bounds))
    if not has_epochs:
        return rows_of(table, rows)
    epoch = turns + (bounds - before)[rows]
    return with_columns(rows_of(table, rows), epoch=epoch.astype(np.int32))


def count_losses(corpus: Corpus, keep_in: Location) -> Losses:
    """What a stored corpus has dropped. The lists of records are written in `keep_in`."""
    groups = corpus.catalog.groups
    lost = corpus.repartition(corpus.map(_lost).tables, "group", len(groups), "lost")
    tasks = (partial(_count, t, groups[n], corpus.reasons, keep_in / str(n)) for n, t in lost)
    losses = Losses()
    for of_group in corpus.run("counting", tasks):
        losses.add(of_group)
    return losses


def as_drops(places: pa.Table, first_file: int, first_record: int, reasons: pa.Array) -> pa.Table:
    """A table of dropped records, from their places as a part numbers them."""
    file = column(places, "file") + np.int32(first_file)
    record = column(places, "record") + first_record
    return table_of({"file": file, "record": record, "reason": reasons})


def _lost(table: pa.Table) -> pa.Table:
    table = rows_of(table, ~is_kept(table))
    names = [*ADDRESS, "source", "file", "record", "reason", *MATCH]
    keys = sample_keys(*(column(table, name) for name in ORIGIN))
    return with_columns(table.select([n for n in names if n in table.column_names]), key=keys)


def _count(
    lost: Producer, chunks: list[StoredChunk], reasons: tuple[str, ...], to: Location
) -> Losses:
    table = sorted_by(lost(), "chunk", "row")
    losses = Losses(samples=_samples(table, reasons))
    drops = []
    members = []
    for number, of_chunk in groups_of(column(table, "chunk")):
        chunk = chunks[number - chunks[0].number]
        rows = table[of_chunk[0] : of_chunk[-1] + 1]
        if chunk.is_joined:
            members.append(members_of_rows(chunk, rows, reasons))
            continue
        places, codes = _lost_records(chunk, rows)
        names = pa.array(reasons).take(codes)
        drops.append(as_drops(places, chunk.first_file, chunk.first_record, names))
        for code, records in groups_of(codes):
            losses.records[chunk.source, reasons[code]] += len(records)
    if members:
        losses.members.append(store(to / "members", pa.concat_tables(members)).read)
    if losses.records:
        stored = store(to / "drops", pa.concat_tables(drops))
        losses.drops.append((stored.read, losses.records.total()))
    if MATCH[0] in table.column_names:
        matched = rows_of(table, column(table, MATCH[0]) >= 0)
        if len(matched):
            names = pa.array(reasons).take(matched["reason"])
            listed = with_columns(matched.select(["file", "record", *MATCH]), reason=names)
            losses.matches.append((store(to / "matches", listed).read, len(matched)))
    return losses


def _lost_records(chunk: StoredChunk, lost: pa.Table) -> tuple[pa.Table, Array]:
    """The places of a chunk's records that have no document left, and the code of each one's reason."""
    documents = chunk.table.read()
    codes = np.zeros(chunk.documents, np.uint8)
    codes[column(lost, "row")] = column(lost, "reason")
    starts = np.flatnonzero(firsts_of_records(documents))
    is_gone = np.minimum.reduceat(codes, starts) > 0
    # A record is dropped for the reason of the last of its documents to go.
    return rows_of(documents, starts[is_gone]), np.maximum.reduceat(codes, starts)[is_gone]


def _samples(lost: pa.Table, reasons: tuple[str, ...]) -> Samples:
    """A reference was never meant to be written, so none is shown."""
    is_shown = np.array([reason != REFERENCE for reason in reasons])
    shown = rows_of(lost, is_shown[column(lost, "reason")])
    shown = sorted_by(shown, "source", "reason", "key", "chunk", "row")
    shown = rows_of(shown, firsts_of(shown, "source", "reason", "key"))
    samples: Samples = {}
    for _, of_reason in groups_of(np.cumsum(firsts_of(shown, "source", "reason"))):
        for row in rows_of(shown, of_reason[:SAMPLES]).to_pylist():
            row["reason"] = reasons[row["reason"]]
            samples.setdefault((row["source"], row["reason"]), {})[row["key"]] = row
    return samples


def _deliver(verdicts: Corpus, to: Location) -> dict[int, list[Segment]]:
    """Stores tables of verdicts in order in `to`, and returns those of each part, by its position."""
    catalog = verdicts.catalog
    first_ordinals: dict[int, int] = {}
    for chunk in catalog.chunks:
        first_ordinals.setdefault(chunk.part, chunk.first_ordinal)
    starts = np.array([group[0].first_ordinal for group in catalog.groups], np.int64)
    by_group = verdicts.repartition.by_range(verdicts.tables, "ordinal", starts, "verdicts")
    tasks = (
        lazily(_store, table, [(c, first_ordinals[c.part]) for c in catalog.groups[n]], to / str(n))
        for n, table in by_group
    )
    of_parts: dict[int, list[Segment]] = {}
    for stored in verdicts.run("delivering", tasks):
        for part, segment in stored:
            of_parts.setdefault(part, []).append(segment)
    return of_parts


def with_verdicts(blocks: Iterable[Documents], segments: list[Segment]) -> Iterator[Documents]:
    """Puts in the ledger of each of a part's blocks the verdicts on its documents."""
    tables = map(Segment.read, segments)
    waiting = next(tables, None)
    first = 0
    for documents in blocks:
        end = first + len(documents)
        if waiting is not None:
            while column(waiting, "document").max(initial=-1) < end:
                if (more := next(tables, None)) is None:
                    break
                waiting = pa.concat_tables([waiting, more]).combine_chunks()
            rows = column(waiting, "document") - first
            count = int(np.searchsorted(rows, len(documents)))
            documents.ledger.verdicts = with_columns(waiting[:count], document=rows[:count])
            waiting = waiting[count:]
        first = end
        yield documents


def _store(
    verdicts: pa.Table, chunks: list[tuple[StoredChunk, int]], to: Location
) -> list[tuple[int, Segment]]:
    """Stores one segment for each chunk, which is given with its part's first ordinal.

    Documents are numbered within their part, so a segment's checksum changes only with its verdicts.
    """
    order = np.lexsort([column(verdicts, "index"), column(verdicts, "ordinal")])
    ordinals = column(verdicts, "ordinal")[order]
    table = verdicts.drop_columns(["ordinal", "index", PARTITION]).combine_chunks()
    starts = [chunk.first_ordinal for chunk, _ in chunks]
    stored = []
    with to.create() as file:
        writer = SegmentWriter(to, file)
        for number, rows in groups_of(np.searchsorted(starts, ordinals, "right") - 1):
            chunk, first = chunks[number]
            of_chunk = with_columns(rows_of(table, order[rows]), document=ordinals[rows] - first)
            stored.append((chunk.part, writer.add(of_chunk)))
    return stored
