"""`prune --exclude`: finds the parts that hold some documents, and takes their results out of caches."""

import fnmatch
import itertools
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    column,
    flatten,
    from_strings,
    groups_of,
    one_chunk,
    rows_of,
    to_strings,
    with_columns,
)
from tokenloom.corpus.tables import CONTENT, ORIGIN
from tokenloom.dataset.entries import hashes_in
from tokenloom.dataset.manifest import FINAL_TEXT
from tokenloom.document import Batch
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes
from tokenloom.output.origins import hash_pairs, noted_pairs, noted_tokenizer, tokenizer_file
from tokenloom.readers.base import Column
from tokenloom.readers.values import strings_in
from tokenloom.search.rearranged import Rearranged
from tokenloom.steps.batches import selected
from tokenloom.steps.documents import hash_texts
from tokenloom.steps.exclude import EXCLUDED
from tokenloom.steps.exclude.hashes import HashSet
from tokenloom.steps.exclude.lists import Lists, Matcher
from tokenloom.steps.rearranging import tokens_in
from tokenloom.storage.location import Location
from tokenloom.storage.segments import DamagedError, Segment
from tokenloom.store.cache_files import CacheFooter, decode_call, encode_call, write_cache_file
from tokenloom.store.part import (
    KEPT,
    KEPT_OF_MEMBERS,
    LENGTH,
    MEMBERS,
    START,
    Chunk,
    Summary,
    read_blocks,
    read_footer,
)
from tokenloom.store.values import decode


class Forgetting:
    """Finds the texts in a store that match the lists, and all that was made of their records.

    A file that cannot be read may hold anything, so it counts as a match.
    """

    def __init__(self, store: Location, files: Mapping[str, int], lists: Lists) -> None:
        self._store = store
        self._matcher = Matcher(lists)
        self._tokenizer = lru_cache(None)(partial(noted_tokenizer, store))
        self._reads_texts = bool(lists.passages) or any(each.whole for each in lists.removed)
        self.damaged: list[str] = []
        """The files of origins that cannot be read."""
        origins = []
        for name, pairs in noted_pairs(store):
            if pairs is None:
                self.damaged.append(name)
            else:
                origins.append(pairs[self._are_listed(pairs[:, 0]), 1])
        self._lacks_origins = bool(self.damaged) and not all(each.records for each in lists.removed)
        self._sizes = files
        self._holding = set[str]()
        for name in fnmatch.filter(files, "*.part"):
            origins += self._origins_in_part(name)
        for name in fnmatch.filter(files, "*.cache"):
            if cache := self._cache_file(name):
                _, index, calls = cache
                origins.append(hashes_in(index, ORIGIN)[self._matching_results(index, calls)])
        self._origins = HashSet.of(*origins)

    def is_in_part(self, name: str) -> bool:
        """Whether a part holds a matching text, or anything made of the record of one."""
        summary = self._summary(name)
        if not summary or name in self._holding:
            return True
        file = self._store / name
        tables = (_records_in(file, summary, chunk) for chunk in summary.chunks)
        for table in itertools.chain(
            tables, (Segment(file, *each).read() for each in summary.drops)
        ):
            is_gone = self._are_gone(hashes_in(table, ORIGIN))
            # Of a dropped record a part may have a sample, but not of one that was excluded.
            if "reason" in table.column_names and not summary.side_tables:
                is_gone &= np.array(table["reason"].to_pylist(), object) != EXCLUDED
            if is_gone.any():
                return True
        return False

    def clear_cache_file(self, name: str, dry_run: bool) -> int | None:
        """Write a file again without their results, and return how many. None if it is to go whole."""
        if not (cache := self._cache_file(name)):
            return None
        footer, index, calls = cache
        if self._lacks_origins and any(call.text is not None or call.columns for call in calls):
            return None
        is_gone = self._are_gone(hashes_in(index, ORIGIN))
        if is_gone.all():
            return None
        if is_gone.any() and not dry_run:
            index = rows_of(index, ~is_gone)
            _, numbers = np.unique(column(index, "call"), return_inverse=True)
            kept = []
            for call, rows in groups_of(column(index, "call")):
                inputs = column(index, "row")[rows].astype(np.int64)
                kept.append(encode_call(selected(calls[call], inputs, inputs)))
            index = with_columns(index, call=numbers.astype(np.int32))
            write_cache_file(self._store / name, footer.recipe, kept, index)
        return int(is_gone.sum())

    def _are_listed(self, hashes: Hashes) -> Array:
        is_listed = np.zeros(len(hashes), bool)
        is_listed[self._matcher.removed.by_hash(hashes)[0]] = True
        return is_listed

    def _are_gone(self, origins: Hashes) -> Array:
        return self._are_listed(origins) | self._origins.has(origins)

    def _matching(self, columns: list[Column], count: int) -> Array:
        """A mask of the rows in which any string is a listed text or a near-copy, or has a passage."""
        is_found = np.zeros(count, bool)
        for rows, strings in map(strings_in, columns):
            is_found[rows[self._are_listed(hash_texts(strings))]] = True
            is_found[rows[self._matcher.by_text(strings, {})[0]]] = True
        return is_found

    def _cache_file(self, name: str) -> tuple[CacheFooter, pa.Table, list[Batch]] | None:
        file = self._store / name
        if not (footer := read_footer(file, self._sizes[name], CacheFooter)):
            return None
        try:
            calls = [decode_call(Segment(file, *extent).check()) for extent in footer.calls]
            return footer, Segment(file, *footer.keys).read(), calls
        except DamagedError:
            return None

    def _matching_results(self, index: pa.Table, calls: list[Batch]) -> Array:
        is_found = self._are_listed(hashes_in(index, ("high", "low")))
        for call, rows in groups_of(column(index, "call")):
            batch = calls[call]
            columns = [*batch.columns.values(), *([] if batch.text is None else [batch.text])]
            inputs = batch.rows[self._matching(columns, len(batch.rows))]
            is_found[rows] |= np.isin(column(index, "row")[rows], inputs)
        return is_found

    def _summary(self, name: str) -> Summary | None:
        return read_footer(self._store / name, self._sizes[name], Summary)

    def _origins_in_part(self, name: str) -> list[Hashes]:
        """The origin hashes of a part's documents that match. Notes whether it holds any such text."""
        file = self._store / name
        summary = self._summary(name)
        origins = []
        if not summary:
            self._holding.add(name)
            return []
        try:
            for extent in summary.drops:
                Segment(file, *extent).check()
            for chunk in summary.chunks:
                table = _records_in(file, summary, chunk)
                is_found = self._are_listed(hashes_in(table, CONTENT))
                origins.append(hash_pairs(table)[is_found, 1])
                if self._reads_texts:
                    table = Segment(file, *chunk.table).read()
                    columns = list(self._columns(file, summary, chunk))
                    origins.append(hash_pairs(table)[self._matching(columns, len(table)), 1])
            others = _other_texts(file, summary) if self._reads_texts else ()
            if any(map(len, origins)) or any(self._matching([c], len(c)).any() for c in others):
                self._holding.add(name)
        except TokenloomError:
            self._holding.add(name)
        return origins

    def _columns(self, file: Location, summary: Summary, chunk: Chunk) -> Iterator[Column]:
        """The text and the kept columns of the documents of a last stage."""
        payload = Segment(file, *chunk.payload).read()
        yield from (
            one_chunk(payload[n])
            for n in payload.column_names
            if n.startswith((KEPT, KEPT_OF_MEMBERS))
        )
        tokens = tokens_in(summary.recipe)
        if tokens and KEPT + FINAL_TEXT in payload.column_names:
            utf8, offsets = from_strings(one_chunk(payload[KEPT + FINAL_TEXT]))
            utf8, starts, stops = Rearranged(tokens, None).in_order(utf8, offsets[:-1], offsets[1:])
            yield to_strings([utf8[a:b].tobytes() for a, b in zip(starts, stops, strict=True)])
        if chunk.arrays:
            name, dtype = chunk.arrays[0]
            tokenizer = self._tokenizer(tokenizer_file(summary.recipe))
            data = Segment(file, *chunk.values).check()
            ids = np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)
            starts = column(payload, START + name)
            stops = starts + column(payload, LENGTH + name)
            if tokens:
                ids, starts, stops = Rearranged(tokens, tokenizer).in_order(ids, starts, stops)
            texts = (tokenizer.decode(ids[a:b]) for a, b in zip(starts, stops, strict=True))
            yield to_strings([text.encode(errors="replace") for text in texts])


def _records_in(file: Location, summary: Summary, chunk: Chunk) -> pa.Table:
    """A table with the hashes of a chunk's documents, or of their members."""
    if summary.is_joined:
        return flatten(Segment(file, *chunk.payload).read()[MEMBERS])[0]
    return Segment(file, *chunk.table).read()


def _other_texts(file: Location, summary: Summary) -> Iterator[Column]:
    """What a part holds besides its last stage's documents: blocks, samples and bad records."""
    for data in read_blocks([Segment(file, *extent) for extent in summary.blocks]):
        block = decode(data)
        yield block["text"]
        yield from map(decode, block["columns"].values())
        yield [block["samples"], block["bad"]]
    reported = (extent for extents in summary.side_tables.values() for extent in extents)
    for extent in filter(None, (summary.sampled, *summary.skipped, *reported)):
        table = Segment(file, *extent).read()
        yield from (one_chunk(table[n]) for n in ("text", "excerpt") if n in table.column_names)
