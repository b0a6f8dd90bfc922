"""Sorts a text's suffixes by induced sorting (SA-IS: Nong, Zhang and Chan 2009).

A suffix is of type S if it is smaller than the next, and else of type L. An *LMS* suffix is of type S
and follows one of type L. The order of the LMS suffixes induces that of all others, in two scans. It
is found by sorting a shorter text, which has a name for each substring from one LMS suffix to the next.

Nearly all of the time is spent waiting for memory, so each scan prefetches what it will read.
"""

import numpy as np

from tokenloom.arrays import Array
from tokenloom.kernels.compile import inner, kernel, prefetch

_AHEAD = 32
"""How many rows before its use a value is prefetched."""
_FLAG = -(2**31)
"""Marks a suffix from which the current scan induces none."""
_POSITION = 2**31 - 1


def sorted_suffixes(text: Array) -> Array:
    """The starts of the suffixes of these bytes in order, as int32."""
    rows = np.empty(len(text), np.int32)
    _sort(text, 256, rows)
    return rows


def _sort(text: Array, alphabet: int, rows: Array) -> None:
    """Fill `rows` with the order. The shorter text and its own order are kept there meanwhile."""
    rows[:] = 0
    if len(text) < 2:
        return
    bounds = _buckets(text, alphabet)
    # NumPy asks for huge pages, and numba does not.
    lms = _lms_positions(text, np.empty(len(text) // 2 + 1, np.int32))
    first_seeds = _seed(text, bounds, lms, rows)
    _induce(text, bounds, rows, False)
    distinct = _name_substrings(text, lms, rows)
    if distinct < len(lms):
        _sort(rows[-len(lms) :], distinct, rows[: len(lms)])
        _take(lms, rows[: len(lms)])
    _seed_in_order(bounds, first_seeds, rows, len(lms))
    _induce(text, bounds, rows, True)


@inner
def _at(array: Array, index: int) -> int:
    """`array[index]`. The unsigned index lets numba skip its check for negative indices."""
    return np.int64(array[np.uint64(index)])  # type: ignore[return-value]


@kernel
def _buckets(text: Array, alphabet: int) -> Array:
    """The offsets of the rows of the suffixes that begin with each value."""
    bounds = np.zeros(alphabet + 1, np.int32)
    for at in range(len(text)):
        bounds[np.uint64(_at(text, at) + 1)] += 1
    for value in range(alphabet):
        bounds[value + 1] += bounds[value]
    return bounds


@kernel
def _lms_positions(text: Array, found: Array) -> Array:
    first = len(found) - 1
    next_is_s = 0
    for at in range(len(text) - 2, -1, -1):
        is_s = int(_at(text, at) < _at(text, at + 1) + next_is_s)
        found[np.uint64(first)] = at + 1
        first -= next_is_s & ~is_s
        next_is_s = is_s
    return found[first + 1 :]


@kernel
def _seed(text: Array, bounds: Array, lms: Array, rows: Array) -> Array:
    """Put the LMS suffixes at the ends of their buckets. Returns the first such row of each."""
    tails = bounds[1:].copy()
    for n in range(len(lms) - 1, -1, -1):
        prefetch(tails, _at(text, _at(lms, max(n - _AHEAD, 0))))
        value = np.uint64(_at(text, _at(lms, n)))
        tails[value] -= 1
        rows[np.uint64(tails[value])] = _at(lms, n)
    return tails


@kernel
def _seed_in_order(bounds: Array, first_seeds: Array, rows: Array, count: int) -> None:
    """Move the `count` sorted LMS suffixes from the front of `rows` to their buckets' ends."""
    for value in range(len(first_seeds) - 1, -1, -1):
        for row in range(bounds[value + 1] - 1, first_seeds[value] - 1, -1):
            count -= 1
            rows[np.uint64(row)] = _at(rows, count)
        for row in range(bounds[value], first_seeds[value]):
            rows[np.uint64(row)] = 0


@kernel
def _induce(text: Array, bounds: Array, rows: Array, is_final: bool) -> None:
    """Sort all suffixes from the seeds. Unless `is_final`, only the LMS suffixes are left flagged."""
    last = len(text) - 1
    is_wide = text.itemsize > 1  # Then the buckets' ends are not in the processor's cache either.
    heads = bounds[:-1].copy()
    _push_l(text, heads, rows, last)
    for row in range(last + 1):
        prefetch(text, max(_at(rows, min(row + 2 * _AHEAD, last)), 2) - 2)
        if is_wide:
            prefetch(heads, _at(text, max(_at(rows, min(row + _AHEAD, last)) - 1, 0)))
        suffix = _at(rows, row)
        rows[np.uint64(row)] = suffix ^ _FLAG if is_final or suffix < 0 else 0
        if suffix > 0:
            _push_l(text, heads, rows, suffix - 1)
    tails = heads
    tails[:] = bounds[1:]
    for row in range(last, -1, -1):
        prefetch(text, max(_at(rows, max(row - 2 * _AHEAD, 0)), 2) - 2)
        if is_wide:
            prefetch(tails, _at(text, max(_at(rows, max(row - _AHEAD, 0)) - 1, 0)))
        suffix = _at(rows, row)
        if is_final:
            rows[np.uint64(row)] = suffix & _POSITION
        if suffix > 0:
            _push_s(text, tails, rows, suffix - 1)


@inner
def _push_l(text: Array, heads: Array, rows: Array, suffix: int) -> None:
    value = _at(text, suffix)
    row = _at(heads, value)
    heads[np.uint64(value)] = row + 1
    rows[np.uint64(row)] = suffix | _FLAG * (_at(text, max(suffix - 1, 0)) < value)


@inner
def _push_s(text: Array, tails: Array, rows: Array, suffix: int) -> None:
    value = _at(text, suffix)
    row = _at(tails, value) - 1
    tails[np.uint64(value)] = row
    rows[np.uint64(row)] = suffix | _FLAG * (_at(text, max(suffix - 1, 0)) > value)


@kernel
def _name_substrings(text: Array, lms: Array, rows: Array) -> int:
    """Put each LMS substring's rank among the distinct ones at the end of `rows`, and count those.

    The flagged suffixes are moved to the front of `rows`.
    """
    count = 0
    for row in range(len(rows)):
        suffix = _at(rows, row)
        rows[np.uint64(count)] = suffix & _POSITION
        count += suffix < 0
    # No two LMS suffixes are neighbours, so half of a position is a place of its own.
    notes = rows[count:]
    for n in range(count):
        size = (
            _at(lms, n + 1) - _at(lms, n) + 1 if n + 1 < count else 0
        )  # The last equals no other.
        notes[np.uint64(_at(lms, n) >> 1)] = size
    distinct = 0
    previous = 0
    previous_size = -1
    for n in range(count):
        coming = _at(rows, min(n + _AHEAD, count - 1))
        prefetch(text, coming)
        prefetch(notes, coming >> 1)
        start = _at(rows, n)
        size = _at(notes, start >> 1)
        same = 0
        if size == previous_size:
            while same < size and _at(text, start + same) == _at(text, previous + same):
                same += 1
        distinct += same != previous_size or size != previous_size
        notes[np.uint64(start >> 1)] = distinct - 1
        previous = start
        previous_size = size
    for n in range(count - 1, -1, -1):
        notes[np.uint64(len(notes) - count + n)] = _at(notes, _at(lms, n) >> 1)
    return distinct


@kernel
def _take(values: Array, indices: Array) -> None:
    """`values[indices]`, written over `indices`."""
    for n in range(len(indices)):
        prefetch(values, _at(indices, min(n + _AHEAD, len(indices) - 1)))
        indices[n] = _at(values, _at(indices, n))


@kernel
def letters_before(text: Array, suffixes: Array) -> Array:
    """The Burrows-Wheeler transform: the byte before each suffix, or the last for the whole text."""
    letters = np.empty(len(suffixes), np.uint8)
    for n in range(len(suffixes)):
        prefetch(text, _at(suffixes, min(n + _AHEAD, len(suffixes) - 1)) - 1)
        letters[n] = text[suffixes[n] - 1]
    return letters


@kernel
def byte_counts(letters: Array, run: int, counts: Array) -> None:
    """Add to each row of `counts` how often each byte occurs in that `run` of the letters."""
    for row in range(len(counts)):
        own = counts[row]
        for letter in letters[row * run : (row + 1) * run]:
            own[letter] += 1
