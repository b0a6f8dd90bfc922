"""Notes which record each changed text came from, in a store that has cached results.

A cached step may hold a document's text as it was before a later step. `prune --exclude` is given only
the hash of the final text, and the parts that know its record are usually gone by then.
"""

import hashlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.corpus.catalog import StoredPart
from tokenloom.corpus.tables import CONTENT, ORIGIN, column
from tokenloom.executors.base import Executor
from tokenloom.executors.repartition import batches
from tokenloom.hashing import Hashes
from tokenloom.pipeline.plan import Plan
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment

ORIGINS = "origins"
"""The store's folder of files with 32 bytes for each document: its content hash, and its origin hash."""


def note_origins(plan: Plan, parts: list[StoredPart], executor: Executor) -> None:
    is_cached = [any(stage.cached for stage in source.stages) for source in plan.sources]
    tables = [
        (Segment(part.location, *chunk.table), chunk.documents)
        for part in parts
        if is_cached[part.source]
        for chunk in part.summary.chunks
    ]
    groups = batches(tables, lambda pair: pair[1], plan.job.tuning.bucket_documents)
    if tasks := [partial(_note, [t for t, _ in group], plan.store / ORIGINS) for group in groups]:
        list(executor.run(tasks))


def hash_pairs(table: pa.Table) -> Hashes:
    """The content hash and the origin hash of each row of a document table."""
    return np.stack([column(table, name) for name in (*CONTENT, *ORIGIN)], axis=1).reshape(-1, 2, 2)


def noted_pairs(store: Location) -> Iterator[Hashes]:
    for name in (store / ORIGINS).files():
        if name.endswith(f".{ORIGINS}"):
            yield np.frombuffer((store / ORIGINS / name).read(), "<u8").reshape(-1, 2, 2)


def _note(tables: list[Segment], folder: Location) -> None:
    """A file is named by its content, so a run that changes no text adds none."""
    for table in tables:
        pairs = hash_pairs(table.read())
        if data := pairs[(pairs[:, 0] != pairs[:, 1]).any(axis=1)].astype("<u8").tobytes():
            (folder / f"{hashlib.sha256(data).hexdigest()[:32]}.{ORIGINS}").write(data)
