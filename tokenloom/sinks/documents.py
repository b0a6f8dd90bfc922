"""The sink of a job that has no tokenizer: the documents themselves as Parquet, in format version 2."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Array, column, with_columns
from tokenloom.chats.records import records_of
from tokenloom.config.sections import PackConfig
from tokenloom.config.source import SourceConfig
from tokenloom.corpus.catalog import StoredChunk, StoredPart
from tokenloom.corpus.tables import Corpus
from tokenloom.dataset.content import column_name, hash_content
from tokenloom.dataset.manifest import (
    DOCUMENTS_VERSION,
    FINAL_TEXT,
    JOINED,
    ShardEntry,
    shard_files,
)
from tokenloom.errors import TokenloomError
from tokenloom.exchange.repartition import Repartitioner
from tokenloom.hashing import fingerprint
from tokenloom.sinks.base import FINAL, ShardWriter, Sink, WrittenShard, table_file
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.sinks.members import as_written
from tokenloom.sinks.pack import Ordered, Packed, Shard, keep_whole, pack_end_to_end
from tokenloom.sinks.shards import kept_bytes
from tokenloom.steps.documents import Documents
from tokenloom.steps.kinds import RecordKind
from tokenloom.steps.step import Recipe, Step
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment
from tokenloom.store.kept import TYPES, from_text, keep_column, type_of
from tokenloom.store.part import KEPT

MESSAGE_KEY = "key of a message: "
"""The prefix under which a part's summary has the types of each key of the messages."""
FORM = "form of: "
"""The prefix under which it has whether a content column holds `text`, `messages` or both."""
_ROW_GROUP_BYTES = 2**21
"""Small enough that reading one document, or a sample of them, reads little else."""
_ROW_BYTES = 64
"""About what a row takes without its text and kept columns."""


@dataclass(frozen=True)
class KeepRecords(Step):
    """Keeps the parts of each chat, completion or preference pair as content columns."""

    tools: list[dict[str, Any]] | None
    """The tools of every chat, if the source lists them."""

    @property
    def recipe(self) -> Recipe:
        return {"the chat's tools": fingerprint(repr(self))}

    def __call__(self, documents: Documents) -> Documents:
        columns = defaultdict[str, list[Any]](lambda: [None] * len(documents))
        for row, record in enumerate(records_of(documents)):
            try:
                content = record.content() if record else {}
            except TokenloomError as error:
                raise TokenloomError(f"{documents.place(row)}: {error}") from None
            for name, value in content.items():
                columns[name][row] = value
            if record and record.is_chat:
                columns["tools"][row] = self.tools or record.tools or None
        if any(tools := columns.pop("tools", [])):
            keep_column(documents, f"{FINAL}tools", tools)
        for name, values in columns.items():
            _keep_content(documents, name, values)
        return documents


def _keep_content(documents: Documents, name: str, values: list[Any]) -> None:
    """Keep a content column whose values are lists of messages, strings or None."""
    keep_column(documents, FINAL + name, values)
    types = documents.ledger.types
    forms = {"messages" if isinstance(v, list) else "text" for v in values if v is not None}
    types.setdefault(FORM + name, set()).update(forms)
    messages = (message for value in values if isinstance(value, list) for message in value)
    for message in messages:
        for key, value in message.items():
            is_nested = type_of(value) == "string" and not isinstance(value, str)
            types.setdefault(MESSAGE_KEY + key, set()).add("json" if is_nested else type_of(value))


@dataclass(frozen=True)
class DocumentSink(Sink):
    columns = MappingProxyType({"bytes": 0})

    def steps(self, source: SourceConfig, kind: RecordKind) -> list[Step]:
        if source.reference or not kind.is_structured:
            return []
        return [KeepRecords(source.tools if isinstance(source.tools, list) else None)]

    def writer(
        self, output: Location, parts: list[StoredPart], kept: dict[str, str], files: Segment
    ) -> ShardWriter:
        def types_of(name: str) -> set[str]:
            return set().union(*(part.summary.types.get(name, ()) for part in parts))

        if len(types_of(FORM + "chosen")) > 1:
            raise TokenloomError(
                "Some pairs are plain text and some are chats, and a column of documents cannot "
                "hold both. Make a dataset of each, or name a tokenizer."
            )
        message = {"role": "string", "content": "string"}
        chats = []
        columns = {}
        for name, kind in kept.items():
            if name.startswith(MESSAGE_KEY):
                only, *others = types_of(name)
                message[name.removeprefix(MESSAGE_KEY)] = "json" if others else only
            elif not name.startswith(FORM):
                columns[name] = kind
            elif kind == "messages":
                chats.append(name.removeprefix(FORM))
        columns.setdefault(FINAL_TEXT, "string")
        return _Writer(output, ArrayLayout({}, PackConfig(), None), columns, files, message, chats)

    def describe(self, writer: ShardWriter) -> dict[str, Any]:
        return {
            "format_version": DOCUMENTS_VERSION,
            "tokenizer": None,
            "seq_len": None,
            "arrays": {},
            "content": writer.content_columns,
            "columns": writer.kept_columns,
        }

    def texts_of(self, rows: list[tuple[StoredChunk, int]], writer: ShardWriter) -> Iterator[str]:
        return (chunk.payload.read()[KEPT + FINAL_TEXT][row].as_py() for chunk, row in rows)

    def order(self, corpus: Corpus, to: Location) -> Ordered:
        return super().order(corpus.map(partial(_with_length, self.shard_size)), to)

    def pack(self, ordered: Ordered, repartition: Repartitioner) -> Packed:
        return pack_end_to_end(ordered, self.shard_size, None, keep_whole)


def _with_length(shard_size: int, table: pa.Table) -> pa.Table:
    """A document's length is its bytes, but at most a shard's, so that one ends in every shard."""
    return with_columns(table, length=np.minimum(column(table, "bytes"), shard_size))


@dataclass(frozen=True)
class _Writer(ShardWriter):
    message: dict[str, str]
    """The type of each key of a message. Those with nested or mixed values are `json`."""
    chats: list[str]
    """The content columns that hold lists of messages."""

    def write(
        self, shard: Shard, arrays: Mapping[str, Array], row_groups: Iterable[pa.Table]
    ) -> WrittenShard:
        folder = SummedFolder(self.output)
        files = self.files.read()
        counts = Counter[str]()

        def written() -> Iterator[pa.Table]:
            name = shard_files(shard.name, {})[0]
            with table_file(folder, name, write_statistics=False) as write:
                for pieces in row_groups:
                    table = self._table(pieces, files)
                    size = int(kept_bytes(pieces).sum()) + _ROW_BYTES * len(table)
                    write(table, max(_ROW_GROUP_BYTES * len(table) // size, 1))
                    counts["documents"] += len(table)
                    counts["bytes"] += pc.sum(pc.binary_length(table["text"])).as_py()
                    yield table

        texts = hash_content(written(), self.content_columns)
        entry = ShardEntry(name=shard.name, position=0, size=0, documents=counts["documents"])
        entry["texts"] = texts
        entry["bytes"] = counts.pop("bytes")
        return WrittenShard(entry, folder.sums, counts)

    def _table(self, pieces: pa.Table, files: pa.Table) -> pa.Table:
        content = self.content_columns
        columns = {name: pieces[KEPT + FINAL + name] for name in content}
        columns |= {name: self._messages(columns[name]) for name in self.chats}
        for name in self.kept_columns:
            columns[column_name(name, content)] = from_text(pieces[KEPT + name], self.kept[name])
        joined = {JOINED: as_written(pieces[JOINED], files, self)} if self.is_joined else {}
        files = files.take(pieces["file"])
        columns |= {"source": files["source"], "file": files["file"]}
        columns |= {n: pieces[n] for n in ("record", "epoch") if n in pieces.column_names}
        return pa.table(columns | joined)

    def _messages(self, chats: pa.ChunkedArray) -> pa.Array:
        """Turn chats that are kept as JSON into lists of structs."""

        def stored(message: dict[str, Any]) -> dict[str, Any]:
            as_json = (key for key in message if self.message[key] == "json")
            return message | {key: json.dumps(message[key], ensure_ascii=False) for key in as_json}

        def type_with(json_type: pa.DataType) -> pa.DataType:
            fields = {key: TYPES.get(kind, json_type) for key, kind in self.message.items()}
            return pa.list_(pa.struct(fields))

        lists = [chat and list(map(stored, json.loads(chat))) for chat in chats.to_pylist()]
        return pa.array(lists, type_with(pa.string())).cast(type_with(pa.json_()))
