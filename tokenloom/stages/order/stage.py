"""Decides where every document goes. Tasks see a bucket of documents; the driver sees totals."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, offsets_of
from tokenloom.config.job import Job
from tokenloom.executors.base import in_order
from tokenloom.executors.repartition import Producer, Repartitioner
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.order import buckets, pack
from tokenloom.stages.order.catalog import Catalog, make_catalog
from tokenloom.stages.order.choose import Chosen, choose, is_choosy
from tokenloom.stages.order.losses import Losses
from tokenloom.stages.order.near import without_near_duplicates
from tokenloom.stages.order.rows import pack_rows
from tokenloom.stages.order.tables import Loading
from tokenloom.stages.plan import Plan
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store


@dataclass(frozen=True)
class Layout:
    catalog: Catalog
    totals: dict[str, tuple[int, int]]
    """Each stream's documents and tokens."""
    shards: list[pack.Shard]
    pieces: list[Producer]
    epochs: Ints
    """The most times that a document of each source comes."""
    losses: Losses


def order(plan: Plan, parts: Parts, repartition: Repartitioner) -> Layout:
    job, catalog = plan.job, make_catalog(plan, parts)
    chosen = _chosen(job, catalog, parts, repartition)
    ordered = _sorted(job, catalog, chosen, repartition)

    nothing = np.zeros((2, len(catalog.streams)), np.int64)
    sums = np.cumsum([nothing, *(totals for _, totals in ordered)], axis=0)
    totals = {name: tuple(sums[-1, :, n].tolist()) for n, name in enumerate(catalog.streams)}
    tables = [bucket for bucket, _ in ordered]
    if job.pack.end_to_end:
        packed = pack.pack_end_to_end(job, tables, sums)
    else:
        packed = pack_rows(job, tables, sums, repartition)
    size = pack.shard_size(job.shard_tokens, job.pack.seq_len)
    shards = [
        shard
        for name, total in zip(catalog.streams, packed.sizes, strict=True)
        for shard in pack.shards_of(name, total, size)
    ]
    return Layout(catalog, totals, shards, packed.pieces, chosen.epochs, chosen.losses)


def _chosen(job: Job, catalog: Catalog, parts: Parts, repartition: Repartitioner) -> Chosen:
    loading = Loading(np.array(catalog.splits) == "train", is_choosy(job), job.pack)
    tables: Iterable[Producer] = loading.producers(catalog, job.tuning.bucket_documents)
    if not job.shuffle and not loading.choosing:
        return Chosen.everything(tables, job, catalog)
    count = _buckets_for(catalog.documents, job)
    if job.dedup.kind == "near" and catalog.documents:
        tables = without_near_duplicates(job, catalog, loading, count, repartition)
    tables = _each(partial(buckets.by_content, buckets=count), tables)
    tables = (bucket for _, bucket in repartition(tables, "bucket", count, "content"))
    if loading.choosing:
        return choose(job, catalog, tables, parts.sources, repartition)
    return Chosen.everything(_each(buckets.numbered, tables), job, catalog)


def _sorted(
    job: Job, catalog: Catalog, chosen: Chosen, repartition: Repartitioner
) -> list[tuple[Segment, Ints]]:
    """The buckets in their final order, each with its totals."""
    sizes = np.zeros(len(job.sources), np.int64)
    for chunk in catalog.chunks:
        sizes[chunk.source.number] += chunk.documents
    # In input order, what is left of the documents may lie close together.
    count = _buckets_for(chosen.documents if job.shuffle else int(sizes @ chosen.epochs), job)
    keys = buckets.Keys(job.seed if job.shuffle else None, count, offsets_of(sizes), chosen.epochs)
    sorting = (
        partial(_sort, bucket, len(catalog.streams), repartition.scratch / "sorted" / str(number))
        for number, bucket in repartition(_each(keys, chosen.tables), "bucket", count, "key")
    )
    ordered = in_order(
        repartition.report.counting("order: sorting", repartition.engine.run(sorting))
    )
    if count > 1:
        for name in ("components", "roots", "cluster", "content", "settled", "key"):
            repartition.discard(name)
    return ordered


def _buckets_for(documents: int, job: Job) -> int:
    return max(-(-documents // job.tuning.bucket_documents), 1)


def _each(change: Callable[[pa.Table], pa.Table], tables: Iterable[Producer]) -> Iterable[Producer]:
    return (partial(_changed, change, table) for table in tables)


def _changed(change: Callable[[pa.Table], pa.Table], table: Producer) -> pa.Table:
    return change(table())


def _sort(bucket: Producer, streams: int, to: Location) -> tuple[Segment, Ints]:
    table = buckets.final_order(bucket())
    return store(to, table), buckets.totals(table, streams)
