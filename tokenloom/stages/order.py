"""Decides where every document goes. Tasks see a bucket of documents; the driver sees totals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, offsets_of, table_of, to_numpy
from tokenloom.engines.base import in_order
from tokenloom.stages import buckets, pack
from tokenloom.stages.catalog import Catalog, StoredChunk, make_catalog
from tokenloom.stages.encode import Parts
from tokenloom.stages.plan import Plan
from tokenloom.stages.regroup import Producer, Regrouper, batches, read_all
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, store

Shelved = tuple[int, StoredChunk]


@dataclass(frozen=True)
class Layout:
    catalog: Catalog
    totals: dict[str, tuple[int, int]]
    """Each stream's documents and tokens."""
    shards: list[pack.Shard]
    pieces: list[Producer]
    """For each bucket, what `pack.place` makes of it."""


def order(plan: Plan, parts: Parts, regroup: Regrouper) -> Layout:
    job, catalog = plan.job, make_catalog(plan, parts)
    count = max(-(-catalog.documents // job.tuning.bucket_documents), 1)
    shelved = ((n, chunk) for n, shelf in enumerate(catalog.shelves) for chunk in shelf)
    tables: Iterable[Producer] = (
        partial(_load, some, catalog.fractions, count, None if job.shuffle else catalog.documents)
        for some in batches(shelved, lambda pair: pair[1].documents, job.tuning.bucket_documents)
    )
    if job.shuffle:
        by_content = regroup(tables, "bucket", count, "content")
        tables = (partial(_keyed, bucket, job.seed, count) for _, bucket in by_content)
    by_key = regroup(tables, "bucket", count, "key")
    sorting = (
        partial(_sort, bucket, len(catalog.streams), plan.scratch / "sorted" / str(number))
        for number, bucket in by_key
    )
    ordered = in_order(regroup.report.counting("order: sorting", regroup.engine.run(sorting)))
    if count > 1:
        regroup.discard("content")
        regroup.discard("key")

    nothing = np.zeros((2, len(catalog.streams)), np.int64)
    sums = np.cumsum([nothing, *(totals for _, totals in ordered)], axis=0)
    totals = {name: tuple(sums[-1, :, n].tolist()) for n, name in enumerate(catalog.streams)}
    size = pack.shard_size(job.shard_tokens, job.pack.seq_len)
    shards = [pack.shards_of(name, totals[name][1], size, job.pack.seq_len) for name in totals]
    first_shards = offsets_of([len(own) for own in shards])
    pieces: list[Producer] = [
        partial(_place, bucket, sums[number, 1], first_shards, size)
        for number, (bucket, _) in enumerate(ordered)
    ]
    return Layout(catalog, totals, [shard for own in shards for shard in own], pieces)


def _load(chunks: list[Shelved], fractions: list[float], count: int, total: int | None) -> pa.Table:
    """The chunks' documents with their streams. Given their `total`, input order is their key."""
    tables = []
    for (shelf, chunk), table in zip(chunks, read_all([c.table for _, c in chunks]), strict=True):
        columns = {name: to_numpy(table[name]) for name in table.column_names}
        splits = buckets.draw_splits(columns["origin_high"], columns["origin_low"], fractions)
        columns["stream"] = chunk.streams[columns.pop("label"), splits].astype(np.int32)
        columns["row"] = np.arange(len(table), dtype=np.int32)
        constant = {"shelf": shelf, "chunk": chunk.number, "source_rank": chunk.source_rank}
        columns |= {name: np.full(len(table), value, np.int32) for name, value in constant.items()}
        if total is not None:
            ordinals = np.arange(len(table), dtype=np.uint64) + np.uint64(chunk.first_document)
            columns["key"] = ordinals * np.uint64((2**64 - 1) // total)
        columns["bucket"] = buckets.bucket_of(columns.get("key", columns["content_high"]), count)
        tables.append(table_of(columns))
    return pa.concat_tables(tables)


def _keyed(bucket: Producer, seed: int, count: int) -> pa.Table:
    return buckets.shuffle_keys(bucket(), seed, count)


def _sort(bucket: Producer, streams: int, to: Location) -> tuple[Segment, Ints]:
    table = buckets.final_order(bucket())
    return store(to, table), buckets.totals(table, streams)


def _place(bucket: Segment, before: Ints, first_shards: Ints, size: int) -> pa.Table:
    return pack.place(bucket.read(), before, first_shards, size)
