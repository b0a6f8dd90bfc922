"""Reads chunks' tables of documents into the form that the order stage works on."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, offsets_of, table_of, to_numpy
from tokenloom.config.pack import PackConfig
from tokenloom.executors.repartition import Producer, batches, read_all
from tokenloom.hashing import mix
from tokenloom.stages.encode.named_arrays import UNMASKED
from tokenloom.stages.encode.part import LENGTH
from tokenloom.stages.order.catalog import Catalog, StoredChunk

CONTENT = ("content_high", "content_low")
ORIGIN = ("origin_high", "origin_low")
ADDRESS = ("shelf", "chunk", "row")
_EVERY_JOB = (*CONTENT, *ORIGIN, *ADDRESS, "arrays_hash", "length", "stream", "source_rank")
_HELD_OUT, _TRAINED = 2**16, 2**17


class Fate(IntEnum):
    """What becomes of a document, in the order that it is decided. The names are the reasons."""

    kept = 0
    reference = 1
    duplicate = 2
    near_duplicate = 3
    too_long = 4
    nothing_to_train_on = 5
    quota = 6
    budget = 7


@dataclass(frozen=True)
class Loading:
    is_train: Array
    """For each stream."""
    choosing: bool
    """Whether the order stage may drop or repeat documents, and needs the columns for that."""
    pack: PackConfig

    def producers(self, catalog: Catalog, most: int) -> Iterator[Producer]:
        shelved = ((n, chunk) for n, shelf in enumerate(catalog.shelves) for chunk in shelf)
        for some in batches(shelved, lambda pair: pair[1].documents, most):
            yield partial(self.load, some)

    def load(self, chunks: list[tuple[int, StoredChunk]]) -> pa.Table:
        """Given each chunk with the number of its shelf."""
        stored = read_all([chunk.table for _, chunk in chunks])
        return pa.concat_tables(map(self._table, chunks, stored))

    def _table(self, shelved: tuple[int, StoredChunk], table: pa.Table) -> pa.Table:
        (shelf, chunk), count = shelved, len(table)
        columns = {name: to_numpy(table[name]) for name in table.column_names}
        source, labels, splits = chunk.source, columns["label"], _splits(columns, chunk)
        columns["stream"] = chunk.streams[labels, splits].astype(np.int32)
        columns["row"] = np.arange(count, dtype=np.int32)
        constant = {"shelf": shelf, "chunk": chunk.number, "source_rank": source.rank}
        columns |= {name: np.full(count, value, np.int32) for name, value in constant.items()}
        made = {name: columns[name] for name in _EVERY_JOB}
        made["ordinal"] = np.arange(count) + chunk.first_document
        if self.choosing:
            # Held out by the job, not by the draw: or a page with many copies would always be.
            trains = self.is_train[chunk.streams[labels, splits if source.measure else -1]]
            standing = np.where(trains, _TRAINED, _HELD_OUT) * (not source.is_reference)
            made |= {
                "source": np.full(count, source.number, np.int32),
                "priority": (standing + source.priority).astype(np.int32),
                "fate": np.full(count, Fate.reference * source.is_reference, np.uint8),
                "bytes": columns["bytes"],
                "file": columns["file"] + np.int32(chunk.first_file),
                "record": columns["record"] + chunk.first_record,
            }
        if not self.pack.end_to_end:
            made["untrained_head"] = columns.get("untrained_head", np.full(count, UNMASKED))
            made["beyond"] = np.zeros(count, np.int64)
            for name, width in self.pack.widths.items():
                made["beyond"] += np.maximum(columns.get(LENGTH + name, 0) - width, 0)
        return table_of(made)


def firsts_of_records(file: Array, record: Array) -> Array:
    """Which of a chunk's documents are the first of their record."""
    return (np.diff(file, prepend=-1) != 0) | (np.diff(record, prepend=-1) != 0)


def _splits(columns: dict[str, Array], chunk: StoredChunk) -> Ints:
    """For each document, the position of its split among those of its source."""
    edges, measure = chunk.source.edges, chunk.source.measure
    if measure is None:
        words = np.array([min(int(edge * 2**64), 2**64 - 1) for edge in edges], np.uint64)
        return np.searchsorted(words, mix("split", *(columns[name] for name in ORIGIN)), "right")
    sizes = {"tokens": columns["length"], "bytes": columns["bytes"]}
    before = offsets_of(sizes.get(measure, np.ones(chunk.documents, np.int64)))[:-1] + chunk.taken
    # A record's documents stay together.
    firsts = firsts_of_records(columns["file"], columns["record"])
    return np.searchsorted(edges, np.maximum.accumulate(before * firsts), "right")
