"""The sorted suffixes, against Python's own sort."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import texts

from tokenloom.kernels import suffixes
from tokenloom.kernels.suffixes import sorted_suffixes


def assert_sorted(text):
    expected = sorted(range(len(text)), key=lambda start: text[start:])
    order, letters = sorted_suffixes(np.frombuffer(bytearray(text), np.uint8))
    assert order.tolist() == expected
    assert letters.tolist() == [text[start - 1] for start in expected]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([b"\0", b"a", b"b", b"ab", b"abaab", b"\xff"]), max_size=60))
def test_the_suffixes_of_any_text_are_in_order(pieces):
    assert_sorted(b"".join(pieces))


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(st.sampled_from(b"\0\1a\xff"), min_size=1, max_size=3), min_size=1, max_size=4
    ),
    st.integers(0, 2**32),
)
def test_the_suffixes_of_a_text_of_few_distinct_substrings_are_in_order(words, seed):
    """These are named by hashing. Long runs make substrings that begin alike, and hashed keys."""
    draw = random.Random(seed)
    pieces = [b"".join(bytes([byte]) * draw.choice([1, 1, 6, 9]) for byte in w) for w in words]
    text = b"".join(draw.choices(pieces, k=200))
    assert_sorted(text[: len(text) - draw.randrange(10)])


@pytest.mark.parametrize(
    ("text", "is_hashed"),
    [(b"to be or not " * 99, True), (random.Random(0).randbytes(2000), False)],
    ids=["prose", "noise"],
)
def test_substrings_are_named_by_hashing_unless_too_many_are_distinct(monkeypatch, text, is_hashed):
    named = []
    name = suffixes._name_substrings
    monkeypatch.setattr(
        suffixes, "_name_substrings", lambda *a: named.append(len(a[0])) or name(*a)
    )
    assert_sorted(text)
    assert (len(text) not in named) == is_hashed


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
