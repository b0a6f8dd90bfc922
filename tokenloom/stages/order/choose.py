"""The order stage's first half: duplicates, overflow, quotas and weights. Only some jobs need it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints
from tokenloom.config.job import DedupConfig, Job
from tokenloom.config.pack import PackConfig
from tokenloom.dataset.manifest import SourceCounts
from tokenloom.executors.base import in_order
from tokenloom.executors.repartition import Producer, Repartitioner
from tokenloom.progress import Reporter
from tokenloom.stages.order import buckets, duplicates
from tokenloom.stages.order.catalog import Catalog
from tokenloom.stages.order.losses import Losses, count_losses
from tokenloom.stages.order.overflow import apply_overflow
from tokenloom.stages.order.shares import Shares, share_out
from tokenloom.stages.order.tables import Fate
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store
from tokenloom.terminal import amount, plural


@dataclass(frozen=True)
class Chosen:
    tables: Iterable[Producer]
    """The documents, as many times as they come."""
    documents: int
    epochs: Ints
    """The most times that a document of each source comes."""
    losses: Losses

    @classmethod
    def everything(cls, tables: Iterable[Producer], job: Job, catalog: Catalog) -> "Chosen":
        return cls(tables, catalog.documents, np.ones(len(job.sources), np.int64), Losses())


def is_choosy(job: Job) -> bool:
    by_source = any(source.quota or source.weight is not None for source in job.sources)
    return (
        by_source or job.budget is not None or job.dedup.kind != "none" or not job.pack.end_to_end
    )


def choose(
    job: Job,
    catalog: Catalog,
    by_content: Iterable[Producer],
    counts: dict[str, SourceCounts],
    repartition: Repartitioner,
) -> Chosen:
    """Also brings the sources' `counts` up to date."""
    tasks = (
        partial(_settle, bucket, job.dedup, job.pack, repartition.scratch / "settled" / str(number))
        for number, bucket in enumerate(by_content)
    )
    settled = in_order(
        repartition.report.counting("order: choosing", repartition.engine.run(tasks))
    )
    shares = share_out(job, catalog, settled, counts, repartition.engine)
    losses = count_losses((partial(_judged, shares, b) for b in settled), catalog, repartition)
    losses.subtract_from(list(counts.values()))
    _warn(job, counts, repartition.report)

    documents = sum(source["documents"] for source in counts.values())
    # Repeats make a bucket larger, so its epochs are dealt to several tasks.
    portions = -(-documents // max(len(settled) * job.tuning.bucket_documents, 1)) or 1
    tables = (
        partial(shares.survivors, bucket, portion, portions)
        for bucket in settled
        for portion in range(portions)
    )
    return Chosen(tables, documents, shares.most_epochs, losses)


def _settle(bucket: Producer, dedup: DedupConfig, pack: PackConfig, to: Location) -> Segment:
    table = duplicates.unmatched(bucket())
    if dedup.kind == "exact":
        table = duplicates.mark(table, duplicates.EQUAL, dedup.scope == "source")
    if not pack.end_to_end:
        table = apply_overflow(table, pack)
    return store(to, buckets.numbered(table))


def _judged(shares: Shares, bucket: Segment) -> pa.Table:
    return shares.judge(bucket.read())


def _warn(job: Job, counts: dict[str, SourceCounts], report: Reporter) -> None:
    if job.splits and all(source.take == "first" for source in job.sources):
        report.warn('"splits" is not used, since with "take: first" the quotas assign the splits.')
    for name, source in counts.items():
        if job.pack.overflow == "auto" and (count := source["dropped"].get(Fate.too_long.name)):
            report.warn(
                f"{name}: dropped {plural(count, 'record')} too long for a row, since to split would "
                "part an answer from its question. Raise pack.seq_len, or set pack.overflow."
            )
        for split, quota in source.get("quotas", {}).items():
            if quota["short"]:
                short, asked = (amount(quota[key], quota["unit"]) for key in ("short", "asked"))
                report.warn(f"{name} falls {short} short of its {split} quota of {asked}.")
