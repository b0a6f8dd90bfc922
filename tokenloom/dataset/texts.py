"""The `documents` of a stream in a dataset of documents, read a Parquet row group at a time."""

import bisect
import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import xxhash

from tokenloom.dataset.manifest import no_tokens
from tokenloom.dataset.sequences import Documents
from tokenloom.dataset.shards import Shards

_OPEN_GROUPS = 8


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

    def _sections(self) -> list[tuple[str, str]]:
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
        for key, value in message.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if key != "role":
                yield prefix + message["role"] + f": {key}" * (key != "content"), text


class TextDocuments(Documents):
    """A stream's documents in stored order. Reading one reads only its row group."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards)
        self._group_starts = functools.cache(self._read_group_starts)
        self._group = functools.lru_cache(_OPEN_GROUPS)(self._read_group)

    def __reduce__(self) -> tuple[Any, ...]:
        return TextDocuments, (self._shards,)

    def __repr__(self) -> str:
        return f"<{len(self):,} documents>"

    def __iter__(self) -> Iterator[TextDocument]:
        for shard in range(len(self._shards.positions) - 1):
            for group in range(len(self._group_starts(shard)) - 1):
                yield from self._documents(self._read_group(shard, group))

    def _item(self, position: int) -> TextDocument:
        shard = bisect.bisect_right(self._shards.first_documents, position) - 1
        row, starts = position - self._shards.first_documents[shard], self._group_starts(shard)
        group = bisect.bisect_right(starts, row) - 1
        return next(self._documents(self._group(shard, group).slice(row - starts[group], 1)))

    def _read_group_starts(self, shard: int) -> list[int]:
        with self._shards.table_file(shard) as file:
            rows = (file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            return list(itertools.accumulate(rows, initial=0))

    def _read_group(self, shard: int, group: int) -> Any:
        with self._shards.table_file(shard) as file:
            return file.read_row_group(group, use_threads=False)

    def _documents(self, table: Any) -> Iterator[TextDocument]:
        from tokenloom.dataset.content import column_name
        from tokenloom.readers.values import python_values

        content, folder = self._shards.manifest["content"], str(self._shards.folder)
        kept = {name: column_name(name, content) for name in self._shards.manifest["columns"]}
        for values in zip(*map(python_values, table.columns), strict=True):
            row = dict(zip(table.column_names, values, strict=True))
            get = {name: row[name] for name in content}.get
            yield TextDocument(
                text=row["text"],
                messages=get("messages"),
                tools=json.loads(get("tools") or "null"),
                prompt=get("prompt"),
                completion=get("completion"),
                chosen=get("chosen"),
                rejected=get("rejected"),
                columns={name: row[stored] for name, stored in kept.items()},
                source=row["source"],
                file=row["file"],
                record=row["record"],
                epoch=row.get("epoch", 0),
                _dataset=folder,
            )
