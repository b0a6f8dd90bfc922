"""Counts and lists the occurrences of a text, through each shard's index if it has one."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tokenloom.dataset.mask_runs import mask_array
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.shards import REQUESTS
from tokenloom.errors import JobError
from tokenloom.executors.choose import EngineChoice
from tokenloom.progress import Reporter
from tokenloom.terminal import plural
from tokenloom.tools.parallel import on_each
from tokenloom.tools.search.fm_index import FmIndex, UnusableIndexError
from tokenloom.tools.search.index import Indexes
from tokenloom.tools.search.scan import Hit, Reading, Scanned, Scanner
from tokenloom.tools.search.texts import Place, Shard, shards_of
from tokenloom.tools.search.training import Training, steps_of

T = TypeVar("T")
_CONTEXT = 80
"""How many characters are shown on each side of a match."""
_MOST_LOCATED, _MOST_LOOKED_UP = 150, 2000
"""With more matches in a shard, reading it finds the first few sooner than its index finds them all.
With more queries, one reading counts them sooner."""
_MOST_BYTES = 2**28


class Searcher:
    """Searches one dataset. What it has loaded serves the next query too."""

    def __init__(self, data: Dataset, choice: EngineChoice | None = None) -> None:
        self._choice, self._report = choice or EngineChoice(address="local"), Reporter()
        self._data, self._reading, self._indexes = data, Reading(data), Indexes(data)
        self._texts = functools.lru_cache(16)(self._reading.texts)
        self._shards = shards_of(data)
        self._indexed = [s for s in self._shards if self._indexes.name(s) in self._indexes.sizes]
        self._unusable: dict[Shard, str] = {}

    @property
    def is_lossy(self) -> bool:
        return self._reading.vocabulary.is_lossy

    def as_decoded(self, text: str) -> str:
        return self._reading.vocabulary.as_decoded(text)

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
        query, schedules = encoded(text), training.schedules(self._data) if training else None
        rows = self._by_index(self._indexed, lambda index: index.rows(query))
        counts, scanned = {shard: len(own) for shard, own in rows.items()}, {}
        others = [shard for shard in self._shards if shard not in rows]
        for shard, found in self._scan(others, [query], limit):
            counts[shard], scanned[shard] = int(found.counts[0]), found.hits
        matches: list[dict[str, Any]] = []
        for shard in filter(counts.__getitem__, self._shards):
            if wanted := min(limit - len(matches), counts[shard]):
                hits = scanned.get(shard) or self._listed(shard, query, rows[shard], wanted)
                matches += self._matches(shard, hits[:wanted], query)
        seq_len = seq_len or self._data.manifest["seq_len"]
        for match in matches:
            if seq_len and match["position"] is not None:
                match["row"] = match["position"] // seq_len
            if schedules is not None:
                match |= steps_of(schedules.get(match["stream"]), match["stream"], match["row"])
        return {"count": sum(counts.values()), "matches": matches, "lossy": self.is_lossy}

    def count(self, texts: Sequence[str]) -> list[int]:
        """How often each of many texts occurs. No shard is read more than once."""
        given = list(map(encoded, texts))
        queries = sorted(set(given))
        if sum(map(len, queries)) > _MOST_BYTES:
            raise JobError("The queries have over 256 MiB in all. Search for some at a time.")
        indexed = self._indexed if len(queries) <= _MOST_LOOKED_UP else []
        found = self._by_index(indexed, lambda index: [len(index.rows(q)) for q in queries])
        others = [shard for shard in self._shards if shard not in found]
        scanned = (each.counts for _, each in self._scan(others, queries, 0))
        totals = np.zeros(len(queries), np.int64)
        for counts in itertools.chain(map(np.array, found.values()), scanned):
            totals += counts
        return list(map(dict(zip(queries, totals.tolist(), strict=True)).__getitem__, given))

    def _by_index(self, shards: list[Shard], ask: Callable[[FmIndex], T]) -> dict[Shard, T]:
        """The answer of each of these shards' indexes that can be used."""
        answers, known = {}, len(self._unusable)

        def attempt(shard: Shard) -> None:
            try:
                with self._indexes.open(shard) as index:
                    answers[shard] = ask(index)
            except UnusableIndexError as error:
                self._unusable[shard] = str(error)

        usable = [shard for shard in shards if shard not in self._unusable]
        with ThreadPoolExecutor(REQUESTS) as threads:
            list((map if self._data._folder.is_local else threads.map)(attempt, usable))
        for why, count in Counter(list(self._unusable.values())[known:]).items():
            self._report.warn(
                f"the index of {plural(count, 'shard')} {why}, so it is not used. To make it again: "
                f"tokenloom index {self._data._folder}" + " --overwrite" * ("damaged" in why)
            )
        return answers

    def _listed(self, shard: Shard, query: bytes, rows: range, limit: int) -> list[Hit]:
        located = [shard] * (len(rows) <= max(_MOST_LOCATED, 4 * limit))
        if found := self._by_index(located, lambda index: index.hits(rows, limit)):
            return found[shard]
        return Scanner(self._reading, [query], limit).first_hits(self._texts(shard))

    def _scan(
        self,
        shards: list[Shard],
        queries: list[bytes],
        limit: int,
    ) -> Iterator[tuple[Shard, Scanned]]:
        if shards:
            scanner = partial(Scanner, self._reading.for_many(), queries, limit)
            for number, found in self._report.counting(
                "search", on_each(scanner, shards, self._choice, self._report)
            ):
                yield shards[number], found

    def _matches(self, shard: Shard, hits: list[Hit], query: bytes) -> Iterator[dict[str, Any]]:
        stream, vocabulary = self._reading.streams[shard[0]].shards, self._reading.vocabulary
        mask = mask_array(self._data.manifest)
        for document, own in itertools.groupby(hits, lambda hit: hit[0]):
            place = self._texts(shard).place(document)
            ends = vocabulary.ends(place.ids)
            for _, start in own:
                stop, margin = start + len(query), 4 * _CONTEXT + 4
                low, first, last, high = ends.searchsorted(
                    [start - margin, start, stop - 1, stop + margin], "right"
                ).tolist()
                runs = _runs(place, first, last + 1)
                trained = (stream.read(mask, run.start, run.stop).any() for run in runs if mask)
                around = vocabulary.bytes_of(place.ids[low : high + 1], not low)
                at = start - (int(ends[low - 1]) if low else 0)
                yield {
                    "stream": shard[0],
                    "position": runs[0].start if runs else None,
                    "row": None,
                    **place.origin,
                    "document": stream.first_documents[shard[1]] + place.entry,
                    "masked": bool(mask) and not any(trained),
                    "before": around[:at].decode(errors="replace")[-_CONTEXT:],
                    "after": around[at + len(query) :].decode(errors="replace")[:_CONTEXT],
                }


def encoded(text: str) -> bytes:
    if not text:
        raise JobError("The text to search for is empty. Give at least one character.")
    try:
        return text.encode()
    except UnicodeError:
        raise JobError(f"{text[:60]!a} is not valid Unicode, so no document has it.") from None


def _runs(place: Place, start: int, stop: int) -> list[range]:
    """The positions in the stream of a document's tokens from `start` to `stop`."""
    before = itertools.accumulate(map(len, place.runs), initial=0)
    cut = (
        run[max(start - n, 0) : max(stop - n, 0)]
        for run, n in zip(place.runs, before, strict=False)
    )
    return list(filter(None, cut))
