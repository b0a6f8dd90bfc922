"""Sampled quotas and weights: how many times each document comes, if at all."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, rank_in_group, rows_of, to_numpy, with_columns
from tokenloom.config.amounts import MEASURES
from tokenloom.config.job import Job
from tokenloom.dataset.manifest import MixEntry, QuotaEntry, SourceCounts
from tokenloom.errors import TokenloomError
from tokenloom.executors.base import Executor
from tokenloom.hashing import mix
from tokenloom.stages.order.catalog import Catalog
from tokenloom.stages.order.tables import CONTENT, Fate
from tokenloom.stages.order.thresholds import KEY_BITS, thresholds
from tokenloom.storage.segments import Segment

_DOCUMENTS, _TOKENS = MEASURES.index("documents"), MEASURES.index("tokens")


@dataclass(frozen=True)
class Shares:
    """Has a value for each *group*, which is one split of one source."""

    splits: list[str]
    split_of_stream: Ints
    quota: Ints
    """Documents with a key below this are within the quota."""
    epochs: Ints
    """Those come this many times..."""
    extra: Ints
    """...and once more if their key is below this."""

    @classmethod
    def everything(cls, job: Job, splits_of_streams: list[str]) -> "Shares":
        named = {split for source in job.sources for split in source.quota}
        splits = sorted({"train", *splits_of_streams, *named})
        ones = np.ones(len(job.sources) * len(splits), np.int64)
        return cls(
            splits, np.searchsorted(splits, splits_of_streams), ones << KEY_BITS, ones, ones * 0
        )

    def group(self, source: int, split: str) -> int:
        return source * len(self.splits) + self.splits.index(split)

    @property
    def most_epochs(self) -> Ints:
        """For each source."""
        return (self.epochs + (self.extra > 0)).reshape(-1, len(self.splits)).max(1, initial=1)

    def judge(self, table: pa.Table) -> pa.Table:
        """Settle each document's `fate`, and add how many `times` it comes."""
        (groups, keys), fate = self._groups_and_keys(table), to_numpy(table["fate"])
        times = self.epochs[groups] + (keys < self.extra[groups])
        verdicts = [fate != Fate.kept, keys >= self.quota[groups], times == 0]
        fate = np.select(verdicts, [fate, np.uint8(Fate.quota), np.uint8(Fate.budget)], fate)
        return with_columns(table, fate=fate, times=times * (fate == Fate.kept))

    def survivors(self, bucket: Segment, portion: int, portions: int) -> pa.Table:
        """A row for each time that a document comes, of every so many of its epochs."""
        table = self.judge(bucket.read())
        times = (to_numpy(table["times"]) - portion + portions - 1) // portions
        rows = np.repeat(np.arange(len(table)), times)
        if self.most_epochs.max() == 1:
            return rows_of(table, rows)
        epoch = rank_in_group(np.diff(rows, prepend=-1) > 0) * portions + portion
        return with_columns(rows_of(table, rows), epoch=epoch.astype(np.int32))

    def totals(self, buckets: list[Segment], engine: Executor) -> Ints:
        """Each group's size in each of the measures."""
        sums = np.zeros((len(self.quota), len(MEASURES)), np.int64)
        for _, own in engine.run(partial(self._totals, bucket) for bucket in buckets):
            sums += own
        return sums

    def cut(
        self, buckets: list[Segment], room: dict[int, int], measures: Ints, engine: Executor
    ) -> dict[int, int]:
        """The thresholds at which groups fill their room, each in its own measure."""
        return thresholds((partial(self._candidates, b, measures) for b in buckets), room, engine)

    def _totals(self, bucket: Segment) -> Ints:
        table = self.judge(bucket.read())
        sums = np.zeros((len(self.quota), len(MEASURES)), np.int64)
        for column, sizes in zip(sums.T, _sizes(table), strict=True):
            np.add.at(column, self._groups(table), sizes * to_numpy(table["times"]))
        return sums

    def _candidates(self, bucket: Segment, measures: Ints) -> tuple[Ints, Ints, Ints]:
        table = self.judge(bucket.read())
        table = rows_of(table, to_numpy(table["fate"]) == Fate.kept)
        groups, keys = self._groups_and_keys(table)
        return groups, keys, np.choose(measures[groups], _sizes(table))

    def _groups(self, table: pa.Table) -> Ints:
        splits = self.split_of_stream[to_numpy(table["stream"])]
        return to_numpy(table["source"]) * len(self.splits) + splits

    def _groups_and_keys(self, table: pa.Table) -> tuple[Ints, Ints]:
        """Without the seed, so that a capped `valid` is the same in every run."""
        words = (to_numpy(table[name]).astype(np.uint64) for name in (*CONTENT, "copy"))
        keys = mix("sample", *words) >> np.uint64(64 - KEY_BITS)
        return self._groups(table), keys.astype(np.int64)


def _sizes(table: pa.Table) -> list[Ints]:
    return [np.ones(len(table), np.int64), to_numpy(table["length"]), to_numpy(table["bytes"])]


def share_out(
    job: Job,
    catalog: Catalog,
    buckets: list[Segment],
    counts: dict[str, SourceCounts],
    engine: Executor,
) -> Shares:
    """Apply the quotas and then the weights, and bring the sources' `counts` up to date."""
    shares = Shares.everything(job, catalog.splits)
    totals = offered = shares.totals(buckets, engine)
    room, measures = {}, np.zeros(len(totals), np.int64)
    for number, source in enumerate(job.sources):
        for split, amount in source.quota.items() if source.take == "sample" else ():
            measures[group := shares.group(number, split)] = MEASURES.index(amount.unit)
            if totals[group, measures[group]] > amount.count:
                room[group] = int(amount.count)
    if room:
        cuts = shares.cut(buckets, room, measures, engine)
        shares = replace(shares, quota=_changed(shares.quota, cuts))
        totals = shares.totals(buckets, engine)
    for number, source in enumerate(job.sources):
        unspent = float(catalog.taken[number])
        for split, amount in source.quota.items():
            where = shares.group(number, split), MEASURES.index(amount.unit)
            had = max(unspent, 0) if source.take == "first" else int(offered[where])
            unspent -= amount.count
            counts[source.name].setdefault("quotas", {})[split] = QuotaEntry(
                unit=amount.unit,
                asked=amount.count,
                got=int(totals[where]),
                short=max(amount.count - had, 0),
            )

    trains = [shares.group(number, "train") for number in range(len(job.sources))]
    have = totals[trains, _TOKENS].tolist()
    if due := tokens_due(job, have):
        whole = {trains[n]: divmod(tokens, max(have[n], 1)) for n, (_, tokens) in due.items()}
        room = {group: rest for group, (_, rest) in whole.items() if rest}
        cuts = shares.cut(buckets, room, np.full(len(totals), _TOKENS), engine)
        epochs = _changed(shares.epochs, {group: times for group, (times, _) in whole.items()})
        shares = replace(shares, epochs=epochs, extra=_changed(shares.extra, cuts))
        totals = shares.totals(buckets, engine)
    for number, source in enumerate(job.sources):
        own = totals.reshape(len(job.sources), -1, len(MEASURES))[number].sum(0).tolist()
        counts[source.name].update({"documents": own[_DOCUMENTS], "tokens": own[_TOKENS]})
        if number in due:
            tokens = int(totals[trains[number], _TOKENS])
            times = tokens / max(have[number], 1)
            counts[source.name]["mix"] = MixEntry(share=due[number][0], tokens=tokens, epochs=times)
    return shares


def tokens_due(job: Job, have: list[int]) -> dict[int, tuple[float, int]]:
    """The share and the tokens of train that each source is to give, if the job says."""
    weights = {n: s.weight for n, s in enumerate(job.sources) if s.weight is not None}
    if not weights and job.budget:
        weights = {number: tokens for number, tokens in enumerate(have) if tokens} or {0: 1}
    for number, source in enumerate(job.sources):
        if weights.get(number) and not have[number]:
            raise TokenloomError(
                f"{source.name} has no tokens for train, so it cannot give its share of the mix. "
                "Check its steps and its quota, or set its weight to 0."
            )
        if weights and have[number] and number not in weights:
            raise TokenloomError(f"{source.name} has tokens for train, so give it a weight too.")
    parts = {number: weight / sum(weights.values()) for number, weight in weights.items()}
    # With no budget, as much as can be had without repeating anything.
    most = min((have[number] / part for number, part in parts.items() if part), default=0)
    budget = job.budget.count if job.budget else most
    return {number: (part, round(budget * part)) for number, part in parts.items()}


def _changed(values: Ints, changes: dict[int, int]) -> Ints:
    return np.array([changes.get(n, value) for n, value in enumerate(values.tolist())], np.int64)
