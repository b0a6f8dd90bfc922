"""Finds where a uniform sample must end, without a list of all the documents.

Each document has a key, and a sample is those below a threshold. Tasks add up histograms of ever
narrower ranges of the keys, until the one document that no longer fits has been found.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from tokenloom.arrays import Ints
from tokenloom.executors.base import Executor

KEY_BITS = 60
_BITS = 12
"""Of the keys, that one pass settles."""

Candidates = Callable[[], tuple[Ints, Ints, Ints]]
"""Reads a bucket, and gives each document's group, key and size."""


def thresholds(
    buckets: Iterable[Candidates], room: dict[int, int], engine: Executor
) -> dict[int, int]:
    """For each group, the key of the first document for which its `room` is too small.

    There must be such a document.
    """
    room, found, buckets = dict(room), dict.fromkeys(room, 0), list(buckets)
    for shift in range(KEY_BITS - _BITS, -1, -_BITS):
        if not room:
            break
        lows = {group: found[group] for group in room}
        tasks = (partial(_histograms, bucket, lows, shift) for bucket in buckets)
        sums = np.zeros((len(lows), 2, 2**_BITS), np.int64)
        for _, histograms in engine.run(tasks):
            sums += histograms
        for group, (counts, sizes) in zip(lows, sums, strict=True):
            fitting = int(np.searchsorted(np.cumsum(sizes), room[group], "right"))
            found[group] += fitting << shift
            room[group] -= int(sizes[:fitting].sum())
            if counts[fitting] == 1:
                del room[group]
    return found


def _histograms(bucket: Candidates, lows: dict[int, int], shift: int) -> Ints:
    groups, keys, sizes = bucket()
    histograms = np.zeros((len(lows), 2, 2**_BITS), np.int64)
    for (group, low), histogram in zip(lows.items(), histograms, strict=True):
        bins = (keys - low) >> shift
        inside = (groups == group) & (bins >= 0) & (bins < 2**_BITS)
        np.add.at(histogram[0], bins[inside], 1)
        np.add.at(histogram[1], bins[inside], sizes[inside])
    return histograms
