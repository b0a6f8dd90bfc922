"""Decodes UTF-8 inside kernels, and classifies characters as Python's `str` methods do."""

import functools
import sys
import unicodedata

import numpy as np
from numpy.typing import NDArray

from tokenloom.kernels.compile import inner

Bytes = NDArray[np.uint8]
Classes = NDArray[np.uint16]

ALPHA = 1
DIGIT = 2
"""`str.isdecimal`, which is also `\\d`."""
ALNUM = 4
SPACE = 8
PUNCTUATION = 16
"""Unicode's categories P. ASCII's $+<=>^`|~ are symbols."""
SYMBOL = 32
"""Unicode's categories S."""
MARK = 64
"""Unicode's categories M: combining accents, and the vowel signs of many scripts."""
UPPER = 128
LOWER = 256

# Unicode assigns nothing else, outside private use. Skipping the rest is most of the speed.
_ASSIGNED = ((0, 0x40000), (0xE0000, 0xE1000))
_IDEOGRAPHS_ONLY = range(0x20000, 0x40000)


@functools.cache
def classes() -> Classes:
    """A table of each code point's class bits, such as `ALPHA`.

    Pass it to a kernel as an argument, because numba would copy a global into its cache.
    """
    points = np.concatenate([np.arange(*span, dtype=np.uint32) for span in _ASSIGNED])
    characters = points.view("U1")
    table = np.zeros(sys.maxunicode + 1, np.uint16)
    for bit, test in (
        (ALPHA, np.strings.isalpha),
        (DIGIT, np.strings.isdecimal),
        (ALNUM, np.strings.isalnum),
        (SPACE, np.strings.isspace),
        (UPPER, np.strings.isupper),
        (LOWER, np.strings.islower),
    ):
        table[points[test(characters)]] |= bit
    rest = points[(points < _IDEOGRAPHS_ONLY.start) | (points >= _IDEOGRAPHS_ONLY.stop)]
    rest = rest[table[rest] & ALNUM == 0]
    categories = np.array(list(map(unicodedata.category, map(chr, rest.tolist()))), "U1")
    for bit, category in ((PUNCTUATION, "P"), (SYMBOL, "S"), (MARK, "M")):
        table[rest[categories == category]] |= bit
    table.flags.writeable = False
    return table


@inner
def decode(data: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts at `at`, and where the next starts. `data` must be valid UTF-8."""
    first = byte(data, at)
    if first < 0x80:
        return first, at + 1
    second = byte(data, at + 1) & 0x3F
    if first < 0xE0:
        return (first & 0x1F) << 6 | second, at + 2
    third = byte(data, at + 2) & 0x3F
    if first < 0xF0:
        return (first & 0x0F) << 12 | second << 6 | third, at + 3
    return (first & 0x07) << 18 | second << 12 | third << 6 | byte(data, at + 3) & 0x3F, at + 4


@inner
def decode_before(data: Bytes, end: int) -> tuple[int, int]:
    """The code point that ends at `end`, and where it starts."""
    at = end - 1
    while byte(data, at) & 0xC0 == 0x80:
        at -= 1
    return decode(data, at)[0], at


@inner
def byte(data: Bytes, at: int) -> int:
    """`data[at]` as an int. The unsigned index lets numba skip its check for negative indices."""
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]
