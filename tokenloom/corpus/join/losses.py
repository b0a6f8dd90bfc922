"""Counts as dropped the records whose texts were joined into documents that are not written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import (
    column,
    firsts_of,
    groups_of,
    one_chunk,
    rows_of,
    sorted_by,
    with_columns,
)
from tokenloom.corpus.catalog import StoredChunk, StoredPart
from tokenloom.corpus.tables import Corpus
from tokenloom.exchange.groups import sort
from tokenloom.exchange.repartition import Producer, lazily
from tokenloom.steps.members import LOST, LOST_SAMPLES, lost_members
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store
from tokenloom.store.part import MEMBERS, Extent

_PLACE = ("file", "record")
Lost = Counter[tuple[int, str]]
"""Counts of records, by source and reason."""


def lost_in_stages(parts: Sequence[StoredPart]) -> list[Producer]:
    """Tables of the members of the joined documents that these parts' steps dropped."""
    stored = ((part, e) for part in parts for e in part.summary.side_tables.get(LOST.name, ()))
    return [_reader(part, extent) for part, extent in stored]


def samples_of_lost(parts: Sequence[StoredPart]) -> Iterator[dict[str, Any]]:
    """Some of those documents, as `output/dropped.py` takes them."""
    for part in parts:
        for extent in part.summary.side_tables.get(LOST_SAMPLES.name, ()):
            yield from _reader(part, extent)().to_pylist()


def members_of_rows(chunk: StoredChunk, lost: pa.Table, reasons: Sequence[str]) -> pa.Table:
    """The members of the documents of a chunk that these rows of a document table have dropped."""
    members = one_chunk(chunk.payload.read()[MEMBERS].take(lost["row"]))
    table = lost_members(members, [reasons[code] for code in column(lost, "reason").tolist()])
    return _absolute(table, chunk.source, chunk.first_file, chunk.first_record)


def lost_records(
    members: Sequence[Producer], corpus: Corpus, folder: Location
) -> list[tuple[Segment, Lost]]:
    """Stored tables of the records that lost all their documents, each with its counts."""
    if not members:
        return []
    runs = sort(members, _PLACE, len, corpus.repartition, "lost records")
    tasks = (lazily(_records, run.read, folder / f"joined-{n}") for n, (run, _) in enumerate(runs))
    return [(table, counts) for table, counts in corpus.run("counting", tasks) if counts]


def _reader(part: StoredPart, extent: Extent) -> Producer:
    segment = Segment(part.location, *extent)
    return partial(_read, segment, part.source, part.first_file, part.first_record)


def _read(segment: Segment, source: int, first_file: int, first_record: int) -> pa.Table:
    return _absolute(segment.read().drop_columns(["position"]), source, first_file, first_record)


def _absolute(table: pa.Table, source: int, first_file: int, first_record: int) -> pa.Table:
    return with_columns(
        table,
        file=column(table, "file") + np.int32(first_file),
        record=column(table, "record") + first_record,
        source=np.full(len(table), source),
    )


def _records(members: pa.Table, to: Location) -> tuple[Segment, Lost]:
    members = sorted_by(members, *_PLACE, "reason")
    starts = np.flatnonzero(firsts_of(members, *_PLACE))
    is_gone = np.diff(starts, append=len(members)) == column(members, "siblings")[starts]
    gone = rows_of(members, starts[is_gone])
    counts = Lost()
    for source, rows in groups_of(column(gone, "source")):
        for each in pc.value_counts(rows_of(gone, rows)["reason"]).to_pylist():
            counts[source, each["values"]] = each["counts"]
    return store(to, gone.select([*_PLACE, "reason"])), counts
