import sys
import unicodedata

import numba
import numpy as np

from tokenloom.kernels import characters as c

EVERY = "".join(chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000)
POINTS = np.frombuffer(EVERY.encode("utf-32-le"), np.uint32)


def test_every_code_point_has_the_classes_that_python_gives_it():
    table = c.classes()[POINTS]
    categories = np.array(list(map(unicodedata.category, EVERY)), "U1")
    for bit, category in {c.PUNCTUATION: "P", c.SYMBOL: "S", c.MARK: "M"}.items():
        assert np.array_equal(table & bit > 0, categories == category)
    for bit, test in {
        c.ALPHA: str.isalpha,
        c.DIGIT: str.isdecimal,
        c.ALNUM: str.isalnum,
        c.SPACE: str.isspace,
        c.UPPER: str.isupper,
        c.LOWER: str.islower,
    }.items():
        assert POINTS[table & bit > 0].tolist() == list(map(ord, filter(test, EVERY)))


def test_every_code_point_is_decoded_from_either_end():
    @numba.njit
    def read(data, forwards, backwards):
        at, end = 0, len(data)
        for n in range(len(forwards)):
            forwards[n], at = c.decode(data, at)
            backwards[n], end = c.decode_before(data, end)

    forwards, backwards = np.zeros_like(POINTS), np.zeros_like(POINTS)
    read(np.frombuffer(EVERY.encode(), np.uint8), forwards, backwards)
    assert np.array_equal(forwards, POINTS)
    assert np.array_equal(backwards[::-1], POINTS)
