"""Lays documents end to end, and cuts them where a shard ends. `concat` also pads the last row."""

from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, offsets_of, rank_in_group, table_of, to_arrow, to_numpy
from tokenloom.config.job import Job
from tokenloom.executors.repartition import Producer
from tokenloom.sinks.base import Packed
from tokenloom.storage.segments import Segment


def shard_size(shard_tokens: int, seq_len: int | None) -> int:
    return shard_tokens - shard_tokens % (seq_len or 1)


def pack_end_to_end(job: Job, buckets: list[Segment], sums: Ints) -> Packed:
    """`sums` has the totals of each stream before each bucket, and then in all."""
    tokens, size = sums[-1, 1], shard_size(job.shard_tokens, job.pack.seq_len)
    sizes = tokens + -tokens % (job.pack.seq_len or 1)
    first_shards = offsets_of(-(-sizes // size))
    pieces: list[Producer] = [
        partial(_place, bucket, before[1], first_shards, size)
        for bucket, before in zip(buckets, sums, strict=False)
    ]
    return Packed(sizes.tolist(), size, pieces)


def _place(bucket: Segment, before: Ints, first_shards: Ints, size: int) -> pa.Table:
    return place(bucket.read(), before, first_shards, size)


def place(table: pa.Table, before: Ints, first_shards: Ints, size: int) -> pa.Table:
    """Cut a bucket, in its final order, into pieces that each lie in one shard.

    `before` is the tokens that earlier buckets gave each stream.
    """
    stream, length = to_numpy(table["stream"]), to_numpy(table["length"])
    ends = offsets_of(length)
    start = ends[:-1] - ends[np.searchsorted(stream, stream)] + before[stream]
    first = start // size
    documents = np.repeat(np.arange(len(table)), (start + length - 1) // size - first + 1)
    shard = first[documents] + rank_in_group(np.diff(documents, prepend=-1) > 0)
    position = np.maximum(start[documents], shard * size)
    stop = np.minimum((start + length)[documents], (shard + 1) * size)
    pieces = table.drop_columns("stream").take(to_arrow(documents))
    return table_of(
        dict(zip(pieces.column_names, pieces.columns, strict=True))
        | {
            "shard": first_shards[stream[documents]] + shard,
            "position": position,
            "skip": position - start[documents],
            "count": stop - position,
        }
    )
