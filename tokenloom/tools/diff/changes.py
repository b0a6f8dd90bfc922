"""Counts what became of one dataset's documents in another. Only a bucket is in memory at a time."""

import bisect
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, rows_of, sorted_by, table_of, to_numpy, with_columns
from tokenloom.dataset.reader import Dataset
from tokenloom.executors.repartition import Groups, Producer
from tokenloom.progress import Reporter
from tokenloom.storage.segments import store
from tokenloom.tools import entries
from tokenloom.tools.diff.marks import marks_of
from tokenloom.tools.diff.pairing import documents_of, key_of, match, pair
from tokenloom.tools.entries import File, Files, count_entries, entries_of, repartitioner

KINDS = ("removed", "added", "rewritten", "retokenized", "moved_stream", "moved")
NONE = -1


@dataclass
class Changes:
    most: int
    """How many examples of each kind are kept."""
    shared: int = 0
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    examples: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """The first of each kind, as entries of A and of B, or NONE."""
    files: dict[str, Counter[File]] = field(default_factory=lambda: defaultdict(Counter))
    """Where those that were removed, and added, came from."""

    def add(self, kind: str, a: Ints, b: Ints) -> None:
        self.counts[kind] += len(a)
        self.show(kind, a, b)

    def show(self, kind: str, a: Ints, b: Ints) -> None:
        first = np.lexsort((b, a))[: self.most]
        new = zip(a[first].tolist(), b[first].tolist(), strict=True)
        self.examples[kind] = sorted({*self.examples.get(kind, []), *new})[: self.most]


def compare(a: Dataset, b: Dataset, most: int, report: Reporter) -> Changes:
    changes, files, total = Changes(most), Files(), count_entries(a) + count_entries(b)
    buckets = total // entries.BUCKET + 1
    in_sequence = [data.manifest["job"]["pack"]["kind"] != "best_fit" for data in (a, b)]
    with repartitioner(report) as repartition:
        with report.progress("diff", _weight(a) + _weight(b)) as advance:
            marked = _marked((a, b), files, buckets, advance)
            groups = repartition(marked, "bucket", buckets, "content")
        placed: list[Producer] = []
        alone: list[Producer] = []
        for number, group in groups:
            pairs, rest = _pair_bucket(documents_of(group(), in_sequence), changes, list(files))
            pairs = with_columns(pairs, bucket=to_numpy(pairs["a"]) * buckets // count_entries(a))
            rest = with_columns(rest, bucket=_bucket(rest, buckets, "file", "record"))
            placed.append(store(repartition.scratch / f"pairs/{number}", pairs).read)
            alone.append(store(repartition.scratch / f"rest/{number}", rest).read)
        repartition.discard("content")
        for _, group in repartition(alone, "bucket", buckets, "record"):
            index = to_numpy((table := group())["index"])
            changes.add("rewritten", *(index[rows] for rows in match(table, ("file", "record"))))
        _count_moves(repartition(placed, "bucket", buckets, "order"), changes)
    return changes


def _weight(data: Dataset) -> int:
    tokens = sum(stream["tokens"] for stream in data.manifest["streams"].values())
    return tokens * np.dtype(next(iter(data.manifest["arrays"].values()))["dtype"]).itemsize


def _bucket(table: pa.Table, buckets: int, *columns: str) -> Ints:
    return (key_of(table, *columns) % np.uint64(buckets)).astype(np.int64)


def _marked(
    sides: tuple[Dataset, Dataset], files: Files, buckets: int, advance: Callable[[int], None]
) -> Iterator[Producer]:
    streams = sorted({name for data in sides for name in data})
    for side, data in enumerate(sides):
        for each in entries_of(data, files):
            table = each.table.select(
                ["content_high", "content_low", "file", "record", "epoch", "offset", "index"]
            )
            yield partial(
                with_columns,
                table,
                side=np.full(len(table), side, np.uint8),
                stream=np.full(len(table), streams.index(each.stream), np.int32),
                mark=marks_of(each),
                bucket=_bucket(table, buckets, "content_high"),
            )
            advance(
                int(to_numpy(each.table["length"]).sum()) * data[each.stream].tokens.dtype.itemsize
            )


def _pair_bucket(
    documents: pa.Table, changes: Changes, files: list[File]
) -> tuple[pa.Table, pa.Table]:
    """Returns the pairs whose order counts, and the documents that only one side has."""
    index, stream, mark, side, file = (
        to_numpy(documents[name]) for name in ("index", "stream", "mark", "side", "file")
    )
    a, b, certain = pair(documents)
    changes.shared += len(a)
    for kind, values in (("retokenized", mark), ("moved_stream", stream)):
        differ = values[a] != values[b]
        changes.add(kind, index[a[differ]], index[b[differ]])
    alone = np.ones(len(documents), bool)
    alone[a] = alone[b] = False
    for number, kind in enumerate(("removed", "added")):
        own = alone & (side == number)
        nothing = np.full(own.sum(), NONE)
        changes.add(kind, *((nothing, index[own]) if number else (index[own], nothing)))
        for each, count in zip(*np.unique(file[own], return_counts=True), strict=True):
            changes.files[kind][files[each]] += int(count)
    pairs = table_of({"a": index[a[:certain]], "b": index[b[:certain]]})
    return pairs, rows_of(documents.select(["side", "index", "file", "record"]), alone)


def _count_moves(groups: Groups, changes: Changes) -> None:
    """The fewest documents that must move: all but a longest rising run, by patience sorting.

    Both datasets list their streams by name, so all streams can be taken as one sequence.
    """
    with tempfile.TemporaryFile(prefix="tokenloom-") as file:
        piles = np.memmap(file, np.int64, "w+", shape=max(changes.shared, 1))
        tops, count, last = piles.data, 0, np.full((2, 1), NONE)
        for _, group in groups:
            table = sorted_by(group(), "a")
            a, b = to_numpy(table["a"]), to_numpy(table["b"])
            for value in b.tolist():
                if not count or value > tops[count - 1]:
                    tops[count], count = value, count + 1
                else:
                    tops[bisect.bisect_left(tops, value, 0, count)] = value
                    changes.counts["moved"] += 1
            # Of two neighbours that are out of order, the one that went further is the example.
            a, b = np.hstack([last, [a, b]])
            falls, distance = np.flatnonzero(np.diff(b) < 0), np.abs(b - a)
            movers = np.unique(falls + (distance[falls + 1] > distance[falls]))
            changes.show("moved", a[movers], b[movers])
            last = np.array([a[-1:], b[-1:]])
