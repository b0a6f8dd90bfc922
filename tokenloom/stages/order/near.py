"""Near-duplicates: documents that share a band of MinHash, directly or through others."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, table_of, to_numpy, with_columns
from tokenloom.config.job import Job
from tokenloom.executors.repartition import Producer, Repartitioner, batches, read_all
from tokenloom.hashing import mix
from tokenloom.stages.encode.part import BAND
from tokenloom.stages.order import duplicates
from tokenloom.stages.order.buckets import bucket_of
from tokenloom.stages.order.catalog import Catalog, StoredChunk
from tokenloom.stages.order.components import components
from tokenloom.stages.order.tables import Loading
from tokenloom.storage.segments import Segment

_LINKS_PER_DOCUMENT = 4
"""How many links a task can hold for each document that it can: they are much smaller."""


def without_near_duplicates(
    job: Job, catalog: Catalog, loading: Loading, buckets: int, repartition: Repartitioner
) -> Iterator[Producer]:
    """The tables of all documents, with the fate of those that lose to another of their cluster."""
    most, (bands, _) = job.tuning.bucket_documents * _LINKS_PER_DOCUMENT, job.dedup.banding
    writing = [number for number, source in enumerate(job.sources) if not source.reference]
    scopes = writing if job.dedup.scope == "source" else None
    links = (
        partial(_links, chunks, scopes)
        for chunks in batches(catalog.chunks, lambda chunk: chunk.documents * bands, most)
    )
    stars = components(links, catalog.documents * bands, most, repartition)

    firsts = np.array([shelf[0].first_document for shelf in catalog.shelves])
    shelved = (partial(_shelved, segment, firsts) for segment in stars)
    roots = dict(repartition(shelved, "shelf", len(firsts), "roots")) if stars else {}
    tables: Iterable[Producer] = (
        partial(_clustered, loading, number, shelf, roots.get(number), buckets)
        for number, shelf in enumerate(catalog.shelves)
    )
    return (
        partial(_marked, table) for _, table in repartition(tables, "bucket", buckets, "cluster")
    )


def _links(chunks: list[StoredChunk], scopes: list[int] | None) -> pa.Table:
    """Each band's hash with a document that has it, and documents that match here with each other.

    So a page with a million copies sends on one link for each copy, not one for each band of each.
    """
    from tokenloom.kernels.union_find import join

    own_keys, own_nodes, first = [], [], chunks[0].first_document
    for chunk, table in zip(chunks, read_all([chunk.table for chunk in chunks]), strict=True):
        bands = np.stack([to_numpy(table[n]) for n in table.column_names if n.startswith(BAND)])
        # A reference takes part in the scope of every source.
        for scope in (
            (scopes if chunk.source.is_reference else [chunk.source.number]) if scopes else [0]
        ):
            own_keys.append(bands ^ mix("scope", np.array([scope], np.uint64)))
            own_nodes.append(np.arange(chunk.documents) + chunk.first_document - first)
    nodes, keys, holders = np.concatenate(own_nodes), [], []
    parents = np.arange(nodes.max() + 1)
    for band in np.concatenate(own_keys, axis=1):
        distinct, some, which = np.unique(band, return_index=True, return_inverse=True)
        join(parents, nodes, nodes[some][which])
        keys.append(distinct)
        holders.append(nodes[some])
    members = np.flatnonzero(np.bincount(parents)[parents] > 1)
    keys.append(mix("cluster", (parents[members] + first).astype(np.uint64)))
    linked = np.concatenate([*(parents[each] for each in holders), members]) + first
    return table_of({"key": np.concatenate(keys).view(np.int64), "node": linked})


def _shelved(stars: Segment, firsts: Ints) -> pa.Table:
    table = stars.read()
    return with_columns(table, shelf=np.searchsorted(firsts, to_numpy(table["node"]), "right") - 1)


def _clustered(
    loading: Loading, shelf: int, chunks: list[StoredChunk], roots: Producer | None, buckets: int
) -> pa.Table:
    table = loading.load([(shelf, chunk) for chunk in chunks])
    cluster = to_numpy(table["ordinal"]).copy()
    if roots:
        own = roots()
        cluster[to_numpy(own["node"]) - chunks[0].first_document] = to_numpy(own["root"])
    bucket = bucket_of(mix("cluster", cluster.view(np.uint64)), buckets)
    return with_columns(table, cluster=cluster, bucket=bucket)


def _marked(bucket: Producer) -> pa.Table:
    return duplicates.mark(bucket(), ["cluster"], within_source=False).drop_columns("cluster")
