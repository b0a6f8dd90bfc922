"""Cuts a range of a stream where its loss mask changes."""

import itertools
from collections.abc import Iterator

import numpy as np

from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK


def mask_runs(shards: Shards, start: int, stop: int) -> Iterator[tuple[int, int, bool | None]]:
    """Yield (start, stop, is_trained) for each run. `is_trained` is None without a loss mask."""
    if LOSS_MASK not in shards.manifest["arrays"]:
        yield start, stop, None
        return
    mask = shards.read(LOSS_MASK, start, stop) != 0
    cuts = [0, *(np.flatnonzero(mask[1:] != mask[:-1]) + 1).tolist(), len(mask)]
    for begin, end in itertools.pairwise(cuts):
        yield start + begin, start + end, bool(mask[begin])
