"""The corpus steps that fill the splits: by a hash of each record's text, and up to a source's quotas.

A quota takes a uniform sample, or the first records. With `take: first`, `runner/waves.py` reads no
more than the quotas need.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, column, groups_of, offsets_of, with_columns
from tokenloom.config.amounts import Measure
from tokenloom.config.source import Amount
from tokenloom.corpus.catalog import Catalog
from tokenloom.corpus.forecast import Forecast
from tokenloom.corpus.operator import NO_COLUMNS, CorpusOperator
from tokenloom.corpus.select.sampling import (
    NO_ROOM,
    Candidates,
    Strata,
    find_cutoffs,
    sample_keys,
    size_of,
    sizes_of,
)
from tokenloom.corpus.tables import ORIGIN, Corpus, dropping, firsts_of_records, is_kept
from tokenloom.dataset.manifest import QuotaEntry
from tokenloom.exchange.repartition import lazily
from tokenloom.hashing import Hashes, mix
from tokenloom.terminal import amount

SPLIT_KEY = "split_key"
"""A column that documents draw by where they must draw together, and that is 0 for the others."""
SPLIT_KEY_COLUMN: dict[str, Any] = {SPLIT_KEY: np.uint64(0)}


@dataclass(frozen=True)
class Splits(CorpusOperator):
    drawing: Sequence[int]
    """The sources that draw. Those with `take: first` have their splits already."""
    decides_on_sample = False
    columns = NO_COLUMNS

    def decide(self, corpus: Corpus) -> Corpus:
        return corpus.map(partial(with_streams, stream_drawer(corpus.catalog)))

    def expect(self, forecast: Forecast) -> None:
        for number in self.drawing:
            source = forecast.sources[number]
            by_split = []
            weights = source.weights
            left = 1.0
            for share in forecast.catalog.split_shares:
                by_split.append(source.replicate.chosen(weights, share / left))
                weights = weights - by_split[-1]
                left -= share
            source.divide(np.array([*by_split, weights]))


def split_keys(table: pa.Table) -> Hashes:
    keys = split_keys_of(*(column(table, name) for name in ORIGIN))
    if SPLIT_KEY not in table.column_names:
        return keys
    return np.where(column(table, SPLIT_KEY) != 0, column(table, SPLIT_KEY), keys)


def split_keys_of(origin_high: Hashes, origin_low: Hashes) -> Hashes:
    return mix("split", origin_high, origin_low)


def stream_drawer(catalog: Catalog) -> Callable[[pa.Table], Ints]:
    """A function that gives the stream which each row of a table has once the splits are drawn."""
    ends = np.cumsum(catalog.split_shares)
    edges = np.array([min(int(end * 2**64), 2**64 - 1) for end in ends], np.uint64)
    return partial(_draw, catalog.routes, catalog.is_drawn, edges)


def _draw(routes: Ints, is_drawn: Array, edges: Hashes, table: pa.Table) -> Ints:
    route = column(table, "route")
    split = np.searchsorted(edges, split_keys(table), "right")
    return np.where(is_drawn[route], routes[route, split], column(table, "stream"))


def with_streams(draw: Callable[[pa.Table], Ints], table: pa.Table) -> pa.Table:
    used = [name for name in ("route", SPLIT_KEY) if name in table.column_names]
    return with_columns(table.drop_columns(used), stream=draw(table))


_QUOTA = "quota"


class Quota(NamedTuple):
    source: int
    split: str
    asked: Amount
    is_sampled: bool
    """If not, `take: first` has applied it already."""


@dataclass(frozen=True)
class Quotas(CorpusOperator):
    """Applies the sampled quotas, and counts what every quota got."""

    quotas: Sequence[Quota]
    reasons = (_QUOTA,)
    drops_on_request = True
    decides_on_sample = False

    def decide(self, corpus: Corpus) -> Corpus:
        corpus = corpus.stored()
        strata = Strata.of(corpus)
        room = np.full(len(strata), NO_ROOM)
        units: dict[Measure, list[int]] = defaultdict(list)
        for source, split, asked, is_sampled in self.quotas:
            if is_sampled:
                offered = size_of(corpus, source, split, asked.unit)
                entries = corpus.counts_of(source).setdefault("quotas", {})
                entries[split] = _entry(asked, offered)
                if offered > asked.count:
                    room[strata.number(source, split)] = int(asked.count)
                    units[asked.unit].append(strata.number(source, split))
        if units:
            limits = find_cutoffs(corpus, partial(_candidates, strata, dict(units)), room).low
            corpus = corpus.map(partial(_cut, strata, limits), _QUOTA)
        for source, split, asked, _ in self.quotas:
            entry = corpus.counts_of(source)["quotas"][split]
            entry["got"] = size_of(corpus, source, split, asked.unit)
            if entry["short"]:
                corpus.repartition.report.warn(
                    f"{corpus.catalog.sources[source]} falls {amount(entry['short'], asked.unit)} "
                    f"short of its {split} quota of {amount(asked.count, asked.unit)}."
                )
        return corpus

    def expect(self, forecast: Forecast) -> None:
        for number, split, asked, is_sampled in self.quotas:
            source = forecast.sources[number]
            entries = source.counts.setdefault("quotas", {})
            if is_sampled:
                offered = source.total(asked.unit, split)
                entries[split] = _entry(asked, offered)
                source.resize(split, asked.unit, min(float(offered), asked.count), _QUOTA)
            entries[split]["got"] = source.total(asked.unit, split)
            entries[split]["short"] = np.float64(entries[split]["short"])  # Marks it as estimated.


def _entry(asked: Amount, offered: float) -> QuotaEntry:
    """The manifest's entry of a quota, but for what it `got`."""
    return QuotaEntry(
        unit=asked.unit, asked=asked.count, got=0, short=max(asked.count - offered, 0)
    )


def _candidates(
    strata: Strata, units: Mapping[Measure, list[int]], table: pa.Table
) -> Iterator[Candidates]:
    """`units` has the strata whose quotas are in each unit."""
    numbers = strata.of_rows(table)
    keys = sample_keys(table)
    for unit, of_unit in units.items():
        rows = np.flatnonzero(is_kept(table) & np.isin(numbers, of_unit))
        yield Candidates(numbers[rows], keys[rows], sizes_of(table, unit)[rows])


def _cut(strata: Strata, limits: Ints, table: pa.Table, reason: int) -> pa.Table:
    return dropping(table, sample_keys(table) >= limits[strata.of_rows(table)], reason)


_Ends = tuple[Measure, Ints]
"""The unit of a source's quotas, and the amount at which each split but the last ends."""


@dataclass(frozen=True)
class TakeFirst(CorpusOperator):
    """Gives each document the split whose quota it fell into.

    It needs the input's order, so it must come before any operator that repartitions.
    """

    quotas: Mapping[int, Mapping[str, Amount]]
    """By source and split."""
    decides_on_sample = False

    def decide(self, corpus: Corpus) -> Corpus:
        ends: dict[int, _Ends] = {}
        for source, quota in self.quotas.items():
            taken = float(corpus.catalog.taken[source])
            corpus.counts_of(source)["quotas"] = _entries(quota, taken)
            amounts = list(quota.values())
            ends[source] = amounts[0].unit, np.cumsum([amount.count for amount in amounts[:-1]])
        routes = corpus.catalog.routes
        return corpus.with_tables(
            lazily(_assign, table, routes, [(ends.get(c.source), c.taken) for _, c in batch])
            for table, batch in zip(corpus.tables, corpus.input_batches(), strict=True)
        )

    def expect(self, forecast: Forecast) -> None:
        for number, quota in self.quotas.items():
            source = forecast.sources[number]
            weights = source.weights
            taken = source.sample.taken
            source.counts["quotas"] = _entries(quota, weights @ taken)
            # A split ends with the record that fills it, and so a little past its quota.
            ends = np.cumsum([0.0, *(amount.count for amount in quota.values())])
            ends[1:] += [source.replicate.overhang(taken, weights) for _ in quota]
            if not source.sample.is_spread:
                ends[-1] = np.inf
            sizes = weights * taken + 1e-6
            inside = (np.maximum.accumulate(ends)[:, None] - np.cumsum(sizes)) / sizes + 1
            source.divide(np.diff(inside.clip(0, 1), axis=0) * weights)


def _entries(quota: Mapping[str, Amount], taken: float) -> dict[str, QuotaEntry]:
    entries = {}
    for split, asked in quota.items():
        entries[split] = _entry(asked, max(taken, 0))
        taken -= asked.count
    return entries


def _assign(table: pa.Table, routes: Ints, chunks: list[tuple[_Ends | None, int]]) -> pa.Table:
    """`chunks` has, for each chunk, where its source's splits end and how much came before it."""
    stream = column(table, "stream").copy()
    firsts = firsts_of_records(table)
    for (_, rows), (quota, taken) in zip(groups_of(column(table, "chunk")), chunks, strict=True):
        if quota:
            measure, ends = quota
            before = offsets_of(sizes_of(table, measure)[rows])[:-1]
            # A record's documents stay together.
            before_record = np.maximum.accumulate(before * firsts[rows])
            split = np.searchsorted(ends, taken + before_record, "right")
            stream[rows] = routes[column(table, "route")[rows], split]
    return with_columns(table, stream=stream)
