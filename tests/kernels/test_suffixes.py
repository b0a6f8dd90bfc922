"""The sorted suffixes, against Python's own sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import texts

from tokenloom.kernels.suffixes import sorted_suffixes


def assert_sorted(text):
    expected = sorted(range(len(text)), key=lambda start: text[start:])
    assert sorted_suffixes(np.frombuffer(bytearray(text), np.uint8)).tolist() == expected


@settings(max_examples=150)
@given(st.lists(st.sampled_from([b"\0", b"a", b"b", b"ab", b"abaab", b"\xff"]), max_size=60))
def test_the_suffixes_of_any_text_are_in_order(pieces):
    assert_sorted(b"".join(pieces))


def fibonacci_word(steps):
    """Each shorter text that sorting makes of it repeats again, so the recursion goes deepest."""
    shorter, word = b"a", b"ab"
    for _ in range(steps):
        shorter, word = word, word + shorter
    return word


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"a",
        b"a" * 999,
        b"ba" * 500,
        b"ba" * 500 + b"b",
        bytes(range(256))[::-1],
        fibonacci_word(15),
    ],
    ids=len,
)
def test_the_suffixes_of_a_text_that_only_repeats_or_never_does_are_in_order(text):
    assert_sorted(text)


def test_the_suffixes_of_copied_prose_are_in_order():
    assert_sorted("".join(texts(20)).encode()[:2000] * 3)
