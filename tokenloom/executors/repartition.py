"""The one way that rows move between tasks: through storage, never through Ray.

In a pass, each task sorts its rows at most `fan_out` ways and writes them as one file of segments.
The next pass reads the segments of one way, and splits them again. So a task makes at most
`fan_out` requests on average, however large the job, and the driver holds only offsets.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, groups_of, to_arrow, to_numpy, with_columns
from tokenloom.executors.base import Executor, in_order
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter

T = TypeVar("T")
Producer = Callable[[], pa.Table]
"""A table that has not been made or read yet. It travels to the task that calls it."""
Groups = Iterable[tuple[int, Producer]]
PARTITION = "partition"
"""The column that `Repartitioner.by` adds."""


@dataclass(frozen=True)
class Repartitioner:
    executor: Executor
    scratch: Location
    fan_out: int
    task_bytes: int
    report: Reporter

    def __call__(
        self, producers: Iterable[Producer], column: str, groups: int, name: str
    ) -> Groups:
        """All rows with the same value of `column`, which is below `groups`, as one table each.

        Groups come in rising order, leaving out empty ones, and can be gone through once. They are
        stored under `name` until `discard`. One group needs no pass.
        """
        if groups == 1:
            every = list(producers)
            return [(0, partial(_concatenated, every))] if every else []
        passes = next(n for n in range(1, 64) if self.fan_out**n >= groups)
        ways = next(n for n in range(2, self.fan_out + 1) if n**passes >= groups)
        work: Groups = ((0, producer) for producer in producers)
        for level in range(passes):
            folder = self.scratch / name / str(level)
            label = f"repartition: by {name}, pass {level + 1} of {passes}"
            files = self._spread(work, column, ways ** (passes - 1 - level), ways, folder, label)
            if level:
                self.discard(f"{name}/{level - 1}")
            last = level == passes - 1
            work = _collect(files, folder, ways, None if last else self.task_bytes)
        return work

    def by(
        self, producers: Iterable[Producer], key: Callable[[pa.Table], Ints], groups: int, name: str
    ) -> Groups:
        """Like a call, for groups that no column has: `key` computes them for a table's rows."""
        return self((lazily(_with_partition, p, key) for p in producers), PARTITION, groups, name)

    def by_range(
        self, producers: Iterable[Producer], column: str, starts: Ints, name: str
    ) -> Groups:
        """Group `n` has the rows whose `column` is from `starts[n]` up to the next start."""
        return self.by(producers, partial(_range_of, column, starts), len(starts), name)

    def run(self, label: str, tasks: Iterable[Callable[[], T]]) -> list[T]:
        """Run tasks on the executor, and return their results in order. The log shows `label`."""
        return in_order(self.report.counting(label, self.executor.run(tasks)))

    def discard(self, name: str) -> None:
        (self.scratch / name).remove_tree()

    def _spread(
        self, work: Groups, column: str, divisor: int, ways: int, folder: Location, label: str
    ) -> list[tuple[int, Array]]:
        """For each task, the group of the pass before that it read, and its file's index."""
        parents = []

        def tasks() -> Iterator[Callable[[], Array]]:
            for number, (parent, producer) in enumerate(work):
                parents.append(parent)
                yield partial(_partition, producer, column, divisor, ways, folder / str(number))

        indexes = self.run(label, tasks())
        return list(zip(parents, indexes, strict=True))


def lazily(function: Callable[..., T], table: Producer, *arguments: Any) -> Callable[[], T]:
    """A task or a producer that makes the table, and returns `function(table, *arguments)`."""
    return partial(_call_on, function, table, *arguments)


def batches(items: Iterable[T], weight: Callable[[T], float], most: float) -> Iterator[list[T]]:
    """Runs of consecutive items that weigh `most` or less, unless a single one is heavier."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        if batch and total + weight(item) > most:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += weight(item)
    if batch:
        yield batch


def read_all(segments: list[Segment]) -> list[pa.Table]:
    if segments[0].location.is_local:
        return [segment.read() for segment in segments]
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(Segment.read, segments))


def _call_on(function: Callable[..., T], table: Producer, *arguments: Any) -> T:
    return function(table(), *arguments)


def _with_partition(table: pa.Table, key: Callable[[pa.Table], Ints]) -> pa.Table:
    return with_columns(table, **{PARTITION: key(table).astype(np.int32)})


def _range_of(column: str, starts: Ints, table: pa.Table) -> Ints:
    return np.searchsorted(starts, to_numpy(table[column]), "right") - 1


def _partition(producer: Producer, column: str, divisor: int, ways: int, to: Location) -> Array:
    """Returns each way's start, stop and checksum; zeros where it has no rows."""
    table = producer().combine_chunks()
    index = np.zeros((ways, 3), np.uint64)
    with to.create() as file:
        writer = SegmentWriter(to, file)
        for way, rows in groups_of((to_numpy(table[column]) // divisor % ways).astype(np.uint8)):
            segment = writer.add(table.take(to_arrow(rows)))
            index[way] = np.array([segment.start, segment.stop, segment.checksum], np.uint64)
    return index


def _collect(
    files: list[tuple[int, Array]], folder: Location, ways: int, most: int | None
) -> Groups:
    by_parent = defaultdict(list)
    for number, (parent, index) in enumerate(files):
        by_parent[parent].append((folder / str(number), index))
    for parent, own in by_parent.items():
        for way in range(ways):
            segments = (Segment(file, *index[way].tolist()) for file, index in own if index[way, 1])
            for batch in batches(segments, lambda segment: segment.size, most or np.inf):
                yield parent * ways + way, partial(_read, batch)


def _read(segments: list[Segment]) -> pa.Table:
    return pa.concat_tables(read_all(segments))


def _concatenated(producers: list[Producer]) -> pa.Table:
    return pa.concat_tables([producer() for producer in producers])
