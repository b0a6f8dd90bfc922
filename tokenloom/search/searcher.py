"""Counts and lists the occurrences of a text, and says at which step each was trained on.

A shard is searched through its index if it has one.
"""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.dataset.joined import members_of
from tokenloom.dataset.shards import REQUESTS
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.errors import JobError
from tokenloom.executors.choose import EngineChoice
from tokenloom.loader.replay import Replay, Training
from tokenloom.progress import Reporter
from tokenloom.search import scan
from tokenloom.search.index import FmIndex, Indexes, UnusableIndexError
from tokenloom.search.parallel import on_each
from tokenloom.search.scan import CONTEXT, Quote, Scanned, Scanner, ShardSearcher, encoded
from tokenloom.search.texts import DatasetTexts, LocatedText
from tokenloom.storage.location import Location
from tokenloom.terminal import plural

T = TypeVar("T")
_MOST_LOCATED = 150
"""With more matches in a shard, reading it finds the first few sooner than its index finds them all."""
_MOST_LOOKED_UP = 2000
"""With more queries, reading the shards once counts them sooner than the indexes do."""
_MOST_BYTES = 2**28


class Searcher:
    """Searches one dataset. What it has loaded serves the next query too."""

    def __init__(self, data: StoredDataset, choice: EngineChoice | None = None) -> None:
        self._data = data
        self._choice = choice or EngineChoice(address="local")
        self._report = Reporter()
        self.texts = DatasetTexts(data)
        self._texts_of = functools.lru_cache(16)(self.texts.of)
        self._shards = data.shard_ids()
        self._indexes = Indexes(data)
        self._unusable: set[ShardId] = set()

    def search(
        self,
        text: str,
        limit: int,
        seq_len: int | None,
        training: Training | None,
        loose: bool = False,
    ) -> dict[str, Any]:
        """What `Dataset.search` returns."""
        if limit < 0:
            raise JobError("limit: must be 0 or more.")
        query = encoded(text)
        replays = training.replays(self._data) if training else None
        if replays:
            seq_len = next(iter(replays.values())).seq_len
        rows = self._by_index(self._indexed_for([text], loose), lambda index: index.rows(query))
        scanned = dict(self._scan([text], loose, limit, set(rows)))
        count = sum(map(len, rows.values())) + sum(int(s.counts[0]) for s in scanned.values())
        matches: list[dict[str, Any]] = []
        for shard in self._shards:
            wanted = limit - len(matches)
            found: list[dict[str, Any]] = []
            if wanted and rows.get(shard):
                found += self._text_matches(shard, self._located(shard, text, rows[shard], wanted))
            if wanted and shard in scanned:
                found += self._text_matches(shard, scanned[shard].in_texts[:wanted])
                found += [self._column_match(shard, quote) for quote in scanned[shard].in_columns]
            matches += sorted(found, key=lambda match: match["document"])[:wanted]
        seq_len = seq_len or self._data.manifest["seq_len"]
        for match in matches:
            if match["text"] == text:
                del match["text"]
            if seq_len and match["position"] is not None:
                match["row"] = match["position"] // seq_len
            if replays is not None:
                replay = None if "column" in match else replays.get(match["stream"])
                match |= steps_of(replay, match["stream"], match["row"])
        return {"count": count, "matches": matches, "lossy": self.texts.vocabulary.is_lossy}

    def count(self, texts: Sequence[str], loose: bool) -> dict[str, Any]:
        """What `search --file --json` prints. The texts are all looked for at once."""
        queries = sorted(set(map(encoded, texts)))
        if sum(map(len, queries)) > _MOST_BYTES:
            raise JobError("The queries have over 256 MiB in all. Search for some at a time.")
        distinct = [query.decode() for query in queries]
        totals = np.zeros(len(queries), np.int64)
        indexed = self._indexed_for(distinct, loose)
        found = self._by_index(indexed, lambda index: [len(index.rows(q)) for q in queries])
        for counts in found.values():
            totals += counts
        for _, scanned in self._scan(distinct, loose, 0, set(found)):
            totals += scanned.counts
        total_of = dict(zip(distinct, totals.tolist(), strict=True))
        counted = [{"text": text, "count": total_of[text]} for text in texts]
        count = sum(total_of[text] for text in texts)
        return {"count": count, "queries": counted, "lossy": self.texts.vocabulary.is_lossy}

    def _indexed_for(self, texts: list[str], loose: bool) -> list[ShardId]:
        """The shards whose indexes are to be asked for these texts."""
        if len(texts) > _MOST_LOOKED_UP or scan.needs_decoding(self._data.reader, texts, loose):
            return []
        return [s for s in self._shards if self._indexes.name(s) in self._indexes.sizes]

    def _scan(
        self, texts: list[str], loose: bool, limit: int, answered: Collection[ShardId]
    ) -> Iterator[tuple[ShardId, Scanned]]:
        """Read the shards for what the indexes of the `answered` ones have not told."""
        if loose:
            scan.check_loose(texts)
        has_columns = self.texts.other_columns
        if shards := [shard for shard in self._shards if has_columns or shard not in answered]:
            worker = partial(ShardSearcher, self.texts.for_workers(), texts, loose, limit, answered)
            yield from on_each("search", worker, shards, self._choice, self._report)

    def _by_index(self, shards: list[ShardId], ask: Callable[[FmIndex], T]) -> dict[ShardId, T]:
        """The answer of each of these shards' indexes that can be used. Warns once of the others."""
        answers = {}
        failures = {}

        def attempt(shard: ShardId) -> None:
            try:
                with self._indexes.open(shard) as index:
                    answers[shard] = ask(index)
            except UnusableIndexError as error:
                failures[shard] = str(error)

        usable = [shard for shard in shards if shard not in self._unusable]
        with ThreadPoolExecutor(REQUESTS) as threads:
            list((map if self._data.folder.is_local else threads.map)(attempt, usable))
        self._unusable.update(failures)
        for why, count in Counter(failures.values()).items():
            flag = " --overwrite" if "damaged" in why else ""
            self._report.warn(
                f"the index of {plural(count, 'shard')} {why}, so it is not used. To make it again: "
                f"tokenloom index {self._data.folder}{flag}"
            )
        return answers

    def _located(self, shard: ShardId, text: str, rows: range, limit: int) -> list[Quote]:
        """The first `limit` of the matches that a shard's index has at `rows`."""
        are_few = len(rows) <= max(_MOST_LOCATED, 4 * limit)
        if are_few and (found := self._by_index([shard], lambda index: index.hits(rows, limit))):
            return [Quote(document, start, text) for document, start in found[shard]]
        return Scanner(self.texts, [text], limit).first_matches(self._texts_of(shard))

    def _text_matches(self, shard: ShardId, quotes: list[Quote]) -> Iterator[dict[str, Any]]:
        shards = self.texts.shards[shard[0]]
        vocabulary = self.texts.vocabulary
        mask = self._data.reader.mask
        margin = 4 * CONTEXT + 4  # In bytes, of which a character has up to four.
        for document, own in itertools.groupby(quotes, lambda quote: quote.document):
            located = self._texts_of(shard).locate(document)
            ends = vocabulary.ends(located.ids)
            members = members_of(shards, shard[1], located.entry)
            edges_of_members = _members_ends(members, self._data.reader.has_tokens)
            for quote in own:
                start = quote.start
                stop = start + len(quote.text.encode())
                edges = [start - margin, start, stop - 1, stop + margin]
                low, first, last, high = ends.searchsorted(edges, "right").tolist()
                runs = located.positions(first, last + 1)
                trained = (shards.read(mask, run.start, run.stop).any() for run in runs if mask)
                around = vocabulary.bytes_of(located.ids[low : high + 1], is_start=not low)
                at = start - (int(ends[low - 1]) if low else 0)
                match = self._match_in(shard, located)
                if members:
                    match |= _place_of(
                        members[edges_of_members.searchsorted(located.stored_index(first), "right")]
                    )
                yield match | {
                    "position": runs[0].start if runs else None,
                    "masked": bool(mask) and not any(trained),
                    "before": around[:at].decode(errors="replace")[-CONTEXT:],
                    "after": around[at + stop - start :].decode(errors="replace")[:CONTEXT],
                    "text": quote.text,
                }

    def _column_match(self, shard: ShardId, quote: Quote) -> dict[str, Any]:
        located = self._texts_of(shard).locate(quote.document)
        match = self._match_in(shard, located)
        members = members_of(self.texts.shards[shard[0]], shard[1], located.entry)
        quoted = quote.before + quote.text + quote.after
        holders = (m for m in members if quoted in str(m.get("columns", {}).get(quote.column)))
        match |= next(map(_place_of, holders), {})
        return match | {key: getattr(quote, key) for key in ("before", "after", "text", "column")}

    def _match_in(self, shard: ShardId, located: LocatedText) -> dict[str, Any]:
        """What all matches in a document start out with."""
        stream, number = shard
        document = self.texts.shards[stream].first_documents[number] + located.entry
        place = {"stream": stream, "position": None, "row": None}
        return {**place, **located.origin, "document": document, "masked": False}


def _members_ends(members: list[dict[str, Any]], has_tokens: bool) -> Ints:
    """Where each member of a joined document ends, by `LocatedText.stored_index`."""
    ends = np.cumsum([member["length" if has_tokens else "bytes"] for member in members])
    ends[-1:] = 2**62
    return ends


def _place_of(member: dict[str, Any]) -> dict[str, Any]:
    return {"file": member["file"], "record": member["record"]}


def steps_of(replay: Replay | None, stream: str, row: int) -> dict[str, Any]:
    """The first `step` and `rank` that read a row, or None for each, and all such pairs as `steps`."""
    readers = replay.readers(stream, row) if replay else ()
    steps = [{"step": step, "rank": rank} for step, rank in readers]
    first = steps[0] if steps else {"step": None, "rank": None}
    return {**first, "steps": steps}


def read_queries(path: str) -> list[str]:
    """Each line that is not empty. Of JSON Lines, each string, or each record's `text`."""
    file = Location.of(path)
    if file.url.endswith((".jsonl", ".ndjson")):
        lines = enumerate(file.lines(), 1)
        queries = [_text_in(line, f"{file}, line {n}") for n, line in lines if line.strip()]
    else:
        queries = [line for line in file.lines() if line]
    if not queries:
        raise JobError(f"{file} has no query. Write one on each line.")
    return queries


def _text_in(line: str, place: str) -> str:
    try:
        value = json.loads(line)
    except ValueError as error:
        raise JobError(f"{place}: it is not JSON ({error}).") from None
    text = value.get("text") if isinstance(value, dict) else value
    if not isinstance(text, str) or not text:
        raise JobError(f'{place}: a query is a string that is not empty, or has one as "text".')
    return text
