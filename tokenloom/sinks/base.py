"""The interface of a sink, which turns the selected documents into a dataset's shards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar

import pyarrow as pa

from tokenloom.arrays import Array
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.catalog import StoredChunk, StoredPart
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import Corpus
from tokenloom.dataset.content import CONTENT_COLUMNS
from tokenloom.dataset.manifest import ShardEntry
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.sinks.pack import Ordered, Packed, Shard, sort_documents
from tokenloom.steps.kinds import RecordKind
from tokenloom.steps.step import Step
from tokenloom.storage.checksums import FileSum, parquet_file
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment

table_file = partial(parquet_file, use_dictionary=["source", "file"], store_schema=False)
"""Opens a shard's table for writing."""
FINAL = "final "
"""Begins the name under which a content column is kept, as the last step left it."""


@dataclass(frozen=True)
class WrittenShard:
    entry: ShardEntry
    files: dict[str, FileSum]
    counts: Counter[str]
    """What arrived in the shard: tokens, documents, cut, truncated and truncated_tokens."""


@dataclass(frozen=True)
class ShardWriter:
    """Writes shards, in any process. A sink makes one when it has seen what the parts hold."""

    output: Location
    layout: ArrayLayout
    kept: Mapping[str, str]
    """The type of each column that the parts keep."""
    files: Segment
    """A table of the source and the name of each input file."""
    is_joined: bool = field(default=False, kw_only=True)
    """Whether any source's documents have members."""

    @property
    def content_columns(self) -> list[str]:
        """The columns that hold the documents themselves, in a dataset of documents."""
        return [name for name in CONTENT_COLUMNS if FINAL + name in self.kept]

    @property
    def kept_columns(self) -> list[str]:
        """The columns that the job asked to keep."""
        content = {FINAL + name for name in CONTENT_COLUMNS}
        return [name for name in self.kept if name not in content]

    def write(
        self, shard: Shard, arrays: Mapping[str, Array], row_groups: Iterable[pa.Table]
    ) -> WrittenShard:
        """`row_groups` are the pieces in order of position, with their kept columns and provenance.

        `arrays` are filled once all of them have been drawn.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Sink:
    """Stores documents. A run calls `steps`, `writer`, `order`, `pack` and `describe`, in this order."""

    shard_size: int
    """The most that a shard holds, in the unit of the documents' `length`."""
    shuffle_seed: int | None
    """None keeps the input's order."""
    columns: ClassVar[Mapping[str, int]] = MappingProxyType({})
    """The further columns that it needs in the document table, as `CorpusOperator.columns`."""

    def steps(self, source: SourceConfig, kind: RecordKind) -> list[Step]:
        """The steps that put a source's documents in the form that the sink stores."""
        raise NotImplementedError

    @property
    def operators(self) -> list[CorpusOperator]:
        """The corpus steps that it needs before quotas and weights."""
        return []

    def writer(
        self, output: Location, parts: list[StoredPart], kept: dict[str, str], files: Segment
    ) -> ShardWriter:
        raise NotImplementedError

    def describe(self, writer: ShardWriter) -> dict[str, Any]:
        """The manifest's keys that say what the shards hold."""
        raise NotImplementedError

    def texts_of(self, rows: list[tuple[StoredChunk, int]], writer: ShardWriter) -> Iterator[str]:
        """At least the start of the texts of these stored documents, as samples of what was dropped."""
        raise NotImplementedError

    def order(self, corpus: Corpus, to: Location) -> Ordered:
        """Sort the selected documents into their final order, and store their tables in `to`."""
        return sort_documents(corpus, self.shuffle_seed, to)

    def pack(self, ordered: Ordered, repartition: Repartitioner) -> Packed:
        """Give each document its place in a shard."""
        raise NotImplementedError
