"""Cuts a range of a stream where its loss mask changes, or where a part of a pair ends."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK, PAIR_PART, PAIR_PARTS


class MaskRun(NamedTuple):
    start: int
    stop: int
    is_trained: bool | None
    """None if the dataset does not say which tokens are trained on."""
    heading: str = ""
    """In a pair, which part this is."""


def mask_array(manifest: Manifest) -> str | None:
    """The name of the array that has 0 for each token that is not trained on, if there is one."""
    name = PAIR_PART if manifest.get("pairs") else LOSS_MASK
    return name if name in manifest["arrays"] else None


def mask_runs(shards: Shards, start: int, stop: int) -> Iterator[MaskRun]:
    if not (name := mask_array(shards.manifest)):
        yield MaskRun(start, stop, None)
        return
    values = shards.read(name, start, stop)
    values = values != 0 if name == LOSS_MASK else values
    cuts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    for begin, end in itertools.pairwise(cuts):
        heading = "" if name == LOSS_MASK else PAIR_PARTS[values[begin]]
        yield MaskRun(start + begin, start + end, bool(values[begin]), heading)
