"""What a sample says of its source, up to the point where splits are assigned.

Every quantity is an array of *replicates*. The first is the estimate. Each of the others is what the
estimate might have been, by the luck of the probes or of the job's own draws, so whatever is computed
from them carries its error along.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, groups_of, to_numpy, with_columns
from tokenloom.config.amounts import MEASURES
from tokenloom.config.pack import PackConfig
from tokenloom.corpus.catalog import Catalog, splits_of
from tokenloom.corpus.references import DropReferences
from tokenloom.corpus.splits import Splits
from tokenloom.corpus.tables import DETAILS, Corpus, table_loader
from tokenloom.dataset.manifest import split_of
from tokenloom.executors.inline import InlineExecutor
from tokenloom.executors.repartition import Repartitioner
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.sinks.overflow import Overflow
from tokenloom.tools.estimate.sample import Sample

REPLICATES = 200
TOTALS = (*MEASURES, "pieces", "cut", "truncated", "truncated_tokens")


@dataclass(frozen=True)
class Flow:
    """Documents of one source, on their way to one stream."""

    stream: str
    totals: Array
    """By replicate, and as in TOTALS."""
    moments: Array
    """The mean products of a document's own totals."""
    lengths: Ints
    """Of sampled documents that are like them, with their weights and probes."""
    weights: Array
    probes: Ints
    factors: Array

    @property
    def split(self) -> str:
        return split_of(self.stream)

    def __getitem__(self, name: str) -> Array:
        return self.totals[:, TOTALS.index(name)]

    def times(self, factor: Array) -> "Flow":
        return replace(self, totals=self.totals * factor[:, None])

    def drawn(self, share: Array | float, rng: np.random.Generator) -> "Flow":
        """If each document comes `share` times: the fraction of that by its own hash."""
        share = np.broadcast_to(share, REPLICATES)
        luck = rng.multivariate_normal(np.zeros(len(TOTALS)), self.moments, REPLICATES, "ignore")
        luck *= np.sqrt(self["documents"] * (share % 1) * (1 - share % 1))[:, None]
        luck[0] = 0
        return replace(self, totals=np.maximum(self.totals * share[:, None] + luck, 0))


class Outcome:
    """Of one source."""

    def __init__(
        self, plan: Plan, source: int, sample: Sample, catalog: Catalog, rng: np.random.Generator
    ) -> None:
        job = plan.job
        self._measured, self._keys = sample.measured, job.sources[source]
        self._factors = _factors(sample.masses, rng)
        self._by_split = None
        if self._keys.take == "first" and not sample.is_whole:
            self._by_split = self._factors * self._portions(rng)
            self._factors = self._by_split.sum(0)
        self.read = self.total(np.ones(len(sample.measured.weights)))
        self.taken = self.total(sample.measured.taken)
        self.flows: list[Flow] = []
        self.stored, drops = self.read * 0, dict(sample.measured.drops)
        self.siblings = np.ones(1)
        """The share of the kept records that became 1, 2, ... documents."""
        if chunks := [chunk for chunk in catalog.chunks if chunk.source == source]:
            columns = {n: v for step in plan.sink.table_steps for n, v in step.columns.items()}
            table = table_loader(job, catalog, DETAILS | columns)([(0, c) for c in chunks])
            records, sizes = to_numpy(table["record"]), to_numpy(table["length"]) + 32
            stored = sum(chunk.table.size + chunk.size for chunk in chunks)
            self.stored = self.total(sizes * (stored / sizes.sum()), records)
            repartition = Repartitioner(InlineExecutor(), plan.scratch, 2, 1, Reporter(True))
            corpus = Corpus(job, catalog, repartition, [lambda: table], {}, np.ones(1, np.int64))
            shares = [job.splits.get(name, 0) for name in splits_of(job, self._keys)]
            routes = catalog.routes[to_numpy(table["route"])][:, : len(shares)]
            for step in plan.table_steps:
                if isinstance(step, DropReferences | Splits | Overflow):
                    corpus = step(corpus)
            table = next(iter(corpus.tables))()
            drops |= self._lost(records, to_numpy(table["reason"]), corpus.reasons)
            # Of a source that was read whole, each document's own split is known.
            edges = list(np.cumsum(shares[:-1]))
            if sample.is_whole:
                routes, edges = to_numpy(table["stream"])[:, None], []
            table = with_columns(
                table, lost=table["lost"] if "lost" in table.schema.names else sizes * 0
            )
            self._route(table, routes, np.diff([0, *edges, 1]), catalog.streams, job.pack, rng)
        reasons, dropped = np.array(list(drops.values())), np.array(list(drops), np.int64)
        self.dropped = {
            str(reason): self.total(1, dropped[reasons == reason]) for reason in np.unique(reasons)
        }

    def total(self, values: Array | float, records: Ints | None = None) -> Array:
        """Over the input, given a value for each sampled record, or for those named."""
        return self._factors @ self._by_probe(values, records)

    def _by_probe(self, values: Array | float, records: Ints | None) -> Array:
        rows, measured = slice(None) if records is None else records, self._measured
        weighted = measured.weights[rows] * values
        return np.bincount(measured.probes[rows], weighted, self._factors.shape[1])

    def _portions(self, rng: np.random.Generator) -> Array:
        """By split, replicate and probe: how much of it the split's quota takes."""
        sizes = self._factors * self._by_probe(self._measured.taken, None) + 1e-6
        before = np.cumsum(sizes, axis=1) - sizes
        # A split ends with the record that fills it, and so a little past its quota.
        taken, weights, quota = self._measured.taken, self._measured.weights, self._keys.quota
        gap = weights @ (taken * (taken - 1)) / max(weights @ taken, 1) / 2
        ends = rng.exponential(gap, (len(quota), REPLICATES))
        ends[:, 0] = gap
        ends += np.cumsum([amount.count for amount in quota.values()])[:, None]
        edges = np.maximum.accumulate(np.vstack([np.zeros(REPLICATES), ends]))
        return np.diff(np.clip((edges[:, :, None] - before) / sizes, 0, 1), axis=0)

    def _lost(self, records: Ints, fates: Array, reasons: tuple[str, ...]) -> dict[int, str]:
        """The records that no document is left of."""
        left = np.bincount(records[fates == 0], minlength=len(self._measured.weights))
        if left.any():
            weights = np.bincount(left, self._measured.weights)[1:]
            self.siblings = weights / weights.sum()
        gone = left[records] == 0
        names = (reasons[fate] for fate in fates[gone].tolist())
        return dict(zip(records[gone].tolist(), names, strict=True))

    def _route(
        self,
        table: pa.Table,
        routes: Ints,
        shares: Array,
        streams: list[str],
        pack: PackConfig,
        rng: np.random.Generator,
    ) -> None:
        """`routes` has each document's stream under each of the splits, which have `shares`."""
        kept = np.flatnonzero(to_numpy(table["reason"]) == 0)
        distinct, which = np.unique(routes[kept], axis=0, return_inverse=True)
        own_totals, every_record = _totals(table, pack), to_numpy(table["record"])
        for number, rows in groups_of(which.ravel()):
            each, records = own_totals[kept[rows]], every_record[kept[rows]]
            weights, probes = self._measured.weights[records], self._measured.probes[records]
            sums = np.stack([self._by_probe(column, records) for column in each.T], axis=1)
            moments = (each.T * weights) @ each / weights.sum()
            like = each[:, TOTALS.index("tokens")].astype(np.int64), weights, probes, self._factors
            rest, left = Flow("", self._factors @ sums, moments, *like), 1.0
            for split, stream in enumerate(distinct[number]):
                if self._by_split is not None:
                    flow = replace(rest, totals=self._by_split[split] @ sums)
                else:
                    flow = (
                        rest if split == len(shares) - 1 else rest.drawn(shares[split] / left, rng)
                    )
                    rest = replace(rest, totals=np.maximum(rest.totals - flow.totals, 0))
                    left -= shares[split]
                self.flows.append(replace(flow, stream=streams[stream]))


def _factors(masses: Array, rng: np.random.Generator) -> Array:
    """By replicate and probe: what its weights are multiplied by.

    Neighbours are paired, and one of each pair hands its share to the other. So the error comes from
    how much neighbours differ, and not from the differences between regions, which strata remove.
    """
    count = len(masses)
    factors = np.ones((REPLICATES, max(count, 1)))
    for parity in range(2 * (count > 1)):
        first = np.arange(parity, count - 1 + (count % 2 == 0), 2)
        second, rows = (first + 1) % count, factors[1 + parity :: 2]
        moved = np.minimum(masses[first], masses[second]) * rng.choice(
            [-1, 1], (len(rows), len(first))
        )
        rows[:, first] += moved / masses[first]
        rows[:, second] -= moved / masses[second]
    return factors


def _totals(table: pa.Table, pack: PackConfig) -> Array:
    """A row for each document."""
    length, size, lost = (to_numpy(table[name]) for name in ("length", "bytes", "lost"))
    ones, row = np.ones(len(table)), pack.seq_len or np.inf
    if pack.end_to_end:
        pieces, cut = ones, np.minimum((length - 1) / row, 1)
    else:
        pieces, cut = np.ceil(length / row), (length > row) | (lost > 0)
    return np.stack([ones, length, size, pieces, cut, lost > 0, lost], axis=1)
