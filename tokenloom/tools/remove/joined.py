"""Takes members out of joined documents.

A dataset of documents loses their text. Tokens do not move, so a document of tokens falls apart: each
run of members that stay becomes a document. It gets its BOS and EOS in the place of the removed tokens.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.arrays import Array, flatten, offsets_of, one_chunk, rows_of, with_columns
from tokenloom.dataset.manifest import FINAL_TEXT, JOINED
from tokenloom.dataset.stored import ShardId
from tokenloom.hashing import from_binary
from tokenloom.search.texts import DatasetTexts, TokenTexts, positions_of
from tokenloom.steps.exclude.hashes import HashSet

Row = dict[str, Any]


@dataclass
class Cuts:
    """What changes in a stream of tokens. All places are positions in it."""

    replaced: list[int] = field(default_factory=list)
    """The entries that go."""
    entries: list[Row] = field(default_factory=list)
    """Those that take their place."""
    holes: list[range] = field(default_factory=list)
    ends: dict[int, int] = field(default_factory=dict)
    """The BOS and EOS to write."""


def without_members(table: pa.Table, removed: HashSet) -> pa.Table:
    """Rows of a dataset of documents, without the members that have these content hashes."""
    rows = list(_affected(table, removed))
    if not rows:
        return table
    numbers = np.arange(len(table))
    changed: list[pa.Table] = []
    for number, is_removed in rows:
        [row] = table.slice(number, 1).select(["text", JOINED]).to_pylist()
        kept = np.flatnonzero(~is_removed).tolist()
        numbers[number] = len(table) + len(changed) if kept else -1
        if kept:
            members = [row[JOINED][n] for n in kept]
            texts = _texts_of_members(row["text"], row[JOINED])
            values = {"text": "".join(texts[n] for n in kept), JOINED: members, **_place(members)}
            new = {name: pa.array([value], table[name].type) for name, value in values.items()}
            changed.append(with_columns(table.slice(number, 1), **new).cast(table.schema))
    return rows_of(pa.concat_tables([table, *changed]), numbers[numbers >= 0])


@dataclass(frozen=True)
class Cutter:
    """Works out the `Cuts` of the documents of tokens whose first pieces are in a shard."""

    texts: DatasetTexts
    removed: HashSet

    def __call__(self, shard: ShardId) -> Cuts:
        stream, number = shard
        stored = TokenTexts(self.texts, *shard)
        cuts = Cuts()
        before = 0
        for table in self.texts.shards[stream].row_groups(number):
            for row, is_removed in _affected(table, self.removed):
                [entry] = table.slice(row, 1).to_pylist()
                if not entry.get("offset"):
                    pieces = stored.pieces(int(stored.entries.searchsorted(before + row)))
                    self._cut(stream, entry, is_removed, pieces, cuts)
            before += len(table)
        return cuts

    def _cut(
        self, stream: str, entry: Row, is_removed: Array, pieces: list[range], cuts: Cuts
    ) -> None:
        members = entry[JOINED]
        tokenizer = self.texts.data.manifest["tokenizer"]
        has_bos, has_eos = (tokenizer[end] is not None for end in ("bos", "eos"))
        edges = [member["offset"] for member in members]
        edges.append(edges[-1] + members[-1]["length"])
        cuts.replaced += [piece.start for piece in pieces]
        texts = FINAL_TEXT in entry and _texts_of_members(entry[FINAL_TEXT], members)
        done = 0
        for first, stop in _runs_that_stay(is_removed, edges):
            kept = [members[n] for n in range(first, stop) if not is_removed[n]]
            # One removed token has room for the EOS only.
            start = max(edges[first] - has_bos, done)
            end = edges[stop] + has_eos
            cuts.holes += positions_of(pieces, done, start)
            done = end
            if start < edges[first]:
                cuts.ends[positions_of(pieces, start, start + 1)[0].start] = tokenizer["bos"]
            if has_eos:
                cuts.ends[positions_of(pieces, end - 1, end)[0].start] = tokenizer["eos"]
            body = positions_of(pieces, edges[first], edges[stop])
            document = entry | _place(kept) | {"content_hash": self._hash(stream, body)}
            if texts:
                document[FINAL_TEXT] = "".join(
                    texts[n] for n in range(first, stop) if not is_removed[n]
                )
            document[JOINED] = [member | {"offset": member["offset"] - start} for member in kept]
            cuts.entries += _entries(document, positions_of(pieces, start, end))
        cuts.holes += positions_of(pieces, done, sum(map(len, pieces)))

    def _hash(self, stream: str, body: list[range]) -> bytes:
        shards = self.texts.shards[stream]
        array = next(iter(shards.widths))
        runs = [shards.read(array, run.start, run.stop) for run in body]
        ids = np.concatenate(runs) if runs else np.empty(0, np.int64)
        return xxhash.xxh3_128_digest(self.texts.vocabulary.bytes_of(ids))


def _runs_that_stay(is_removed: Array, edges: list[int]) -> list[tuple[int, int]]:
    """The first member of each new document, and the one after its last."""
    runs: list[tuple[int, int]] = []
    for goes, numbers in itertools.groupby(range(len(is_removed)), is_removed.__getitem__):
        first, *others = numbers
        stop = first + len(others) + 1
        if goes:
            continue
        if runs and edges[first] == edges[runs[-1][1]]:  # The members in between have no tokens.
            runs[-1] = runs[-1][0], stop
        else:
            runs.append((first, stop))
    return runs


def _entries(document: Row, pieces: list[range]) -> Iterator[Row]:
    offset = 0
    for piece in pieces:
        entry = document | {"position": piece.start, "length": len(piece), "offset": offset}
        if offset:
            end = offset + len(piece)
            own = [m for m in document[JOINED] if offset - m["length"] < m["offset"] < end]
            entry |= {JOINED: own, FINAL_TEXT: None}
        yield entry
        offset += len(piece)


def _affected(table: pa.Table, removed: HashSet) -> Iterator[tuple[int, Array]]:
    """The number of each row that lists a removed member, and which of its members those are."""
    members, offsets = flatten(table[JOINED])
    is_removed = removed.has(from_binary(one_chunk(members["content_hash"])))
    for row in np.flatnonzero(np.diff(offsets_of(is_removed)[offsets])).tolist():
        yield row, is_removed[offsets[row] : offsets[row + 1]]


def _place(members: list[Row]) -> Row:
    return {name: members[0][name] for name in ("file", "record")}


def _texts_of_members(text: str, members: list[Row]) -> list[str]:
    data = text.encode()
    edges = offsets_of([member["bytes"] for member in members]).tolist()
    return [data[start:stop].decode() for start, stop in itertools.pairwise(edges)]
