"""Accounts for the documents that the order stage drops, by the records that they came from."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import firsts_of, groups_of, rows_of, sorted_by, to_numpy, with_columns
from tokenloom.dataset.manifest import SourceCounts
from tokenloom.executors.base import in_order
from tokenloom.executors.repartition import Producer, Repartitioner
from tokenloom.stages.encode.samples import SAMPLES, sample_keys
from tokenloom.stages.order.catalog import Catalog, StoredChunk
from tokenloom.stages.order.duplicates import MATCH
from tokenloom.stages.order.tables import ADDRESS, ORIGIN, Fate, firsts_of_records
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store

_LISTED = ("file", "record", "fate", *MATCH)


@dataclass
class Losses:
    records: Counter[tuple[int, str]] = field(default_factory=Counter)
    """By source and reason."""
    samples: dict[tuple[int, str], dict[int, dict[str, int]]] = field(default_factory=dict)
    """Likewise, and then by key: where the document is."""
    matches: list[tuple[Segment, int]] = field(default_factory=list)
    """Tables of the duplicates, in input order, each with its length."""

    def add(self, later: "Losses") -> None:
        self.records += later.records
        self.matches += later.matches
        for kind, theirs in later.samples.items():
            self.samples[kind] = dict(
                sorted((theirs | self.samples.get(kind, {})).items())[:SAMPLES]
            )

    def subtract_from(self, counts: list[SourceCounts]) -> None:
        for (source, reason), count in self.records.items():
            dropped = Counter(counts[source]["dropped"]) + Counter({reason: count})
            counts[source]["dropped"] = dict(sorted(dropped.items()))
            counts[source]["kept"] -= count


def count_losses(
    judged: Iterable[Producer], catalog: Catalog, repartition: Repartitioner
) -> Losses:
    lost = (partial(_lost, table) for table in judged)
    tasks = (
        partial(
            _count, table, catalog.shelves[number], repartition.scratch / "matches" / str(number)
        )
        for number, table in repartition(lost, "shelf", len(catalog.shelves), "lost")
    )
    losses = Losses()
    for own in in_order(repartition.engine.run(tasks)):
        losses.add(own)
    repartition.discard("lost")
    return losses


def _lost(judged: Producer) -> pa.Table:
    table = judged()
    table = rows_of(table, to_numpy(table["fate"]) != Fate.kept)
    keys = sample_keys(*(to_numpy(table[name]) for name in ORIGIN))
    return with_columns(table.select([*ADDRESS, "source", *_LISTED]), key=keys)


def _count(lost: Producer, chunks: list[StoredChunk], to: Location) -> Losses:
    table, losses = sorted_by(lost(), "chunk", "row"), Losses()
    fates, rows = to_numpy(table["fate"]), to_numpy(table["row"])
    for number, own in groups_of(to_numpy(table["chunk"])):
        chunk = chunks[number - chunks[0].number]
        stored, each = chunk.table.read(), np.zeros(chunk.documents, np.uint8)
        each[rows[own]] = fates[own]
        starts = np.flatnonzero(
            firsts_of_records(*(to_numpy(stored[n]) for n in ("file", "record")))
        )
        # A record goes with the last of its documents to go.
        gone = np.maximum.reduceat(each, starts)[np.minimum.reduceat(each, starts) > Fate.kept]
        for fate, records in groups_of(gone):
            losses.records[chunk.source.number, Fate(fate).name] += len(records)

    shown = rows_of(table, fates != Fate.reference)
    shown = sorted_by(shown, "source", "fate", "key", "chunk", "row")
    shown = rows_of(shown, firsts_of(shown, "source", "fate", "key"))
    samples: dict[tuple[int, str], dict[int, dict[str, int]]] = defaultdict(dict)
    for _, own in groups_of(np.cumsum(firsts_of(shown, "source", "fate"))):
        for row in rows_of(shown, own[:SAMPLES]).to_pylist():
            samples[row["source"], Fate(row["fate"]).name][row["key"]] = row
    losses.samples = dict(samples)
    if len(matched := rows_of(table.select(_LISTED), to_numpy(table[MATCH[0]]) >= 0)):
        losses.matches.append((store(to, matched), len(matched)))
    return losses
