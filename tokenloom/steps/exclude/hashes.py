"""Sets of hashes that are looked up many at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tokenloom.arrays import Array, Ints, expand
from tokenloom.hashing import Hashes

Matches = tuple[Ints, Ints]
"""For each match, the row of the document and the number of the entry."""


@dataclass(frozen=True)
class HashSet:
    """Hashes of 128 bits, as sorted strings of 16 bytes."""

    keys: Array

    @classmethod
    def of(cls, *hashes: Hashes) -> Self:
        return cls(np.unique(as_keys(np.concatenate([np.empty((0, 2), np.uint64), *hashes]))))

    @property
    def hashes(self) -> Hashes:
        return self.keys.view(">u8").astype(np.uint64).reshape(-1, 2)

    def has(self, hashes: Hashes) -> Array:
        keys = as_keys(hashes)
        return self.keys.searchsorted(keys) < self.keys.searchsorted(keys, "right")


def as_keys(hashes: Hashes) -> Array:
    """Hashes of 128 bits as strings of 16 bytes, which NumPy can sort."""
    return np.ascontiguousarray(hashes, ">u8").view("S16").ravel()


class Owners:
    """Finds the owners of keys. A key may have several."""

    def __init__(self, keys: Array, owners: Ints) -> None:
        order = np.argsort(keys, kind="stable")
        self.keys = keys[order]
        self._owners = owners[order]

    def find(self, keys: Array) -> tuple[Ints, Ints]:
        """For each match, the position among `keys` and the owner."""
        firsts = self.keys.searchsorted(keys)
        positions, nth = expand(self.keys.searchsorted(keys, "right") - firsts)
        return positions, self._owners[firsts[positions] + nth]


def joined(found: Iterable[Matches]) -> Matches:
    rows, entries = np.hstack([np.empty((2, 0), np.int64), *map(np.stack, found)])
    return rows, entries
