"""Searches a shard without an index, by reading all of it.

A `Scanner` looks in the tokens' own bytes. A `ShardSearcher` adds the other columns, and decodes the
texts for loose matches and escapes.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, groups_of, rows_of, to_arrow
from tokenloom.dataset.base import DatasetReader
from tokenloom.dataset.joined import members_columns
from tokenloom.dataset.manifest import FINAL_TEXT, JOINED
from tokenloom.dataset.stored import ShardId
from tokenloom.errors import JobError
from tokenloom.readers.values import strings_in
from tokenloom.search.texts import DatasetTexts, ShardTexts, TextBatch

if TYPE_CHECKING:
    from tokenloom.steps.exclude.passages import Found

CONTEXT = 80
"""How many characters are shown on each side of a match."""
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 .,:;@_()+-]*")
_MAKE_THE_TEXT = ("messages", "prompt", "completion", "chosen", "rejected", FINAL_TEXT)


class Quote(NamedTuple):
    """A match in a document, which is given by its number in its shard."""

    document: int
    start: int
    """The byte of the text or the value at which it begins."""
    text: str
    column: str | None = None
    """None for the document's text."""
    before: str = ""
    after: str = ""


@dataclass
class Scanned:
    """What was found in one shard. The two lists have only the first matches."""

    counts: Ints
    """How often each query occurs."""
    entries: Ints
    """The row of each document in the shard's table."""
    has_any: Array
    """For each of those documents, whether it holds any query."""
    in_texts: list[Quote] = field(default_factory=list)
    in_columns: list[Quote] = field(default_factory=list)

    @classmethod
    def nothing(cls, texts: ShardTexts, queries: int) -> "Scanned":
        return cls(np.zeros(queries, np.int64), texts.entries, np.zeros(len(texts.entries), bool))


class Scanner:
    """Looks for `queries`, which are distinct and sorted. Of a single one it lists `limit` matches."""

    def __init__(self, texts: DatasetTexts, queries: Sequence[str], limit: int) -> None:
        from tokenloom.kernels.automaton import Automaton

        self._vocabulary = texts.vocabulary
        self._query = queries[0]
        self._limit = limit
        self._automaton = Automaton(list(map(str.encode, queries)), texts.vocabulary.spellings)

    def __call__(self, texts: ShardTexts, scanned: Scanned) -> None:
        for batch in texts:
            self._scan(batch, scanned)

    def first_matches(self, texts: ShardTexts) -> list[Quote]:
        """The first `limit` matches. Reads only as far as it must."""
        scanned = Scanned.nothing(texts, 1)
        for batch in texts:
            self._scan(batch, scanned)
            if len(scanned.in_texts) == self._limit:
                break
        return scanned.in_texts

    def _scan(self, batch: TextBatch, scanned: Scanned) -> None:
        first, ids, starts, stops = batch
        wanted = self._limit - len(scanned.in_texts)
        has_any, found = self._automaton.scan(ids, starts, stops, scanned.counts, wanted)
        scanned.has_any[first : first + len(has_any)] = has_any
        for text, rows in groups_of(found[:, 0]):
            _, last_tokens, bytes_after = found[rows].T
            ends = self._vocabulary.ends(ids[starts[text] :][: last_tokens[-1] + 1])
            begins = ends[last_tokens] - bytes_after - len(self._query.encode())
            scanned.in_texts += [Quote(first + text, n, self._query) for n in begins.tolist()]


class _Strings(NamedTuple):
    """Strings to search, with the document and the column of each."""

    values: pa.LargeStringArray
    documents: Ints
    columns: Sequence[str | None]


def needs_decoding(reader: DatasetReader, queries: Sequence[str], loose: bool) -> bool:
    """Whether the documents' texts may hold a query in other bytes than its own."""
    may_be_escaped = not all(map(_NEVER_ESCAPED.fullmatch, queries))
    return loose or (bool(reader.mask) and may_be_escaped)


def encoded(text: str) -> bytes:
    if not text:
        raise JobError("The text to search for is empty. Give at least one character.")
    try:
        return text.encode()
    except UnicodeError:
        raise JobError(f"{text[:60]!a} is not valid Unicode, so no document has it.") from None


def check_loose(queries: Sequence[str]) -> None:
    from tokenloom.steps.exclude.passages import TOO_VAGUE, are_vague

    for query, is_vague in zip(queries, are_vague(queries), strict=True):
        if is_vague:
            raise JobError(f"{query[:60]!r} {TOO_VAGUE} with --loose. Look for it exactly.")


class ShardSearcher:
    """Looks for `queries`, which are distinct and sorted, in a shard's texts and other columns.

    It lists the first `limit` matches of each of the two, and skips the texts of `answered` shards.
    """

    def __init__(
        self,
        texts: DatasetTexts,
        queries: Sequence[str],
        loose: bool,
        limit: int = 0,
        answered: Collection[ShardId] = (),
    ) -> None:
        reader = texts.data.reader
        self._texts = texts
        self._query_count = len(queries)
        self._limit = limit
        self._answered = answered
        self._decodes = needs_decoding(reader, queries, loose)
        self._unescapes_texts = loose or bool(reader.mask)
        self._columns = texts.other_columns
        self._in_text = {name for name in _MAKE_THE_TEXT if name in (*reader.content, FINAL_TEXT)}
        # Each of the two takes time to import and to build, so it is made only if it will be used.
        if self._decodes or self._columns:
            from tokenloom.steps.exclude.passages import Passages

            self._passages = Passages(queries, loose)
        if not self._decodes and len(answered) < len(texts.data.shard_ids()):
            self._scanner = Scanner(texts, queries, limit)

    def __call__(self, shard: ShardId) -> Scanned:
        texts = self._texts.of(shard)
        scanned = Scanned.nothing(texts, self._query_count)
        if self._decodes:
            for first, ids, starts, stops in texts:
                values = self._texts.vocabulary.decoded(ids, starts, stops)
                strings = _Strings(values, first + np.arange(len(values)), [None] * len(values))
                found = self._passages.find(values, self._unescapes_texts)
                self._add(scanned, scanned.in_texts, strings, found)
        elif shard not in self._answered:
            self._scanner(texts, scanned)
        for strings in self._strings(shard, texts.entries):
            found = self._passages.find(strings.values)
            found = self._beyond_text(texts, strings, found)
            self._add(scanned, scanned.in_columns, strings, found)
        return scanned

    def _strings(self, shard: ShardId, entries: Ints) -> Iterator[_Strings]:
        """The strings in the other columns of each row group, in the order of their documents."""
        if not self._columns:
            return
        stream, number = shard
        before = 0
        for table in self._texts.shards[stream].row_groups(number, [*self._columns, JOINED]):
            names = [name for name in self._columns if name in table.column_names]
            if not names:
                return
            first, stop = entries.searchsorted([before, before + len(table)])
            rows = entries[first:stop] - before
            before += len(table)
            if len(rows) < len(table):  # A further piece repeats its document's columns.
                table = rows_of(table, rows)
            stored = [(name, table[name]) for name in names]
            if JOINED in table.column_names:
                stored += members_columns(table[JOINED], self._texts.data.reader)
            names = [name for name, _ in stored]
            owners, values = zip(*(strings_in(each) for _, each in stored), strict=True)
            columns = np.repeat(np.array(names, object), [len(each) for each in owners])
            documents = first + np.concatenate(owners)
            order = np.argsort(documents, kind="stable")
            in_order = pa.concat_arrays(values).take(to_arrow(order))
            yield _Strings(in_order, documents[order], columns[order].tolist())

    def _beyond_text(self, texts: ShardTexts, strings: _Strings, found: "Found") -> "Found":
        """The matches without those that were counted in the text, which some columns repeat."""
        may_repeat = np.flatnonzero([strings.columns[n] in self._in_text for n in found.texts])
        is_new = np.ones(len(found.texts), bool)
        for document, rows in groups_of(strings.documents[found.texts[may_repeat]]):
            ids = texts.locate(document).ids
            decoded = self._texts.vocabulary.decoded(ids, np.array([0]), np.array([len(ids)]))
            counted = self._passages.find(decoded, self._unescapes_texts).passages
            unclaimed = np.bincount(counted, minlength=self._passages.count)
            text = decoded[0].as_py()
            matches = may_repeat[rows].tolist()
            holders = set(found.texts[matches].tolist())
            repeated = {n for n in holders if strings.values[n].as_py() in text}
            # Values that the text repeats whole have the first claim to its matches.
            for match in sorted(matches, key=lambda match: found.texts[match] not in repeated):
                unclaimed[found.passages[match]] -= 1
                is_new[match] = unclaimed[found.passages[match]] < 0
        return type(found)(*(each[is_new] for each in found))

    def _add(
        self, scanned: Scanned, listed: list[Quote], strings: _Strings, found: "Found"
    ) -> None:
        scanned.counts += np.bincount(found.passages, minlength=len(scanned.counts))
        scanned.has_any[strings.documents[found.texts]] = True
        for number, row in enumerate(found.texts[: self._limit - len(listed)].tolist()):
            value = strings.values[row].as_py()
            column = strings.columns[row]
            start, stop = self._passages.span(value, found, number)
            quote = Quote(
                document=int(strings.documents[row]),
                column=column and self._columns[column],
                start=len(value[:start].encode()),
                before=value[max(start - CONTEXT, 0) : start],
                text=value[start:stop],
                after=value[stop : stop + CONTEXT],
            )
            listed.append(quote)
