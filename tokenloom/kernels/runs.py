"""An index of runs of letters, and the search for them between any two word boundaries of a text.

Runs have any length, so a word's first letters, its *anchor*, say which lengths are worth a look.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.arrays import Ints
from tokenloom.hashing import Words
from tokenloom.kernels.characters import Bytes
from tokenloom.kernels.compile import inner, kernel
from tokenloom.kernels.folding import Folded, hash_letters

SHORTEST, _LONG = 12, 32
"""The letters in the anchor of a short run, and of any other."""


class RunIndex(NamedTuple):
    anchors: Words
    """A Bloom filter, small enough to stay in the processor's cache."""
    lengths: Words
    """By anchor: the longest run in the high half, and in the low a bit for each length modulo 32."""
    hashes: Words
    """Of the runs, sorted."""
    directory: NDArray[np.uint32]
    """Where the hashes with the same top bits begin."""


def make_index(letters: Bytes, starts: Ints, stops: Ints, hashes: Words) -> RunIndex:
    """Given the runs in the order of their `hashes`."""
    slots = 1 << max(len(hashes).bit_length(), 4)
    tops = (hashes >> np.uint64(65 - slots.bit_length())).astype(np.int64)
    directory = np.concatenate([[0], np.cumsum(np.bincount(tops, minlength=slots))])
    anchors, lengths = np.zeros(slots // 4, np.uint64), np.zeros(slots, np.uint64)
    _note(letters, starts, stops, anchors, lengths)
    return RunIndex(anchors, lengths, hashes, directory.astype(np.uint32))


def search(folded: Folded, index: RunIndex) -> tuple[Ints, Ints]:
    """Each text that has a run, with the first position of that run's hash in the index."""
    shift = 65 - len(index.lengths).bit_length()
    found = np.unique(_search(folded.letters, folded.starts, folded.firsts, *index, shift))
    return found >> 32, found & 0xFFFFFFFF


@inner
def _bits(anchor: np.uint64) -> np.uint64:
    one = np.uint64(1)
    return one << (anchor >> np.uint64(58)) | one << (anchor >> np.uint64(52) & np.uint64(63))


@inner
def _slot(table: Words, anchor: np.uint64) -> np.uint64:
    return anchor & np.uint64(len(table) - 1)


@kernel
def _note(letters: Bytes, starts: Ints, stops: Ints, anchors: Words, lengths: Words) -> None:
    for run in range(len(starts)):
        start, length = starts[run], stops[run] - starts[run]
        anchor = hash_letters(letters, start, start + (SHORTEST if length < _LONG else _LONG))
        anchors[_slot(anchors, anchor)] |= _bits(anchor)
        old = np.int64(lengths[_slot(lengths, anchor)])
        longest = max(old >> 32, length)
        lengths[_slot(lengths, anchor)] = longest << 32 | old & 0xFFFFFFFF | 1 << length % 32


@kernel
def _search(
    letters: Bytes,
    starts: Ints,
    firsts: Ints,
    anchors: Words,
    lengths: Words,
    hashes: Words,
    directory: NDArray[np.uint32],
    shift: int,
) -> Ints:
    found = [np.int64(0) for _ in range(0)]
    likely, keys = np.empty(len(starts) + 1, np.int64), np.empty(len(starts) + 1, np.uint64)
    for text in range(len(firsts) - 1):
        last = firsts[text + 1]
        for size in (SHORTEST, _LONG):
            # A pass of its own and without a branch, so that its reads of memory overlap.
            count = 0
            for word in range(firsts[text], last):
                start = starts[np.uint64(word)]
                anchor = hash_letters(letters, start, start + size)
                likely[np.uint64(count)], keys[np.uint64(count)] = word, anchor
                count += anchors[_slot(anchors, anchor)] & _bits(anchor) == _bits(anchor)
            for n in range(count):
                start, known = starts[likely[n]], np.int64(lengths[_slot(lengths, keys[n])])
                longest = min(known >> 32, _LONG - 1) if size == SHORTEST else known >> 32
                for end in range(likely[n] + 1, last + 1):
                    length = starts[end] - start
                    if length > longest:
                        break
                    if length < size or not known >> length % 32 & 1:
                        continue
                    whole = hash_letters(letters, start, start + length)
                    top = np.int64(whole >> np.uint64(shift))
                    for run in range(directory[top], directory[top + 1]):
                        if hashes[run] == whole:
                            found.append(text << 32 | np.int64(run))
                            break
    return np.array(found)
