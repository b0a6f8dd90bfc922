"""`<stream>/00000.parquet` or `.jsonl`: the surviving text, once each, with its columns.

A job with this export stores the text in its document tables. From any other dataset of tokens the
text is decoded, and checked against its hash.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.api import Dataset
from tokenloom.arrays import offsets_of, runs_of, to_numpy, to_strings
from tokenloom.dataset.manifest import FINAL_TEXT
from tokenloom.dataset.tokens import without_ends
from tokenloom.errors import TokenloomError
from tokenloom.exports.base import Arrays, BuiltInExporter
from tokenloom.readers.values import parsed, values_of
from tokenloom.search.texts import NotByTokenError, Vocabulary
from tokenloom.storage.checksums import SummedFolder, parquet_file

_BATCH_DOCUMENTS = 2**12


@dataclass
class DocumentsExporter(BuiltInExporter):
    type: Literal["parquet", "jsonl"] = "parquet"
    """The files' format."""
    provenance: bool = False
    """Adds each document's `file` and `record`."""
    holds = Arrays.ANY
    needs_tokens = False
    needs_text = True
    bytes_per_second = 20e6

    def tasks(self, data: Dataset) -> list[tuple[str, int]]:
        return [
            (name, n)
            for name, stream in data.manifest["streams"].items()
            for n, shard in enumerate(stream["shards"])
            if shard["documents"]
        ]

    def write_task(self, data: Dataset, task: tuple[str, int], folder: SummedFolder) -> None:
        stream, shard = task
        tables = self._tables(data, stream, shard)
        name = f"{self.name(stream)}/{shard:05d}.{self.type}"
        if self.type == "parquet":
            with parquet_file(folder, name) as write:
                for table in tables:
                    write(table)
            return
        with folder.create(name) as file:
            for table in tables:
                rows = _rows(table, data.reader.content)
                lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
                file.write("".join(lines).encode())

    def _tables(self, data: Dataset, stream: str, shard: int) -> Iterator[pa.Table]:
        """Yield a shard's documents in batches, leaving out repeats and all but first pieces."""
        origin = ["source", "file", "record"] if self.provenance else ["source"]
        content = data.reader.content
        stored = (*content[1:], *origin, *data.reader.kept_columns.values())
        names = {name: "kept_text" if name == "text" else name for name in stored}
        decoder = _Decoder(data, stream)
        # A row group's bytes are bounded, however wide its columns are.
        groups = data[stream].shards.row_groups(shard)
        for batch in (batch for group in groups for batch in group.to_batches(_BATCH_DOCUMENTS)):
            firsts = np.ones(len(batch), bool)
            for name in {"offset", "epoch"} & set(batch.column_names):
                firsts &= to_numpy(batch[name]) == 0
            batch = batch.filter(firsts)
            if content or FINAL_TEXT in batch.column_names:
                text = batch["text" if content else FINAL_TEXT]
            else:
                text = decoder.texts(batch)
            yield pa.table({"text": text} | {new: batch[old] for old, new in names.items()})


def _rows(table: pa.Table, content: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A table's rows, with chats and their tools as they were read."""
    columns = dict(zip(table.column_names, map(values_of, table.columns), strict=True))
    if "tools" in content:
        columns["tools"] = list(map(parsed, columns["tools"]))
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


class _Decoder:
    """Joins the bytes of a batch's tokens, which is far faster than the tokenizer's own decoding."""

    def __init__(self, data: Dataset, stream: str) -> None:
        self._data = data
        self._stream = stream

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        try:
            return Vocabulary(self._data)
        except NotByTokenError:
            return None

    def texts(self, batch: pa.RecordBatch) -> pa.StringArray:
        """The documents' texts. The tokenizer decodes any whose joined bytes have another hash."""
        texts = self._joined(batch)
        hashes = batch["content_hash"].to_pylist()
        for row, (text, expected) in enumerate(zip(texts, hashes, strict=True)):
            if xxhash.xxh3_128_digest(text) != expected:
                (entry,) = batch.slice(row, 1).to_pylist()
                texts[row] = _decoded(self._data, self._stream, entry).encode()
        return to_strings(texts).cast(pa.string())

    def _joined(self, batch: pa.RecordBatch) -> list[bytes]:
        if not len(batch) or self._vocabulary is None:
            return [b""] * len(batch)
        positions = to_numpy(batch["position"]).astype(np.int64)
        first = int(positions.min())
        starts = positions - first
        stops = starts + to_numpy(batch["length"]).astype(np.int64)
        ids = np.asarray(self._data[self._stream].tokens[first : first + int(stops.max())])
        tokenizer = self._data.manifest["tokenizer"]
        has_bos = ids[starts] == tokenizer["bos"]
        has_eos = ids[stops - 1] == tokenizer["eos"]
        data, sizes = self._vocabulary.joined(
            ids, starts + has_bos, np.maximum(stops - has_eos, starts + has_bos)
        )
        return [bytes(text[:-1]) for text in runs_of(data, offsets_of(sizes))]


def _decoded(data: Dataset, stream: str, row: dict[str, Any]) -> str:
    """A document's text from its tokens, for a dataset that did not store the text.

    Tokenizing can lose information, so the result is checked against the content hash.
    """
    start = row["position"]
    ids = data[stream].tokens[start : start + row["length"]]
    tokenizer = data.manifest["tokenizer"]
    text = data.decode(without_ends(ids, tokenizer["bos"], tokenizer["eos"]))
    if xxhash.xxh3_128_digest(text.encode()) != row["content_hash"]:
        raise TokenloomError(
            f"the tokens of {row['file']}, record {row['record']}, do not give back its text. "
            'Add "export: documents" to the job and run it again, so that it keeps the text.'
        )
    return text
