"""What `estimate` expects of the whole corpus, given a sample. Corpus operators change it in turn.

Splits, quotas and weights choose documents by their hashes. Run on a sample, they would leave a small
`valid` with nothing. So in a forecast each sampled document has its chance of being chosen instead.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints
from tokenloom.config.amounts import Measure
from tokenloom.corpus.catalog import Catalog

STANDS_FOR = "stands_for"
"""A column that only a sample's tables have: how many documents of the input each one counts for."""


@dataclass(frozen=True)
class Replicate:
    """One draw of all that is left to chance. Without an `rng`, each result is its mean."""

    rng: "np.random.Generator | None"

    def probe_factors(self, masses: Array) -> Array:
        """What each probe's weights are multiplied by, given how much of the input it stands for.

        Neighbours are paired, and one of each pair hands its share to the other. So the error comes
        from how much neighbours differ, and not from differences between regions, which strata remove.
        """
        count = len(masses)
        factors = np.ones(count)
        if self.rng and count > 1:
            first = np.arange(self.rng.integers(2), count - count % 2, 2)
            second = (first + 1) % count
            moved = np.minimum(masses[first], masses[second]) * self.rng.choice([-1, 1], len(first))
            factors[first] += moved / masses[first]
            factors[second] -= moved / masses[second]
        return factors

    def chosen(self, counts: Array, share: Array | float) -> Array:
        """Scales `counts` by `share`, whose fraction each counted document draws by its hash."""
        if not self.rng or not np.any(share % 1):
            return counts * share
        trials = np.ceil(counts).astype(np.int64).clip(1)
        return counts * (share // 1 + self.rng.binomial(trials, share % 1) / trials)

    def overhang(self, sizes: Array, counts: Array) -> float:
        """The distance from the end of an amount to the edge of the document that it ends in."""
        return self.overhangs(sizes, counts, np.zeros(len(sizes), np.int64), 1)[0]

    def overhangs(self, sizes: Array, counts: Array, cells: Ints, count: int) -> Array:
        """An `overhang` for each of `count` cells, given the cell of each document."""
        totals = np.bincount(cells, sizes * counts, count)
        if not self.rng or not totals.any():
            return np.zeros(count)
        order = np.argsort(cells, kind="stable")
        places = np.cumsum(totals) - self.rng.random(count) * totals
        ending = np.searchsorted(np.cumsum((sizes * counts)[order]), places).clip(
            max=len(order) - 1
        )
        return np.floor(self.rng.random(count) * sizes[order[ending]]) * (totals > 0)


@dataclass(frozen=True)
class SourceSample:
    """The documents that are left of a source's sampled records, in the input's order."""

    table: pa.Table
    """Their document table."""
    sizes: dict[str, Array]
    """Their size in each measure, and the tokens that they have `lost` to truncation."""
    owners: Ints
    """The record of each."""
    streams: Ints
    """The stream of each (columns), if it is drawn for each of the source's splits (rows)."""
    in_split: dict[str, Array]
    """For each split, which of `streams` belong to it. A step may overrule the draw."""
    taken: Array
    """For each record, what it uses of a `take: first` quota."""
    labels: Mapping[str, list[str]]
    """For a column of numbered categories in `table`, the name of each number."""
    is_spread: bool
    """Whether the records are from all over the input, rather than its first ones."""


class SourceForecast:
    """How many documents of the dataset each sampled document of one source stands for."""

    def __init__(self, sample: SourceSample, weights: Array, replicate: Replicate) -> None:
        self.sample = sample
        self.replicate = replicate
        self.counts: dict[str, Any] = {}
        """What operators add to the source's counts in the manifest."""
        self.dropped: dict[str, float] = defaultdict(float)
        """The records that operators drop, by reason."""
        self.divide(weights[np.newaxis])

    def divide(self, by_split: Array) -> None:
        """Shares out each record's weight (columns) among the source's splits (rows)."""
        self.weights = by_split.sum(0)
        """How many records that the job reads each sampled record stands for."""
        self.times = by_split.take(self.sample.owners, axis=1)
        """How often each sampled document (columns) is written, by split (rows)."""
        self._offered = self.times
        self._surviving = np.ones_like(self.times)
        self._copies: Array | int = 1

    def total(self, measure: Measure, split: str | None = None) -> np.float64:
        times = self.times if split is None else self.times_in(split)
        return (times @ self.sample.sizes[measure]).sum()

    def times_in(self, split: str) -> Array:
        return self.times * self._is_in(split)

    def resize(self, split: str, measure: Measure, target: float, reason: str) -> None:
        """Samples a split until it has `target`. Records that it loses go for `reason`."""
        had = self.total(measure, split)
        if had - target < 1:
            return
        sizes = self.sample.sizes[measure]
        before = self.times_in(split)
        chosen = self.replicate.chosen(before, target / had)
        # The sample ends before the first document that does not fit.
        fitting = max(target - self.replicate.overhang(sizes, before.sum(0)), 0)
        self.rewrite(split, chosen * (fitting / ((chosen @ sizes).sum() or 1)), 1, reason)

    def rewrite(self, split: str, times: Array, scale: float, reason: str) -> None:
        """Writes a split's documents so many `times`, and then keeps the share `scale` of them."""
        before = self.times_in(split)
        self.times = self.times - before + times * scale
        taken = np.divide(times, before, out=np.ones_like(times), where=before > 0).clip(max=1)
        # Copies are sampled one by one, and a document is lost only if all of its copies are.
        chances = 1 - (1 - taken) ** self._copies
        self._keep(np.where(before > 0, chances * scale, 1), reason)

    def drop(self, which: Array, reason: str) -> None:
        self.times = self.times * ~which
        self._keep(~which, reason)

    def copy(self, split: str, copies: Ints) -> None:
        """Writes each document of a split this many times."""
        factors = np.where(self._is_in(split), copies, 1)
        self.times = self.times * factors
        self._copies = self._copies * factors

    def kept_records(self) -> np.float64:
        """A record is kept if any of its documents is."""
        firsts = np.flatnonzero(np.diff(self.sample.owners, prepend=-1))
        if len(firsts) == len(self.sample.owners):
            return (self._offered * self._surviving).sum()
        gone = np.multiply.reduceat(1 - self._surviving, firsts, axis=1)
        return (self._offered[:, firsts] * (1 - gone)).sum()

    def _keep(self, chances: Array, reason: str) -> None:
        before = self.kept_records()
        self._surviving = self._surviving * chances
        self.dropped[reason] += before - self.kept_records()

    def _is_in(self, split: str) -> Array | bool:
        return self.sample.in_split.get(split, False)


class Forecast:
    """The forecasts of all sources in one replicate."""

    def __init__(self, sources: list[SourceForecast], catalog: Catalog) -> None:
        self.sources = sources
        self.catalog = catalog
        self.labels = sources[0].sample.labels
        self.cells = [np.zeros(len(source.sample.owners), np.int64) for source in sources]
        """For each source, the cell of each sampled document."""
        self.streams: dict[str, tuple[int, Array | None]] = {
            name: (number, None) for number, name in enumerate(catalog.streams)
        }
        """For each of the dataset's streams: the catalog's stream that it is made of, and the share
        that it takes of each cell's documents there, if not all."""
        self.entries: dict[str, Any] = {}
        """What operators add to the top level of the manifest."""
        self.problems: list[str] = []
        """What would stop the run."""

    def cell_totals(self, measure: Measure, split: str, count: int) -> Array:
        """The size in a split of each of `count` cells."""
        return self._sums([source.times_in(split) for source in self.sources], measure, count)

    def resize_cells(
        self, split: str, measure: Measure, due: Ints, scale: float, tolerance: float, reason: str
    ) -> None:
        """Samples or repeats each cell until it has what is `due`, and keeps the share `scale` of it.

        Rounding down to whole documents loses at most the share `tolerance` of all.
        """
        replicate = self.sources[0].replicate
        before = [source.times_in(split) for source in self.sources]
        had = self._sums(before, measure, len(due))
        # The cell that limits a mix is taken whole, whatever rounding says.
        is_whole = (abs(due - had) < 1) | (had == 0)
        epochs = np.divide(due, had, out=np.ones_like(had), where=~is_whole)
        chosen = [
            replicate.chosen(n, epochs[cells]) for n, cells in zip(before, self.cells, strict=True)
        ]
        sizes = np.concatenate([source.sample.sizes[measure] for source in self.sources])
        counts = np.concatenate([times.sum(0) for times in before])
        lost = replicate.overhangs(sizes, counts, np.concatenate(self.cells), len(due)) / scale
        lost = np.minimum(lost, due) * (~is_whole | (scale < 1))
        lost *= min(tolerance * due.sum() / (lost.sum() or 1), 1)
        got = self._sums(chosen, measure, len(due))
        fitting = np.where(is_whole, had, due) - lost
        factors = np.divide(fitting, got, out=np.ones_like(got), where=got > 0).clip(0)
        for source, times, cells in zip(self.sources, chosen, self.cells, strict=True):
            source.rewrite(split, times * factors[cells], scale, reason)

    def _sums(self, times: list[Array], measure: Measure, count: int) -> Array:
        sums = np.zeros(count)
        for source, own, cells in zip(self.sources, times, self.cells, strict=True):
            sums += np.bincount(cells, own.sum(0) * source.sample.sizes[measure], count)
        return sums
