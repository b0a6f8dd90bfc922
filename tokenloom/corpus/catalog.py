"""Where every document is, chunk by chunk, with the parts' own numbers made absolute."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenloom.arrays import Array, Ints
from tokenloom.chats.prompts import PROMPT
from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.dataset.manifest import split_of
from tokenloom.exchange.repartition import batches
from tokenloom.readers.units import Unit
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment
from tokenloom.store.part import Label, Summary


@dataclass(frozen=True, slots=True)
class StoredPart:
    """A unit's part, and where the unit lies in the job's input."""

    source: int
    unit: Unit
    location: Location
    summary: Summary
    first_file: int
    """The number of the unit's first file, among all the job's files."""
    first_record: int
    """The number of the unit's first record in that file."""


@dataclass(frozen=True, slots=True)
class StoredChunk:
    """A chunk of a part, with all that a task needs to read it."""

    number: int
    part: int
    """The position of its part among those of the catalog."""
    source: int
    table: Segment
    payload: Segment
    values: Segment
    documents: int
    first_ordinal: int
    """A document's *ordinal* is its place in the input's order, across all sources."""
    first_file: int
    first_record: int
    taken: int
    """What the chunks before it have used of its source's `take: first` quota."""
    routes: Array
    """For each label of its part, the row of `Catalog.routes`."""
    is_joined: bool

    @property
    def size(self) -> int:
        """The bytes that a sink reads of it."""
        return self.payload.size + self.values.size

    def check(self) -> None:
        self.payload.check()
        self.values.check()


@dataclass(frozen=True)
class Catalog:
    chunks: list[StoredChunk]
    groups: list[list[StoredChunk]]
    """The chunks in *part groups*: runs of them whose tokens and tables fit one task."""
    sources: list[str]
    """The names of the job's sources."""
    streams: list[str]
    routes: Array
    """The stream for each source and label (rows) and each of the source's `splits_of` (columns).

    The last column has the stream of a document that the job's `splits` do not draw.
    """
    route_sources: Ints
    """The source of each row of `routes`."""
    is_drawn: Array
    """For each row of `routes`, whether the job's `splits` choose among its streams."""
    split_shares: list[float]
    """The share of the drawn documents for each column of `routes` but the last, which is train."""
    has_prompts: bool
    """Whether any document is a chat, a completion or a pair with a prompt."""
    has_record_hashes: bool
    """Whether any part has the columns that tell apart records of one text."""
    taken: Counter[int]
    """How much each source has read towards a `take: first` quota."""

    @cached_property
    def documents(self) -> int:
        return sum(chunk.documents for chunk in self.chunks)

    @property
    def splits(self) -> list[str]:
        """The split of each stream."""
        return [split_of(stream) for stream in self.streams]

    @property
    def is_train(self) -> Array:
        """For each stream, whether it belongs to train."""
        return np.array(self.splits) == "train"

    @property
    def holds_out(self) -> bool:
        """Whether there are streams both of train and of another split."""
        return bool(self.is_train.any() and not self.is_train.all())


def make_catalog(job: Job, parts: Sequence[StoredPart]) -> Catalog:
    """`parts` are in the input's order."""
    labels: list[dict[Label, None]] = [{} for _ in job.sources]
    for part in parts:
        labels[part.source] |= dict.fromkeys(part.summary.labels)
    choices = {
        (number, label): streams_of(job, source, label)
        for number, source in enumerate(job.sources)
        for label in labels[number] or [(None, None)]
    }
    streams = sorted(set().union(*choices.values()))
    routes = np.zeros((len(choices), max(map(len, choices.values()))), np.int32)
    for row, names in zip(routes, choices.values(), strict=True):
        if names:
            row[: len(names)] = [bisect.bisect_left(streams, name) for name in names]
            row[len(names) :] = row[len(names) - 1]
    route_sources = np.array([source for source, _ in choices])
    draws = np.array([source.draws_splits for source in job.sources])
    chunks, taken = _chunks(job.sources, parts, {key: row for row, key in enumerate(choices)})

    def share_of_a_task(chunk: StoredChunk) -> float:
        # A payload counts twice, since kept columns are copied more often than tokens.
        size = chunk.size + chunk.payload.size
        return max(size / job.tuning.group_bytes, chunk.documents / job.tuning.bucket_documents)

    return Catalog(
        chunks=chunks,
        groups=list(batches(chunks, share_of_a_task, 1)),
        sources=[source.name for source in job.sources],
        streams=streams,
        routes=routes,
        route_sources=route_sources,
        is_drawn=draws[route_sources] & (routes[:, 0] != routes[:, -1]),
        split_shares=[job.splits[name] for name in _drawn_splits(job)] if draws.any() else [],
        has_prompts=any(PROMPT in part.summary.filled for part in parts),
        has_record_hashes=any(part.summary.record_signals for part in parts),
        taken=taken,
    )


def _chunks(
    sources: Sequence[SourceConfig],
    parts: Sequence[StoredPart],
    route_rows: Mapping[tuple[int, Label], int],
) -> tuple[list[StoredChunk], Counter[int]]:
    """The parts' chunks, and how much each source has read towards its quota."""
    chunks: list[StoredChunk] = []
    taken = Counter[int]()
    ordinal = 0
    for number, part in enumerate(parts):
        source = part.source
        routes = np.array([route_rows[source, label] for label in part.summary.labels], np.int32)
        for chunk in part.summary.chunks:
            table, payload, values = (Segment(part.location, *extent) for extent in chunk.extents)
            place = len(chunks), number, source
            firsts = ordinal, part.first_file, part.first_record, taken[source]
            segments = table, payload, values
            is_joined = part.summary.is_joined
            chunks.append(
                StoredChunk(*place, *segments, chunk.documents, *firsts, routes, is_joined)
            )
            ordinal += chunk.documents
            taken[source] += getattr(chunk, sources[source].quota_measure)
    return chunks, taken


def splits_of(job: Job, source: SourceConfig) -> list[str]:
    """The splits that a source's documents are shared among, in the order that they are filled."""
    return list(source.quota) if source.take == "first" else [*_drawn_splits(job), "train"]


def _drawn_splits(job: Job) -> list[str]:
    """In a fixed order, with valid first: adding a test split then moves nothing out of valid."""
    drawn = (name for name in job.splits if job.splits[name])
    return sorted(drawn, key=lambda name: (name != "valid", name))


def streams_of(job: Job, source: SourceConfig, label: Label) -> list[str]:
    """The stream in each of `splits_of`. A step's label overrules the source, and the source the job.

    A reference is in no stream.
    """

    def within(split: str) -> str:
        layout = job.streams.get(split) if isinstance(job.streams, dict) else job.streams
        own = None if source.names_streams else source.stream
        stream = label[1] or own or (source.name if layout == "per_source" else None)
        return f"{split}/{stream}" if stream else split

    splits = [label[0] or source.split or split for split in splits_of(job, source)]
    return [] if source.reference else list(map(within, splits))
