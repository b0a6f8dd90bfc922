"""Where every document is, chunk by chunk, with the parts' own numbers made absolute."""

from dataclasses import dataclass

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.job.model import Job, SourceKeys
from tokenloom.stages.encode import Parts
from tokenloom.stages.part import Label
from tokenloom.stages.plan import Plan
from tokenloom.stages.regroup import batches
from tokenloom.storage.segments import Segment


@dataclass(frozen=True, slots=True)
class StoredChunk:
    number: int
    table: Segment
    payload: Segment
    documents: int
    first_document: int
    """In input order, across all sources."""
    first_file: int
    first_record: int
    source_rank: int
    """Of its source's name among them all."""
    streams: Ints
    """The stream for each of its labels (rows) and each outcome of the draw for a split (columns)."""


@dataclass(frozen=True)
class Catalog:
    shelves: list[list[StoredChunk]]
    """All chunks in input order, in runs that fit a task."""
    streams: list[str]
    fractions: list[float]
    """Of the splits that are drawn, all but train."""
    documents: int


def make_catalog(plan: Plan, parts: Parts) -> Catalog:
    job = plan.job
    # A fixed order, with valid first: adding a test split then moves nothing out of valid.
    drawn = sorted(
        (name for name in job.splits if job.splits[name]), key=lambda n: (n != "valid", n)
    )
    used: list[set[Label]] = [set() for _ in job.sources]
    for unit, summary in zip(plan.units, parts.summaries, strict=True):
        used[unit.source].update(summary.labels)
    names = {
        (number, label): [_stream(job, source, label, split) for split in (*drawn, "train")]
        for number, source in enumerate(job.sources)
        for label in used[number] or [(None, None)]
    }
    streams = sorted({name for options in names.values() for name in options})
    numbers = {key: [streams.index(name) for name in options] for key, options in names.items()}
    ranks = sorted(source.name for source in job.sources)

    chunks: list[StoredChunk] = []
    documents = next_file = next_record = 0
    for unit, summary in zip(plan.units, parts.summaries, strict=True):
        # Only a unit that is a piece of one file can begin in the middle of it.
        continues = unit.unit.spans[0].continues
        first_file, first_record = next_file - continues, next_record * continues
        next_file, next_record = first_file + len(unit.unit.spans), first_record + summary.read
        location, rank = plan.parts / unit.part, ranks.index(job.sources[unit.source].name)
        routes = np.array([numbers[unit.source, label] for label in summary.labels], np.int64)
        for chunk in summary.chunks:
            segments = Segment(location, *chunk.table), Segment(location, *chunk.payload)
            firsts = documents, first_file, first_record
            chunks.append(
                StoredChunk(len(chunks), *segments, chunk.documents, *firsts, rank, routes)
            )
            documents += chunk.documents

    def share_of_a_task(chunk: StoredChunk) -> float:
        tuning = job.tuning
        return max(
            chunk.payload.size / tuning.group_bytes, chunk.documents / tuning.bucket_documents
        )

    shelves = list(batches(chunks, share_of_a_task, 1))
    return Catalog(shelves, streams, [job.splits[name] for name in drawn], documents)


def _stream(job: Job, source: SourceKeys, label: Label, drawn: str) -> str:
    """A step has the first word, then the source, then the job."""
    split = label[0] or source.split or drawn
    stream = label[1] or source.stream or (source.name if job.streams == "per_source" else None)
    return f"{split}/{stream}" if stream else split
