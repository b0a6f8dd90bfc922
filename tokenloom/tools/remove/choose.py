"""Finds the documents to remove: those that match, and every entry that has the text of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, rows_of, with_columns
from tokenloom.dataset.columns import TableColumns
from tokenloom.dataset.entries import File, hashes_in, read_entries
from tokenloom.dataset.joined import records_view
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.errors import JobError
from tokenloom.executors.choose import EngineChoice
from tokenloom.hashing import Hashes
from tokenloom.progress import Reporter
from tokenloom.search.parallel import calling, on_each
from tokenloom.search.scan import ShardSearcher, check_loose, encoded
from tokenloom.search.texts import DatasetTexts
from tokenloom.steps.builtin.condition import Expression, WrongTypeError
from tokenloom.steps.exclude.hashes import HashSet

_COMPUTED = ("text", "content_hash")


@dataclass(frozen=True)
class Chosen:
    """The documents to remove."""

    hashes: HashSet
    entries: dict[ShardId, pa.Table]
    """For each shard that has any, the rows of `read_entries` that go, with each one's `row` there.
    They are rows of the `records_view`."""
    files: dict[int, File]
    """The input file of each `file_id` in them."""


def choose(
    data: StoredDataset,
    where: str | None,
    containing: Sequence[str],
    loose: bool,
    choice: EngineChoice,
    report: Reporter,
) -> Chosen:
    """A document matches if it meets the condition, and holds any of the texts."""
    data = records_view(data)
    texts = DatasetTexts(data).for_workers()
    queries = _queries(texts, containing, loose, report)
    if where is not None:
        _Condition(texts, where)  # Refuses a wrong one before any worker starts.
    shards = data.shard_ids()
    matcher = partial(_Matcher, texts, where, queries, loose)
    matched = on_each("matching", matcher, shards, choice, report)
    chosen = Chosen(HashSet.of(*(hashes for _, hashes in matched)), {}, {})
    if not len(chosen.hashes.keys):
        return chosen
    finder = calling(_entries_with, data, chosen.hashes)
    found = dict(on_each("finding copies", finder, shards, choice, report))
    for shard in shards:
        tables, files = found[shard]
        if tables:
            chosen.entries[shard] = pa.concat_tables(tables)
            chosen.files.update(files)
    return chosen


def shard_hashes(data: StoredDataset, shard: ShardId) -> Hashes:
    """The content hash of each row of a shard's table."""
    return np.concatenate([hashes_in(table) for table, _ in read_entries(data, *shard)])


def _queries(texts: DatasetTexts, given: Sequence[str], loose: bool, report: Reporter) -> list[str]:
    """The given texts, and what a lossy tokenizer decodes them as: distinct and sorted."""
    for text in given:
        encoded(text)  # Refuses one that no document can hold.
    if loose:
        check_loose(given)
    if not given or not texts.vocabulary.is_lossy:
        return sorted(set(given))
    decoded = [texts.vocabulary.as_decoded(text).strip() for text in given]
    if loose:
        from tokenloom.steps.exclude.passages import are_vague

        decoded = [text for text in decoded if text and not are_vague([text])[0]]
    else:
        report.say("This tokenizer loses information, so a text is also looked for as it decodes.")
    return sorted({*given, *filter(None, decoded)})


def _entries_with(
    data: StoredDataset, hashes: HashSet, shard: ShardId
) -> tuple[list[pa.Table], dict[int, File]]:
    tables = []
    files: dict[int, File] = {}
    before = 0
    for table, named in read_entries(data, *shard):
        rows = np.flatnonzero(hashes.has(hashes_in(table)))
        if len(rows):
            tables.append(with_columns(rows_of(table, rows), row=rows + before))
            files |= {each: named[each] for each in tables[-1]["file"].to_pylist()}
        before += len(table)
    return tables, files


class _Condition:
    """The condition of `--where`, checked against the dataset's columns."""

    def __init__(self, texts: DatasetTexts, where: str) -> None:
        self._texts = texts
        try:
            self._expression = Expression(where)
        except ValueError as error:
            raise JobError(f"--where: {error}.") from None
        names = self._expression.names
        self._computed = names & set(_COMPUTED) - set(texts.data.reader.kept_columns)
        self._columns = TableColumns(
            texts.data, sorted(names - self._computed), "--where", _COMPUTED
        )

    def is_met(self, shard: ShardId, rows: Array, hashes: Hashes) -> list[bool]:
        """Whether each of these rows of a shard's table meets the condition."""
        stream, number = shard
        table = self._texts.shards[stream].table(number, self._columns.stored)
        found = self._columns.of(rows_of(table, rows))
        columns: dict[str, Any] = {name: column.to_pylist() for name, column in found.items()}
        if "content_hash" in self._computed:
            columns["content_hash"] = (f"{high:016x}{low:016x}" for high, low in hashes.tolist())
        if "text" in self._computed:
            texts = self._texts.of(shard)
            documents = texts.entries.searchsorted(rows).tolist()
            utf8 = (self._texts.vocabulary.bytes_of(texts.locate(n).ids) for n in documents)
            columns["text"] = (text.decode(errors="replace") for text in utf8)
        try:
            values = zip(*columns.values(), strict=True)
            return [bool(self._expression(dict(zip(columns, row, strict=True)))) for row in values]
        except WrongTypeError as error:
            remedy = "Read a string as a number with number(...)."
            raise JobError(f"--where: {error}. {remedy}") from None


class _Matcher:
    """Gives the content hashes of the documents that start in a shard and match."""

    def __init__(
        self, texts: DatasetTexts, where: str | None, queries: list[str], loose: bool
    ) -> None:
        self._texts = texts
        self._condition = None if where is None else _Condition(texts, where)
        self._searcher = ShardSearcher(texts, queries, loose) if queries else None

    def __call__(self, shard: ShardId) -> Hashes:
        if self._searcher:
            scanned = self._searcher(shard)
            rows = scanned.entries[scanned.has_any]
        else:
            rows = self._texts.of(shard).entries
        if not len(rows):
            return np.empty((0, 2), np.uint64)
        hashes = shard_hashes(self._texts.data, shard)[rows]
        return hashes[self._condition.is_met(shard, rows, hashes)] if self._condition else hashes
