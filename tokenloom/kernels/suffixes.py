"""Sorts a text's suffixes by induced sorting (SA-IS: Nong, Zhang and Chan 2009).

A suffix is of type S if it is smaller than the next, and else of type L. An *LMS* suffix is of type S
and follows one of type L. The order of the LMS suffixes induces that of all others, in two scans. It
is found by sorting a shorter text, which has a name for each substring from one LMS suffix to the next.

Nearly all of the time is spent waiting for memory, so each scan prefetches what it will read.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Array, to_numpy
from tokenloom.kernels.compile import inner, kernel, prefetch
from tokenloom.kernels.folding import eight, scramble
from tokenloom.kernels.word_cache import gather_runs

_AHEAD = 32
"""How many rows before its use a value is prefetched."""
_FLAG = -(2**31)
"""Marks a suffix from which the current scan induces none."""
_POSITION = 2**31 - 1
_BATCH = 64
"""The substrings whose slots are prefetched together."""
_MOST_PROBES = 128
"""Hashing gives up after so many slots, so no text can make it slow."""
_HASHED = np.uint64(8)
"""Marks a key that is a hash, and not the substring itself."""


def sorted_suffixes(text: Array) -> tuple[Array, Array]:
    """The starts of the suffixes of these bytes in order, as int32, and the byte before each.

    Those bytes are the Burrows-Wheeler transform. The last byte counts as before the first.
    """
    rows = np.zeros(len(text), np.int32)
    letters = np.empty(len(text), np.uint8)
    _sort(text, 256, rows, letters)
    return rows, letters


def _sort(text: Array, alphabet: int, rows: Array, letters: Array | None = None) -> None:
    """Fill `rows`, all zero, with the order. The shorter text and its order are kept there meanwhile."""
    if not len(text):
        return
    bounds = _buckets(text, alphabet)
    # NumPy asks for huge pages, and numba does not.
    lms = _lms_positions(text, np.empty(len(text) // 2 + 1, np.int32))
    count = len(lms)
    first_seeds = bounds[1:].copy()
    distinct = _name_by_hashing(text, lms, first_seeds, rows) if text.itemsize == 1 else 0
    is_sorted = False
    if not distinct:
        first_seeds = _seed(text, bounds, lms, rows)
        _induce(text, bounds, rows, False, None)
        distinct = _name_substrings(text, lms, rows)
        is_sorted = distinct == count
    if not is_sorted:
        rows[:count] = 0
        _sort(rows[-count:], distinct, rows[:count])
        _take(lms, rows[:count])
    del lms
    _seed_in_order(bounds, first_seeds, rows, count)
    _induce(text, bounds, rows, True, letters)


def _name_by_hashing(text: Array, lms: Array, first_seeds: Array, rows: Array) -> int:
    """Do the work of `_seed` and `_name_substrings` by sorting only the distinct substrings.

    Prose and code have few. Returns 0, and leaves `rows` all zero, if there are too many.
    """
    if len(lms) < 2 or len(text) < 16:
        return 0
    slots = 1 << (len(text) // 16).bit_length() - 1  # The table takes up to a quarter of `rows`.
    table = rows[: 4 * slots].view(np.uint64)
    names = rows[-len(lms) :]
    firsts = _number_substrings(text, lms, table, names, first_seeds)
    if not len(firsts):
        rows[:] = 0
        return 0
    stops = np.append(lms[firsts[:-1] + 1] + np.int64(1), len(text))
    strings, offsets = gather_runs(text, lms[firsts].astype(np.int64), stops)
    # A substring is larger than one that continues it, so the complements are sorted in reverse.
    # Only the last is smaller, since the text ends there. It is padded beyond any other.
    padding = np.zeros(np.diff(offsets).max() + 1 - (offsets[-1] - offsets[-2]), np.uint8)
    complements = ~np.concatenate([strings, padding])
    offsets[-1] = len(complements)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(complements)]
    order = pc.array_sort_indices(pa.Array.from_buffers(pa.large_binary(), len(firsts), buffers))
    ranks = np.empty(len(firsts), np.int32)
    ranks[to_numpy(order)[::-1]] = np.arange(len(firsts))
    _take(ranks, names)
    return len(firsts)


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
def _induce(text: Array, bounds: Array, rows: Array, is_final: bool, letters: Array | None) -> None:
    """Sort all suffixes from the seeds. Unless `is_final`, only the LMS suffixes are left flagged."""
    last = len(text) - 1
    is_wide = text.itemsize > 1  # Then the buckets' ends are not in the processor's cache either.
    heads = bounds[:-1].copy()
    _push_l(text, heads, rows, letters, last)
    for row in range(last + 1):
        prefetch(text, max(_at(rows, min(row + 2 * _AHEAD, last)), 2) - 2)
        if is_wide:
            prefetch(heads, _at(text, max(_at(rows, min(row + _AHEAD, last)) - 1, 0)))
        suffix = _at(rows, row)
        rows[np.uint64(row)] = suffix ^ _FLAG if is_final or suffix < 0 else 0
        if suffix > 0:
            _push_l(text, heads, rows, letters, suffix - 1)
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
            _push_s(text, tails, rows, letters, suffix - 1)


@inner
def _push_l(text: Array, heads: Array, rows: Array, letters: Array | None, suffix: int) -> None:
    value = _at(text, suffix)
    row = _at(heads, value)
    heads[np.uint64(value)] = row + 1
    rows[np.uint64(row)] = suffix | _FLAG * (_at(text, max(suffix - 1, 0)) < value)
    if letters is not None:
        letters[np.uint64(row)] = text[suffix - 1]


@inner
def _push_s(text: Array, tails: Array, rows: Array, letters: Array | None, suffix: int) -> None:
    value = _at(text, suffix)
    row = _at(tails, value) - 1
    tails[np.uint64(value)] = row
    rows[np.uint64(row)] = suffix | _FLAG * (_at(text, max(suffix - 1, 0)) > value)
    if letters is not None:
        letters[np.uint64(row)] = text[suffix - 1]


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
        # The last equals no other.
        size = _at(lms, n + 1) - _at(lms, n) + 1 if n + 1 < count else 0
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
def _number_substrings(
    text: Array, lms: Array, table: Array, numbers: Array, tails: Array
) -> Array:
    """Number the distinct LMS substrings as they come, and return the index of each one's first.

    Returns none if `table`, which has a key and a number in each slot, gets crowded. Each substring
    lowers its bucket's entry in `tails`.
    """
    firsts = np.empty(len(table) // 2 + 1, np.int32)
    keys = np.empty(_BATCH, np.uint64)
    count = 0
    last = len(lms) - 1  # It equals no other.
    for batch in range(0, last, _BATCH):
        for n in range(batch, min(batch + _BATCH, last)):
            key = _key(text, _at(lms, n), _at(lms, n + 1) + 1)
            keys[np.uint64(n - batch)] = key
            prefetch(table, np.int64(_slot(table, key)))
            tails[np.uint64(_at(text, _at(lms, n)))] -= 1
        for n in range(batch, min(batch + _BATCH, last)):
            key = keys[np.uint64(n - batch)]
            slot = _slot(table, key)
            for _ in range(_MOST_PROBES):
                number: int = np.int64(table[slot + np.uint64(1)])  # type: ignore[assignment]
                if table[slot] == key:
                    if key & _HASHED == 0 or _are_equal(text, lms, n, _at(firsts, number)):
                        break
                elif table[slot] == 0:
                    number = count
                    table[slot] = key
                    table[slot + np.uint64(1)] = number
                    firsts[number] = n
                    count += 1
                    break
                slot = (slot + np.uint64(2)) & np.uint64(len(table) - 1)
            else:
                return firsts[:0]
            numbers[np.uint64(n)] = number
    tails[text[lms[last]]] -= 1
    numbers[last] = count
    firsts[count] = last
    return firsts[: count + 1]


@inner
def _key(text: Array, start: int, stop: int) -> np.uint64:
    """A substring of under 8 bytes with its size, or else a hash. It is never zero."""
    size = stop - start
    if size < 8:
        at = max(stop - 8, 0)  # Nothing is read beyond the text.
        own = eight(text, at) << np.uint64(8 * (at + 8 - stop)) >> np.uint64(64 - 8 * size)
        return own << np.uint64(8) | np.uint64(size)
    state = np.uint64(size)
    for at in range(start, stop - 8, 8):
        state = scramble(state ^ eight(text, at))
    return scramble(state ^ eight(text, stop - 8)) | _HASHED


@inner
def _slot(table: Array, key: np.uint64) -> np.uint64:
    return scramble(key) & np.uint64(len(table) - 2)


@inner
def _are_equal(text: Array, lms: Array, one: int, other: int) -> bool:
    """Whether two LMS substrings are."""
    size = _at(lms, one + 1) - _at(lms, one)
    if size != _at(lms, other + 1) - _at(lms, other):
        return False
    same = 0
    while same <= size and _at(text, _at(lms, one) + same) == _at(text, _at(lms, other) + same):
        same += 1
    return same > size


@kernel
def describe_rows(
    suffixes: Array, letters: Array, spacing: int, end: int, marks: Array, counts: Array
) -> Array:
    """Describe the rows in pages, and return the suffixes that are marked.

    A suffix is marked if it is a multiple of `spacing`, a power of two, or if its letter is `end`. Each
    page gets a bitmap of those in `marks`, and in `counts` the count of each letter and of the marks.
    """
    size = 8 * marks.shape[1]
    marked = np.empty(len(suffixes) + 1, np.int32)
    count = 0
    for page in range(len(marks)):
        before = count
        for row in range(page * size, min((page + 1) * size, len(suffixes))):
            letter = _at(letters, row)
            counts[page, np.uint64(letter)] += 1
            if _at(suffixes, row) & spacing - 1 == 0 or letter == end:
                marks[page, np.uint64(row - page * size >> 3)] |= 1 << (row & 7)
                marked[np.uint64(count)] = _at(suffixes, row)
                count += 1
        counts[page, 256] = count - before
    return marked[:count].copy()
