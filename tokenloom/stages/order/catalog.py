"""Where every document is, chunk by chunk, with the parts' own numbers made absolute."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.config.amounts import Measure
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.dataset.manifest import split_of
from tokenloom.executors.repartition import batches
from tokenloom.stages.encode.part import Label, Summary
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.plan import Plan
from tokenloom.storage.segments import Segment


@dataclass(frozen=True, slots=True)
class Origin:
    """What all chunks of one source have in common."""

    number: int
    rank: int
    """Of its name among them all."""
    priority: int
    """Among duplicates, the lowest wins."""
    is_reference: bool
    measure: Measure | None
    """Of its quota, if that assigns the splits."""
    edges: tuple[float, ...]
    """Where each split but the last ends: as a total of that quota, or else as a share."""


@dataclass(frozen=True, slots=True)
class StoredChunk:
    number: int
    table: Segment
    payload: Segment
    values: Segment
    documents: int
    first_document: int
    """In input order, across all sources."""
    first_file: int
    first_record: int
    taken: int
    """What the chunks before it have used of its source's quota."""
    source: Origin
    streams: Ints
    """The stream for each of its labels (rows) and each of its source's splits (columns)."""

    @property
    def size(self) -> int:
        """What the write stage reads of it."""
        return self.payload.size + self.values.size

    def check(self) -> None:
        self.payload.check()
        self.values.check()


@dataclass(frozen=True)
class Catalog:
    shelves: list[list[StoredChunk]]
    """All chunks in input order, in runs that fit a task."""
    streams: list[str]
    documents: int
    taken: Counter[int]
    """How much each source has read towards a `take: first` quota."""

    @cached_property
    def chunks(self) -> list[StoredChunk]:
        return [chunk for shelf in self.shelves for chunk in shelf]

    @property
    def splits(self) -> list[str]:
        """Of each stream."""
        return [split_of(stream) for stream in self.streams]


def make_catalog(plan: Plan, parts: Parts) -> Catalog:
    job = plan.job
    used: list[set[Label]] = [set() for _ in job.sources]
    for unit, summary in zip(plan.units, parts.summaries, strict=True):
        used[unit.source].update(summary.labels)
    names = {
        (number, label): [_stream(job, source, label, split) for split in _splits(job, source)]
        for number, source in enumerate(job.sources)
        for label in used[number] or [(None, None)]
        if not source.reference
    }
    streams = sorted({name for options in names.values() for name in options})
    numbers = {key: [streams.index(name) for name in options] for key, options in names.items()}
    origins = [_origin(job, number) for number in range(len(job.sources))]

    chunks: list[StoredChunk] = []
    documents, taken = 0, Counter[int]()
    for source, summary, first_file, first_record in located(plan, parts.summaries):
        origin, location = origins[source], plan.parts / summary.part
        # A reference has no stream, and is dropped before any is needed.
        routes = np.array([numbers.get((source, label), [0]) for label in summary.labels], np.int64)
        for chunk in summary.chunks:
            table, payload, values = (Segment(location, *extent) for extent in chunk.extents)
            firsts = documents, first_file, first_record, taken[source]
            chunks.append(
                StoredChunk(
                    len(chunks), table, payload, values, chunk.documents, *firsts, origin, routes
                )
            )
            documents += chunk.documents
            taken[source] += getattr(chunk, origin.measure or "documents")

    def share_of_a_task(chunk: StoredChunk) -> float:
        tuning = job.tuning
        return max(chunk.size / tuning.group_bytes, chunk.documents / tuning.bucket_documents)

    return Catalog(list(batches(chunks, share_of_a_task, 1)), streams, documents, taken)


def located(plan: Plan, summaries: list[Summary]) -> Iterator[tuple[int, Summary, int, int]]:
    """Each unit's source and summary, with the numbers of its first file and record."""
    next_file = next_record = 0
    for unit, summary in zip(plan.units, summaries, strict=True):
        # Only a unit that is a piece of one file can begin in the middle of it.
        continues = unit.unit.spans[0].continues
        first_file, first_record = next_file - continues, next_record * continues
        next_file, next_record = first_file + len(unit.unit.spans), first_record + summary.read
        yield unit.source, summary, first_file, first_record


def _splits(job: Job, source: SourceConfig) -> list[str]:
    if source.take == "first":
        return list(source.quota)
    # A fixed order, with valid first: adding a test split then moves nothing out of valid.
    drawn = (name for name in job.splits if job.splits[name] and not source.reference)
    return [*sorted(drawn, key=lambda name: (name != "valid", name)), "train"]


def _origin(job: Job, number: int) -> Origin:
    source, preferred = job.sources[number], job.dedup.priority
    rank = sorted(each.name for each in job.sources).index(source.name)
    priority = [*preferred, source.name].index(source.name)
    first = source.take == "first"
    sizes = [source.quota[s].count if first else job.splits[s] for s in _splits(job, source)[:-1]]
    measure = next(iter(source.quota.values())).unit if first else None
    return Origin(
        number, rank, priority, source.reference, measure, tuple(itertools.accumulate(sizes))
    )


def _stream(job: Job, source: SourceConfig, label: Label, chosen: str) -> str:
    """A step has the first word, then the source, then the job."""
    split = label[0] or source.split or chosen
    stream = label[1] or source.stream or (source.name if job.streams == "per_source" else None)
    return f"{split}/{stream}" if stream else split
