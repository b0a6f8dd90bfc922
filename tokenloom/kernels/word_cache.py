"""Cuts text into words, numbers the distinct ones, and gathers their tokens.

A *word* here is the text between two cuts, with the spaces before it. `tokenizers/words.py` uses these.
"""

from typing import NamedTuple

import numpy as np

from tokenloom.arrays import Array, Ints
from tokenloom.kernels.characters import Bytes, decode
from tokenloom.kernels.compile import inner, kernel, prefetch
from tokenloom.kernels.folding import eight, hash_letters

PADDING = 8
"""The bytes that must follow the last word of an array, since words are read 8 bytes at a time."""
_AHEAD = 16
"""How many words before its use a value is prefetched."""
_NUMBER = np.uint64(2**32 - 1)


class Roles(NamedTuple):
    """The bits of a table that gives each code point's roles at a cut. Zero means not yet met."""

    met: int
    starts: int
    ends: int
    attaches: int


class Words(NamedTuple):
    """A hash set of words, which are numbered in the order that they were added."""

    slots: Array
    """The high half of a word's hash, and its number plus one. The size is a power of two."""
    letters: Bytes
    offsets: Array
    places: Array
    """Where in its text each word stood. Equal bytes at another place are another word."""


@kernel
def cut_words(
    data: Bytes, offsets: Ints, start: int, limit: int, table: Array, roles: Roles, cuts: Ints
) -> tuple[int, bool]:
    """Fill `cuts` from the cut `start` on, with those up to `limit` or else the first after it.

    A cut lies at each text's ends. Another lies between a character that `ends` and one that `starts`,
    unless the next `attaches`. One that `attaches` and `ends` counts only after another that `ends`.
    Returns the number of words, and whether new code points were marked as `met` in `table`, which
    makes the cuts void.
    """
    cuts[0] = start
    count = 0
    has_new = False
    at = start
    for row in range(np.searchsorted(offsets, start, "right"), len(offsets)):
        end = offsets[row]
        may_end = False
        pending = False
        previous = at
        while at < end:
            code, following = decode(data, at)
            role = table[np.uint64(code)]
            if role == 0:
                table[code] = roles.met
                has_new = True
            if role & roles.attaches:
                pending = False
                may_end &= role & roles.ends != 0
            else:
                if previous > limit and count:
                    return count, has_new
                cuts[np.uint64(count + 1)] = previous  # A branch here would often be mispredicted.
                count += pending
                pending = may_end & (role & roles.starts != 0)
                may_end = role & roles.ends != 0
            previous = at
            at = following
        if end > cuts[count]:
            if end > limit and count:
                break
            count += 1
            cuts[count] = end
    return count, has_new


@kernel
def number_words(
    data: Bytes, cuts: Ints, places: Array, words: Words, count: int, numbers: Array
) -> int:
    """Set each word's number among the `count` in `words`, adding the new. Returns the new count."""
    slots, letters, offsets, own_places = words
    mask = np.uint64(len(slots) - 1)
    hashes = np.empty(len(numbers), np.uint64)
    for n in range(len(numbers)):
        hashes[n] = hash_letters(data, cuts[n], cuts[n + 1]) ^ np.uint64(places[n]) << np.uint64(32)
    last = len(numbers) - 1
    for n in range(len(numbers)):
        prefetch(slots, np.int64(hashes[min(n + 3 * _AHEAD, last)] & mask))
        prefetch(offsets, np.int64(slots[hashes[min(n + 2 * _AHEAD, last)] & mask] & _NUMBER) - 1)
        likely = np.int64(slots[hashes[min(n + _AHEAD, last)] & mask] & _NUMBER) - 1
        prefetch(letters, np.int64(offsets[likely]))
        start = cuts[n]
        size = cuts[n + 1] - start
        tag = hashes[n] & ~_NUMBER
        slot = hashes[n] & mask
        while slots[slot]:
            if slots[slot] & ~_NUMBER == tag:
                number = (slots[slot] & _NUMBER) - np.uint64(1)
                first = offsets[number]
                is_alike = offsets[number + np.uint64(1)] - first == size
                # Equal bytes with equal tags are at equal places too.
                if is_alike and _are_equal(data, start, letters, first, size):
                    break
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            first = offsets[count]
            for at in range(size):
                letters[first + at] = data[start + at]
            own_places[count] = places[n]
            count += 1
            offsets[count] = first + size
            slots[slot] = tag | np.uint64(count)
        numbers[n] = (slots[slot] & _NUMBER) - np.uint64(1)
    return count


@inner
def _are_equal(one: Bytes, at: int, other: Bytes, other_at: int, size: int) -> bool:
    while size > 8:
        if eight(one, at) != eight(other, other_at):
            return False
        at += 8
        other_at += 8
        size -= 8
    return (eight(one, at) ^ eight(other, other_at)) << np.uint64(64 - 8 * size) == 0


@kernel
def gather_runs(values: Array, starts: Ints, stops: Ints) -> tuple[Array, Ints]:
    """These runs of `values`, joined, and their offsets."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    for n in range(len(starts)):
        offsets[n + 1] = offsets[n] + stops[n] - starts[n]
    joined = np.empty(offsets[-1], values.dtype)
    for n in range(len(starts)):
        prefetch(values, starts[min(n + _AHEAD, len(starts) - 1)])
        to = np.uint64(offsets[n])
        at = np.uint64(starts[n])
        while at < np.uint64(stops[n]):
            joined[to] = values[at]
            to += np.uint64(1)
            at += np.uint64(1)
    return joined, offsets
