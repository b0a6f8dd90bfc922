"""Cuts text into words and punctuation marks, by the rules in `steps/builtin/word_filter.py`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, from_strings
from tokenloom.kernels.characters import (
    ALNUM,
    ALPHA,
    DIGIT,
    LOWER,
    PUNCTUATION,
    SPACE,
    SYMBOL,
    UPPER,
    Bytes,
    Classes,
    byte,
    classes,
    decode,
    decode_before,
)
from tokenloom.kernels.compile import inner, kernel, read_only

_SIGN = PUNCTUATION | SYMBOL
_DOT, _HYPHEN, _COMMA, _SLASH, _AT, _ELLIPSIS = map(ord, ".-,/@…")
_APOSTROPHES = tuple(map(ord, "'’"))
_JOINERS = tuple(map(ord, "-–—~:/<>="))
_TITLES = tuple(
    int.from_bytes(title.encode())
    for title in ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Inc", "Ltd", "Co", "Corp", "vs")
)
_PRIME = np.uint64(0x9E3779B97F4A7C15)

# The bits of a *style*, which says how a language differs.
HYPHENS = 1
"""A hyphen between letters is a word."""
CLITICS, ELISIONS = 2, 4
"""An apostrophe between letters starts a word, or it ends one."""
EVERY_SIGN = 8
"""Every punctuation mark or symbol is a word, except between digits."""
PATHS = 16
"""A slash, dot or hyphen before a word belongs to it, as in /etc, .bashrc and --help."""
LATIN_STOPS = 32
"""A full stop after a small Latin letter or a digit belongs to its word."""

_CLASSES = classes()
"""Made on import, which a step's timeout does not count."""


class Words(NamedTuple):
    """The words of many texts, by column."""

    offsets: Ints
    """The index of each text's first word in the other arrays, followed by the total."""
    lengths: Array
    kinds: Array
    """The class bits of each word's characters, ORed together."""
    hashes: Array


def words_of(text: pa.LargeStringArray, style: int = HYPHENS | CLITICS) -> Words:
    data, offsets = from_strings(text)
    # Room for a word in every byte. Pages that are never written cost nothing.
    outputs = [np.empty(len(data), dtype) for dtype in (np.uint32, np.uint16, np.uint64)]
    firsts = np.zeros(len(offsets), np.int64)
    _split(read_only(data), offsets, _CLASSES, style, Words(firsts, *outputs))
    return Words(firsts, *(array[: firsts[-1]] for array in outputs))


def hashes_of(words: Iterable[str]) -> Array:
    """The hash that each of `words` has where `words_of` finds it."""
    data, offsets = from_strings(pa.array(words, pa.large_string()))
    return _hash_whole(read_only(data), offsets)


def runs_between_spaces(text: pa.LargeStringArray) -> tuple[Ints, Ints]:
    """For each text, how many pieces `str.split` gives, and the length of the longest."""
    data, offsets = from_strings(text)
    counts, longest = np.zeros((2, len(text)), np.int64)
    _measure_runs(read_only(data), offsets, _CLASSES, counts, longest)
    return counts, longest


@kernel
def _measure_runs(data: Bytes, offsets: Ints, table: Classes, counts: Ints, longest: Ints) -> None:
    for row in range(len(counts)):
        at, stop = offsets[row], offsets[row + 1]
        run = count = most = 0
        while at < stop:
            point, at = decode(data, at)
            run = 0 if table[point] & SPACE else run + 1
            count += run == 1
            most = max(most, run)
        counts[row], longest[row] = count, most


@inner
def _hash_step(state: np.uint64, point: int) -> np.uint64:
    state = (state ^ np.uint64(point + 1)) * _PRIME
    return state ^ (state >> np.uint64(32))


@kernel
def _hash_whole(data: Bytes, offsets: Ints) -> Array:
    hashes = np.full(len(offsets) - 1, _PRIME)
    for row in range(len(hashes)):
        at = offsets[row]
        while at < offsets[row + 1]:
            point, at = decode(data, at)
            hashes[row] = _hash_step(hashes[row], point)
    return hashes


@inner
def _trim_signs(
    data: Bytes, start: int, end: int, table: Classes, style: int
) -> tuple[int, int, bool]:
    """The bounds of a run without punctuation at its ends, and whether it is a URL or e-mail.

    The full stop of an initial or of a title such as "Dr." is kept.
    """
    begin, stop = start, end
    while start < end and table[decode(data, start)[0]] & _SIGN:
        start = decode(data, start)[1]
    is_path = style & PATHS and start < end
    while is_path and start > begin and byte(data, start - 1) in (_SLASH, _DOT, _HYPHEN):
        start -= 1
    while stop > start and table[decode_before(data, stop)[0]] & _SIGN:
        stop = decode_before(data, stop)[1]
    address = False
    tail = previous = 0
    for at in range(start, stop):
        value = byte(data, at)
        address |= value == _AT or (value == _SLASH and previous == _SLASH)
        previous = value
        tail = (tail << 8 | value) & 0xFFFFFFFFFF
    if start < stop < end and byte(data, stop) == _DOT:
        is_alone = stop - start == 1 or byte(data, stop - 2) == _DOT
        is_initial = table[previous] & ALPHA > 0 and is_alone
        takes_stop = style & LATIN_STOPS > 0 and not table[previous] & UPPER
        keeps_stop = (previous < 0x80 and (is_initial or takes_stop)) or tail in _TITLES
        if keeps_stop and (stop + 1 == end or byte(data, stop + 1) != _DOT):
            stop += 1
    return start, stop, address


@inner
def _separates(before: int, point: int, after: int, table: Classes) -> bool:
    """Whether a punctuation mark or symbol inside a run is a word of its own."""
    left, right = table[before], table[after]
    if point == _DOT:
        return before == _DOT or after == _DOT or (left & LOWER > 0 and right & UPPER > 0)
    if point == _COMMA:
        return left & right & ALPHA > 0
    if point == _HYPHEN and (before == _HYPHEN or after == _HYPHEN or left & right & DIGIT > 0):
        return True
    return point == _ELLIPSIS or (point in _JOINERS and left & ALNUM > 0 and right & ALPHA > 0)


@kernel
def _split(data: Bytes, offsets: Ints, table: Classes, style: int, out: Words) -> None:
    firsts, lengths, kinds, hashes = out
    count = 0
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            start = end = at
            length, kind, state = 0, 0, _PRIME
            while at < stop:
                point, at = decode(data, at)
                if table[point] & SPACE:
                    break
                end = at
                length, kind, state = length + 1, kind | table[point], _hash_step(state, point)
            if not kind & _SIGN:  # Most runs are one word.
                if length:
                    lengths[count], kinds[count], hashes[count] = length, kind, state
                    count += 1
                continue
            first, last, address = _trim_signs(data, start, end, table, style)
            here = start
            before, was_alone = 32, True
            elided = has_begun = False
            while here < end:
                point, following = decode(data, here)
                alone = not first <= here < last
                clitic = False
                has_begun |= not table[point] & _SIGN
                if has_begun and not address and table[point] & _SIGN and following < last:
                    after = decode(data, following)[0]
                    in_letters = table[before] & table[after] & ALPHA > 0
                    alone = _separates(before, point, after, table)
                    if point == _HYPHEN and not style & HYPHENS:
                        alone = alone and _HYPHEN in (before, after)
                    if style & EVERY_SIGN:
                        alone = not table[before] & table[after] & DIGIT
                    clitic = point in _APOSTROPHES and in_letters
                starts_word = elided or (clitic and style & CLITICS > 0)
                elided = clitic and style & ELISIONS > 0
                repeats = alone and was_alone and point == before and point in (_DOT, _HYPHEN)
                if (alone or was_alone or starts_word) and not repeats:
                    length, kind, state = 0, 0, _PRIME
                    count += 1
                length, kind, state = length + 1, kind | table[point], _hash_step(state, point)
                lengths[count - 1], kinds[count - 1], hashes[count - 1] = length, kind, state
                here = following
                before, was_alone = point, alone
        firsts[row + 1] = count
