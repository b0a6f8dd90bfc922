"""The order stage's functions of one bucket. Each takes a table of documents and returns one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, rank_in_group, table_of, to_numpy
from tokenloom.hashing import Words, mix

_CONTENT = ("content_high", "content_low")
_ADDRESS = ("shelf", "chunk", "row")


def bucket_of(keys: Words, buckets: int) -> Ints:
    """Equal ranges of the keys, so that the buckets in turn are in the keys' order."""
    return ((keys >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int64)


def draw_splits(origin_high: Words, origin_low: Words, fractions: list[float]) -> Ints:
    """For each document the position of its split, or one past the last for train."""
    edges = [min(int(total * 2**64), 2**64 - 1) for total in np.cumsum(fractions).tolist()]
    return np.searchsorted(
        np.array(edges, np.uint64), mix("split", origin_high, origin_low), "right"
    )


def shuffle_keys(table: pa.Table, seed: int, buckets: int) -> pa.Table:
    """Number the equal documents of each stream, and give each its key and that key's bucket.

    Copies that only their address tells apart have the same arrays, so the address decides no byte
    of them, only which record each is traced to.
    """
    same = (*_CONTENT, "stream")
    table = _sorted(
        table, *same, "source_rank", "origin_high", "origin_low", "arrays_hash", *_ADDRESS
    )
    high, low, stream = (to_numpy(table[name]) for name in same)
    firsts = np.ones(len(table), bool)
    firsts[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1]) | (stream[1:] != stream[:-1])
    copy = rank_in_group(firsts)
    keys = mix(f"shuffle/{seed}", high, low, copy.astype(np.uint64))
    carried = {name: table[name] for name in (*same, "length", *_ADDRESS)}
    return table_of(carried | {"copy": copy, "key": keys, "bucket": bucket_of(keys, buckets)})


def final_order(table: pa.Table) -> pa.Table:
    """By stream and key. Among billions of documents some keys are equal, and content decides."""
    ties = (*_CONTENT, "copy") if "copy" in table.column_names else ()
    return _sorted(table, "stream", "key", *ties).select(["stream", "length", *_ADDRESS])


def totals(table: pa.Table, streams: int) -> Ints:
    """Documents (first row) and tokens (second) in each stream of a table in its final order."""
    cuts = np.searchsorted(to_numpy(table["stream"]), np.arange(streams + 1))
    ends = np.concatenate([[0], np.cumsum(to_numpy(table["length"]))])
    return np.stack([np.diff(cuts), np.diff(ends[cuts])])


def _sorted(table: pa.Table, *columns: str) -> pa.Table:
    table = table.combine_chunks()
    return table.take(pc.sort_indices(table, [(name, "ascending") for name in columns]))
