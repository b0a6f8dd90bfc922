"""Splits normalised text into words, and words into the tokens of a Unigram or WordPiece vocabulary.

Text is an array of code points. `tokenizers/subwords.py` uses these.
"""

from typing import NamedTuple

import numpy as np

from tokenloom.arrays import Array, Ints
from tokenloom.kernels.compile import inner, kernel

LETTER, SPACE, PUNCTUATION, MARKER = range(1, 5)
"""A character's class: it continues a word, ends one, is one, or begins one as the marker `▁`."""
NONE = -1
"""No node, no token or no marker."""
_ROOT = 0
_CODE_BITS = 21


class Trie(NamedTuple):
    """A vocabulary, as a hash table of edges. A node's number is the slot of the edge to it."""

    edges: Ints
    """The parent and the code point, plus one. The size is a power of two."""
    tokens: Array
    """The token that each node spells, or `NONE`."""


def trie_of(codes: Array, offsets: Ints, ids: Ints) -> Trie:
    """The trie of these strings. Of equal strings, the last gives the id."""
    size = 1 << (len(codes) * 5 // 4 + 1).bit_length()
    trie = Trie(np.zeros(size, np.int64), np.full(size, NONE, np.int32))
    trie.edges[_ROOT] = NONE  # No edge may take the root's slot.
    _insert(trie, codes, offsets, ids)
    return trie


@kernel
def _insert(trie: Trie, codes: Array, offsets: Ints, ids: Ints) -> None:
    edges, tokens = trie
    for n in range(len(ids)):
        node = _ROOT
        for at in range(offsets[n], offsets[n + 1]):
            edge = _edge(node, codes[at])
            node = _slot(edges, edge)
            edges[node] = edge
        tokens[node] = ids[n]


@inner
def _edge(node: int, code: int) -> int:
    return (node << _CODE_BITS | np.int64(code)) + 1  # type: ignore[return-value]


@inner
def _slot(edges: Ints, edge: int) -> int:
    """Where an edge is, or would be put."""
    mask = len(edges) - 1
    slot = edge * 0x2545F4914F6CDD1D >> 32 & mask
    while edges[np.uint64(slot)] != edge and edges[np.uint64(slot)] != 0:
        slot = slot + 1 & mask
    return slot


@inner
def _child(edges: Ints, node: int, code: int) -> int:
    slot = _slot(edges, _edge(node, code))
    return slot if edges[np.uint64(slot)] else NONE


@inner
def _node_of(edges: Ints, codes: Array, start: int, stop: int) -> int:
    node = _ROOT
    while start < stop and node != NONE:
        node = _child(edges, node, codes[start])
        start += 1
    return node


@kernel
def split_words(
    codes: Array, offsets: Ints, classes: Array, marker: int, adds_marker: bool
) -> tuple[Array, Ints, Ints]:
    """The texts' words, the offsets of those, and the number of each text's first word.

    With `adds_marker`, a word that does not begin with `marker` gets one.
    """
    letters = np.empty(2 * len(codes), np.uint32)
    cuts = np.empty(len(codes) + 1, np.int64)
    firsts = np.zeros(len(offsets), np.int64)
    size = count = 0
    for row in range(len(offsets) - 1):
        is_open = False
        for at in range(offsets[row], offsets[row + 1]):
            kind = classes[codes[at]]
            if kind != SPACE:
                if kind != LETTER or not is_open:
                    cuts[count] = size
                    count += 1
                    if adds_marker and kind != MARKER:
                        letters[size] = marker
                        size += 1
                letters[size] = marker if kind == MARKER else codes[at]
                size += 1
            is_open = (kind == LETTER) | (kind == MARKER)
        firsts[row + 1] = count
    cuts[count] = size
    return letters[:size], cuts[: count + 1], firsts


@kernel
def wordpiece(
    letters: Array, cuts: Ints, trie: Trie, prefix: Array, unknown: int, longest: int
) -> tuple[Array, Ints]:
    """Each word's tokens, the longest first. All but a word's first are spelled with `prefix`.

    A word is `unknown` if that leaves a rest, or if it has more than `longest` characters.
    """
    edges, tokens = trie
    continuing = _node_of(edges, prefix, 0, len(prefix))
    ids = np.empty(len(letters), np.uint32)
    offsets = np.zeros(len(cuts), np.int64)
    size = 0
    for word in range(len(cuts) - 1):
        start, stop = cuts[word], cuts[word + 1]
        is_known = stop - start <= longest
        node = _ROOT
        while is_known and start < stop:
            is_known = False
            at = start
            while at < stop and node != NONE:
                node = _child(edges, node, letters[at])
                at += 1
                if node != NONE and tokens[node] != NONE:
                    ids[size] = tokens[node]
                    start = at
                    is_known = True
            size += 1
            node = continuing
        if not is_known:
            ids[offsets[word]] = unknown
            size = offsets[word] + 1
        offsets[word + 1] = size
    return ids[:size], offsets


@kernel
def unigram(
    letters: Array, cuts: Ints, trie: Trie, scores: Array, unknown: int, unknown_score: float
) -> tuple[Array, Ints]:
    """Each word's tokens with the highest sum of scores, by Viterbi's algorithm.

    Of equal sums, that with the longer last token wins. A character that is no token may be
    `unknown`, and a run of those is one token.
    """
    edges, tokens = trie
    longest = 0
    for word in range(len(cuts) - 1):
        longest = max(longest, cuts[word + 1] - cuts[word])
    # For each prefix of the word: the best sum, and the start and the id of its last token.
    sums = np.zeros(longest + 1, np.float64)
    starts = np.empty(longest + 1, np.int64)
    lasts = np.empty(longest + 1, np.int64)
    ids = np.empty(len(letters), np.uint32)
    offsets = np.zeros(len(cuts), np.int64)
    size = 0
    for word in range(len(cuts) - 1):
        first = cuts[word]
        length = cuts[word + 1] - first
        for stop in range(length + 1):
            starts[stop] = NONE
        for start in range(length):
            node = _ROOT
            for stop in range(start + 1, length + 1):
                node = _child(edges, node, letters[first + stop - 1])
                token = NONE if node == NONE else tokens[node]
                if token != NONE or stop == start + 1:
                    total = (unknown_score if token == NONE else scores[token]) + sums[start]
                    if starts[stop] == NONE or total > sums[stop]:
                        sums[stop] = total
                        starts[stop] = start
                        lasts[stop] = unknown if token == NONE else token
                if node == NONE:
                    break
        stop = length
        while stop:
            start = starts[stop]
            ids[size] = lasts[stop]
            if lasts[stop] == unknown:
                while start and lasts[start] == unknown:
                    start = starts[start]
                node = _node_of(edges, letters, first + start, first + stop)
                if node != NONE and tokens[node] != NONE:
                    ids[size] = tokens[node]
            size += 1
            stop = start
        _reverse(ids, offsets[word], size - 1)
        offsets[word + 1] = size
    return ids[:size], offsets


@inner
def _reverse(values: Array, first: int, last: int) -> None:
    while first < last:
        values[first], values[last] = values[last], values[first]
        first += 1
        last -= 1
