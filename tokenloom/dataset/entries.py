"""Reads document tables as tables of numbers, which are alike for every kind of dataset.

An *entry* is a row of a document table: a document, or a piece of one that was cut.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, are_valid, column, one_chunk, table_of, to_numpy
from tokenloom.dataset.joined import ENTRY, HEADER_BYTES, OWN_HASH, WHOLE_LENGTH, MemberShards
from tokenloom.dataset.manifest import LENGTH_OF
from tokenloom.dataset.stored import StoredDataset
from tokenloom.hashing import Hashes, canonical_json, fingerprint, from_binary, hash_each
from tokenloom.readers.values import values_of
from tokenloom.steps.documents import hash_texts

MOST_RECORDS = 2**40
"""More records than any input file has."""
_NUMBERS = ("position", "length", "record", "offset", "epoch")

File = tuple[str, str]
"""The name of a source, and the name of one of its files or units."""


def file_id(file: File) -> int:
    """The number that stands for an input file in a table of entries, the same in every process."""
    return int(fingerprint(file)[:15], 16)


def read_entries(
    data: StoredDataset, stream: str, shard: int, batch_size: int = 2**18
) -> Iterator[tuple[pa.Table, dict[int, File]]]:
    """A shard's entries as tables of numbers, each with the input file of every `file_id` in it.

    The column `index` counts entries through all the streams. In a dataset of documents, `checksum`
    is the `structure_hashes`, or for a member a hash of its text as it is stored.
    """
    shards = data[stream].shards
    earlier = list(data)[: list(data).index(stream)]
    index = sum(len(data[name].documents) for name in earlier) + shards.first_documents[shard]
    content = data.reader.content
    lengths = [
        LENGTH_OF + name for name, each in data.manifest["arrays"].items() if "width" in each
    ]
    of_view = [ENTRY, HEADER_BYTES, WHOLE_LENGTH] if isinstance(shards, MemberShards) else []
    numbers = [*_NUMBERS, *lengths, *of_view]
    columns = [*numbers, *(content or ["content_hash"]), OWN_HASH, "source", "file"]
    before = 0
    for table in shards.batches(shard, columns, batch_size):
        entries = {name: _numbers_or_zeros(table, name) for name in numbers}
        entries["record"] = entries["record"].clip(0, MOST_RECORDS)
        entries["file"], files = _file_ids(table)
        entries["index"] = index + entries.get(ENTRY, before + np.arange(len(table)))
        before += len(table)
        yield table_of(entries | _hashes(table, content)), files


def hashes_in(table: pa.Table, halves: tuple[str, str] = ("content_high", "content_low")) -> Hashes:
    """Each row's hash from the columns of its two halves: by default, its content hash."""
    return np.stack([column(table, name) for name in halves], axis=1)


def _numbers_or_zeros(table: pa.Table, name: str) -> Ints:
    if name not in table.column_names:
        return np.zeros(len(table), np.int64)
    return column(table, name).astype(np.int64)


def _file_ids(table: pa.Table) -> tuple[Ints, dict[int, File]]:
    """Each row's `file_id`, and the file that each of those stands for."""
    sources = one_chunk(table["source"]).dictionary_encode()
    names = one_chunk(table["file"]).dictionary_encode()
    source_of = sources.dictionary.to_pylist()
    name_of = names.dictionary.to_pylist()
    codes = to_numpy(sources.indices).astype(np.int64) * len(name_of) + to_numpy(names.indices)
    distinct, inverse = np.unique(codes, return_inverse=True)
    files = [(source_of[code // len(name_of)], name_of[code % len(name_of)]) for code in distinct]
    ids = list(map(file_id, files))
    return np.array(ids, np.int64)[inverse], dict(zip(ids, files, strict=True))


def _hashes(table: pa.Table, content: Sequence[str]) -> dict[str, Hashes]:
    """A dataset of tokens stores each text's hash, and a dataset of documents the text itself."""
    if content:
        halves = hash_texts(one_chunk(table["text"].cast(pa.large_string())))
        others = {name: values_of(table[name]) for name in content if name != "text"}
        checksums = structure_hashes(others, len(table))
    else:
        halves = from_binary(one_chunk(table["content_hash"]))
        checksums = np.zeros(len(table), np.uint64)
    if OWN_HASH in table.column_names:
        own = one_chunk(table[OWN_HASH])
        is_member = are_valid(own)
        if content:
            checksums = np.where(is_member, halves[:, 0], checksums)
        halves[is_member] = from_binary(own.drop_null())
    high, low = halves.T
    return {"content_high": high, "content_low": low, "checksum": checksums}


def structure_hashes(columns: Mapping[str, list[Any]], count: int) -> Hashes:
    """A hash of what each of `count` documents holds besides its text: messages, a prompt and so on."""
    rows = ({k: v[row] for k, v in columns.items() if v[row] is not None} for row in range(count))
    return hash_each(canonical_json(row) if row else b"" for row in rows)[:, 0]
