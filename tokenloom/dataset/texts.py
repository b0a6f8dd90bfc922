"""Reads a dataset that was made without a tokenizer, a Parquet row group at a time."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.dataset.base import DatasetReader
from tokenloom.dataset.manifest import JOINED, Manifest, StreamEntry, no_tokens
from tokenloom.dataset.shards import Shards

if TYPE_CHECKING:
    import pyarrow as pa


class TextReader(DatasetReader):
    """A shard is one table, which holds the documents' texts and has no arrays beside it."""

    has_tokens = False
    extent_columns = ("text",)

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.content = manifest.get("content", ())

    @property
    def kept_columns(self) -> dict[str, str]:
        from tokenloom.dataset.content import column_name

        return {name: column_name(name, self.content) for name in self.manifest["columns"]}

    def documents(self, table: "pa.Table", shards: Shards) -> "Iterator[TextDocument]":
        from tokenloom.readers.values import values_of

        folder = str(shards.folder)
        kept = self.kept_columns
        for values in zip(*map(values_of, table.columns), strict=True):
            row = dict(zip(table.column_names, values, strict=True))
            content = {name: row[name] for name in self.content}
            yield TextDocument(
                text=row["text"],
                messages=content.get("messages"),
                tools=json.loads(content.get("tools") or "null"),
                prompt=content.get("prompt"),
                completion=content.get("completion"),
                chosen=content.get("chosen"),
                rejected=content.get("rejected"),
                columns={name: row[stored] for name, stored in kept.items()},
                source=row["source"],
                file=row["file"],
                record=row["record"],
                epoch=row.get("epoch", 0),
                members=row.get(JOINED) or [],
                _dataset=folder,
            )

    def extents(self, table: "pa.Table") -> tuple[NDArray[Any], NDArray[Any]]:
        import pyarrow.compute as pc

        from tokenloom.arrays import to_numpy

        return np.zeros(len(table), np.int64), to_numpy(pc.binary_length(table["text"]))

    def hash_shard(self, tables: "Iterable[pa.Table]") -> dict[str, str]:
        from tokenloom.dataset.content import hash_content

        return {"texts": hash_content(tables, self.content)}

    def counts(self, stream: StreamEntry) -> dict[str, int]:
        size = sum(shard["bytes"] for shard in stream["shards"])
        return {"documents": stream["documents"], "bytes": size}


@dataclass(frozen=True)
class TextDocument:
    """An entry of a stream's `documents`, in a dataset that was made without a tokenizer.

    Attributes:
        text: Its text after the steps. For a chat, the messages' contents without any template.
        messages: A chat's messages in OpenAI's format, and None for any other document.
        tools: The tools of a chat that has any.
        prompt: The first part of `text`, if the source has a `prompt`; or a pair's prompt.
        completion: The rest of `text`, if the source has a `completion`.
        chosen: The better side of a preference pair: like its prompt, a string or messages.
        rejected: The worse side.
        columns: The values of the fields that the source lists under `keep`.
        source: The name of its source.
        file: The input file, or the unit of a custom source, that it came from.
        record: The number of its record in that file, from 0.
        epoch: Which repeat of the document this is, from 0, if its source is repeated.
        members: If `join` made it, a dict for each text in it: its `file`, `record` and own `columns`,
            and its size in `bytes`. Its own place is that of the first.

    Example:
        >>> job = {"sources": [{"name": "web", "path": "corpus"}]}
        >>> document = tokenloom.run(job, output="out/text", quiet=True)["train"].documents[0]
        >>> type(document.text), document.file
        (<class 'str'>, 'corpus/pages.jsonl')
    """

    text: str
    messages: list[dict[str, Any]] | None
    tools: list[Any] | None
    prompt: str | list[dict[str, Any]] | None
    completion: str | None
    chosen: str | list[dict[str, Any]] | None
    rejected: str | list[dict[str, Any]] | None
    columns: dict[str, Any]
    source: str
    file: str
    record: int
    epoch: int
    members: list[dict[str, Any]] = field(repr=False)
    _dataset: str = field(repr=False, compare=False)

    @property
    def content_hash(self) -> str:
        """The XXH3-128 of its text, in hex, as in a dataset of tokens."""
        return xxhash.xxh3_128_hexdigest(self.text.encode())

    @property
    def tokens(self) -> NoReturn:
        """Raises `JobError`, which says how to get tokens."""
        raise no_tokens(self._dataset)

    arrays = tokens

    def sections(self) -> list[tuple[str, str]]:
        """Its content for a person to read, as pairs of a heading, which may be empty, and a text."""
        sections = [("tools", json.dumps(self.tools, ensure_ascii=False))] if self.tools else []
        for name in ("messages", "prompt", "completion", "chosen", "rejected"):
            if isinstance(part := getattr(self, name), str):
                sections.append((name, part))
            elif part:
                sections += _sections_of(part, "" if name == "messages" else f"{name}, ")
        return sections or [("", self.text)]


def _sections_of(messages: list[dict[str, Any]], prefix: str) -> Iterator[tuple[str, str]]:
    for message in messages:
        speaker = prefix + message["role"]
        for key, value in message.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if key == "content":
                yield speaker, text
            elif key != "role":
                yield f"{speaker}: {key}", text
