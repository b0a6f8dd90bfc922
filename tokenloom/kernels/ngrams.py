"""Measures how much of each text consists of repeated word n-grams."""

import secrets

import numpy as np

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.kernels.compile import kernel
from tokenloom.kernels.words import Words

_BASE = 0xD6E8FEB86659FD93
# The hash table's multiplier. It is random to resist crafted collisions, and affects no result.
_SCATTER = np.uint64(secrets.randbits(64) | 1)


class NGrams:
    """Gopher's n-gram repetition measures for a batch of texts. Each gives a count for each text."""

    def __init__(self, words: Words) -> None:
        self._words, self._before = words, offsets_of(words.lengths)
        max_words = int(np.diff(words.offsets).max(initial=1))
        self._keys, self._counts = np.empty(max_words, np.uint64), np.empty(max_words, np.uint32)
        self._slots = np.empty(8 * max_words + 2, np.uint32)

    def top(self, n: int) -> Ints:
        """Characters in all copies of the commonest n-gram, spaces included. The earliest wins ties."""
        return self._measure(n, True)

    def repeated(self, n: int) -> Ints:
        """Characters in n-grams that were seen before, without spaces, and counting none twice."""
        return self._measure(n, False)

    def _measure(self, n: int, top: bool) -> Ints:
        offsets, _, _, hashes = self._words
        chars, power = np.zeros(len(offsets) - 1, np.int64), np.uint64(pow(_BASE, n, 2**64))
        scratch = self._keys, self._counts, self._slots
        _scan(offsets, hashes, self._before, n, top, power, _SCATTER, *scratch, chars)
        return chars


@kernel
def _scan(
    offsets: Ints,
    hashes: Array,
    before: Ints,
    n: int,
    top: bool,
    power: np.uint64,
    scatter: np.uint64,
    keys: Array,
    counts: Array,
    slots: Array,
    chars: Ints,
) -> None:
    """Fill `chars` for each text, using a rolling hash and an open-addressing table."""
    for row in range(len(chars)):
        first, words = offsets[row], offsets[row + 1] - offsets[row]
        bits = 1
        while 1 << bits < 4 * words:
            bits += 1
        for at in range(1 << bits):
            slots[np.uint64(at)] = 0
        mask, shift = np.uint64((1 << bits) - 1), np.uint64(64 - bits)
        key, resume, best, best_count, repeated = np.uint64(0), 0, 0, 1, 0
        for last in range(words):
            at = last - n + 1
            key = key * np.uint64(_BASE) + hashes[np.uint64(first + last)]
            if at > 0:
                key -= power * hashes[np.uint64(first + at - 1)]
            if at < resume:
                continue
            slot = key * scatter >> shift
            while slots[slot] and keys[slots[slot] - 1] != key:
                slot = (slot + np.uint64(1)) & mask
            seen = np.int64(slots[slot]) - 1
            if seen < 0:
                slots[slot], keys[np.uint64(at)], counts[np.uint64(at)] = at + 1, key, 1
            elif top:
                counts[seen] += 1
                if counts[seen] > best_count or (counts[seen] == best_count and seen < best):
                    best, best_count = seen, counts[seen]  # type: ignore[assignment]
            else:
                repeated += before[first + at + n] - before[first + at]
                resume = at + n
        if top and words >= n:
            chars[row] = best_count * (before[first + best + n] - before[first + best] + n - 1)
        else:
            chars[row] = repeated
