"""The order in which rows are trained on: a pure function of the seed and a position.

An epoch deals the shards, in a seeded order, into groups, and goes through each group in a seeded
permutation of its rows. So a reader needs few files open at a time, and no table of all rows.
Changing any of this would send every saved state to other rows.
"""

import functools

import numpy as np

from tokenloom.arrays import Ints, offsets_of
from tokenloom.hashing import mix

GROUP_SHARDS = 64
_ROUNDS = 6
_PAGE = 2**13
"""Positions that are worked out together, since NumPy's cost for a few is nearly the same."""


class Order:
    """Epoch after epoch of the numbers below `rows`, which lie `per_shard` to a shard."""

    def __init__(self, rows: int, per_shard: int, seed: int) -> None:
        self._rows, self._per_shard, self._seed = rows, per_shard, seed
        self._page = functools.lru_cache(2)(self._make_page)

    def __reduce__(self) -> tuple[type["Order"], tuple[int, int, int]]:
        return Order, (self._rows, self._per_shard, self._seed)

    def between(self, start: int, stop: int) -> Ints:
        """The rows at these positions, which count on from one epoch into the next."""
        pieces = [np.empty(0, np.int64)]
        while start < stop:
            epoch, position = divmod(start, self._rows)
            page, skip = divmod(position, _PAGE)
            pieces.append(self._page(epoch, page)[skip : skip + stop - start])
            start += len(pieces[-1])
        return np.concatenate(pieces)

    def _make_page(self, epoch: int, page: int) -> Ints:
        salt, count = f"loader/{self._seed}/{epoch}", -(-self._rows // self._per_shard)
        shards = np.argsort(mix(salt, np.arange(count, dtype=np.uint64)), kind="stable")
        starts = offsets_of(np.minimum(self._per_shard, self._rows - shards * self._per_shard))
        groups = -(-count // GROUP_SHARDS)
        edges = starts[np.arange(groups + 1) * count // groups]

        positions = np.arange(page * _PAGE, min((page + 1) * _PAGE, self._rows))
        group_of = np.searchsorted(edges, positions, "right") - 1
        for group in np.unique(group_of).tolist():
            first, size = int(edges[group]), int(edges[group + 1] - edges[group])
            own = group_of == group
            positions[own] = first + permute(positions[own] - first, size, f"{salt}/{group}")
        dealt = np.searchsorted(starts, positions, "right") - 1
        return shards[dealt] * self._per_shard + positions - starts[dealt]


def permute(numbers: Ints, count: int, salt: str) -> Ints:
    """A bijection of the numbers below `count`: a Feistel network, repeated while it lands above."""
    bits = np.uint64(max(((count - 1).bit_length() + 1) // 2, 2))
    low = (np.uint64(1) << bits) - np.uint64(1)
    values, waiting = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(waiting):
        left, right = values[waiting] >> bits, values[waiting] & low
        for turn in range(_ROUNDS):
            left, right = right, left ^ (mix(f"{salt}/{turn}", right) & low)
        values[waiting] = left << bits | right
        waiting = waiting[values[waiting] >= count]
    return values.astype(np.int64)
