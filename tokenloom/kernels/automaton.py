"""Finds many strings at once in the bytes that tokens stand for (Aho and Corasick 1975)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.kernels.compile import BLOCK, copy_block, inner, kernel, read_only

_DENSE_STATES = 4096
"""The states nearest the root have a full row of moves. The others have only their children."""


class Spellings(NamedTuple):
    """Token `t` stands for `data[offsets[t] : offsets[t + 1]]`, less `skips[t]` bytes if it is first."""

    data: Array
    offsets: Ints
    skips: Ints


class _States(NamedTuple):
    """The trie of the strings, numbered breadth first. The root is 0."""

    moves: Array
    children: Array
    """State `s` has the children from `children[s]` to `children[s + 1]`."""
    labels: Array
    fallbacks: Array
    """The state of the longest proper suffix that is in the trie."""
    strings: Array
    """The string that ends at a state, or -1."""
    outputs: Array
    """The state of the longest suffix that is one of the strings, or 0."""


class Automaton:
    def __init__(self, strings: Sequence[bytes], spellings: Spellings) -> None:
        """`strings` are distinct, not empty, and sorted."""
        data = np.frombuffer(b"".join(strings), np.uint8)
        offsets = offsets_of([*map(len, strings)])
        size = len(data) + 2
        self._spellings = spellings
        moves = np.zeros((min(size, _DENSE_STATES), 256), np.int32)
        self._states = _States(moves, *np.zeros((5, size), np.int32))
        self._from_root = np.zeros(len(spellings.skips), np.int32)
        _build(data, offsets, self._states, spellings, self._from_root)

    def scan(
        self, ids: Array, starts: Ints, stops: Ints, counts: Ints, most: int
    ) -> tuple[Array, Ints]:
        """Add to `counts` how often each string is in the texts `ids[starts[n] : stops[n]]`.

        Returns a mask of the texts that have any, and the first `most` matches, each as its text, the
        index there of the token in which it ends, and how many of that token's bytes follow it.
        """
        have = np.zeros(len(starts), bool)
        inputs = read_only(ids), starts, stops, self._states, self._spellings, self._from_root
        hits = np.empty((min(most, 1024), 3), np.int64)
        found = _scan(*inputs, counts, have, hits)
        if min(found, most) > len(hits):
            hits = np.empty((min(found, most), 3), np.int64)
            _scan(*inputs, np.zeros_like(counts), have, hits)
        return have, hits[:found]

    def occurrences(self, data: Array, offsets: Ints) -> Ints:
        """Every match in texts of bytes, each as its text, its string, and where in `data` it stops."""
        data = read_only(data)
        hits = np.empty((1024, 3), np.int64)
        found = _occurrences(data, offsets, self._states, hits)
        if found > len(hits):
            hits = np.empty((found, 3), np.int64)
            _occurrences(data, offsets, self._states, hits)
        return hits[:found]

    def unions(self, data: Array, offsets: Ints, masks: Ints) -> Ints:
        """For each row of `masks`, which has bits for each string, the union of each text's matches.

        Deriving this from `occurrences` takes twice as long.
        """
        unions = np.zeros((len(masks), len(offsets) - 1), np.int64)
        _unions(read_only(data), offsets, self._states, masks, unions)
        return unions


@inner
def _moved(
    state: int, byte: int, moves: Array, children: Array, labels: Array, fallbacks: Array
) -> int:
    while state >= len(moves):
        for child in range(children[state], children[state + 1]):
            if labels[child] == byte:
                return child
        state = fallbacks[state]
    return moves[np.uint64(state), np.uint64(byte)]


@kernel
def _build(
    data: Array, offsets: Ints, states: _States, spellings: Spellings, from_root: Array
) -> None:
    """`from_root` gets the state to which each token leads from the root, or -1 if a string ends in it."""
    moves, children, labels, fallbacks, strings, outputs = states
    # The strings from `lows[s]` to `highs[s]` begin with the `depths[s]` bytes that lead to `s`.
    lows, highs = np.zeros_like(labels), np.zeros_like(labels)
    depths = np.zeros_like(labels)
    highs[0] = len(offsets) - 1
    state = 0
    count = children[0] = 1
    while state < count:
        low = lows[state]
        depth = depths[state]
        fallback = fallbacks[state]
        is_end = offsets[low] + depth == offsets[low + 1]
        strings[state] = low if is_end else -1
        outputs[state] = state if is_end else outputs[fallback]
        low += is_end
        if state < len(moves):
            for byte in range(256):
                moves[state, byte] = moves[fallback, byte]
        while low < highs[state]:
            labels[count] = label = data[offsets[low] + depth]
            lows[count] = low
            depths[count] = depth + 1
            while low < highs[state] and data[offsets[low] + depth] == label:
                low += 1
            highs[count] = low
            if state:
                fallbacks[count] = _moved(fallback, label, moves, children, labels, fallbacks)
            if state < len(moves):
                moves[state, label] = count
            count += 1
        state += 1
        children[state] = count
    for token in range(len(from_root)):
        state = 0
        for at in range(spellings.offsets[token], spellings.offsets[token + 1]):
            state = _moved(state, spellings.data[at], moves, children, labels, fallbacks)
            if outputs[state]:
                state = -1
                break
        from_root[token] = state


@kernel
def _scan(
    ids: Array,
    starts: Ints,
    stops: Ints,
    states: _States,
    spellings: Spellings,
    from_root: Array,
    counts: Ints,
    have: Array,
    hits: Ints,
) -> int:
    moves, children, labels, fallbacks, strings, outputs = states
    data, offsets, skips = spellings
    found = 0
    for text in range(len(starts)):
        first, stop = starts[text], stops[text]
        state = 0
        index = first
        while index < stop:
            token = _known(ids, index, skips)
            end = offsets[token + np.uint64(1)]
            for at in range(offsets[token] + skips[token] * (index == first), end):
                state = _moved(state, data[np.uint64(at)], moves, children, labels, fallbacks)
                output = outputs[np.uint64(state)]
                while output:
                    counts[strings[output]] += 1
                    if found < len(hits):
                        hits[found, 0] = text
                        hits[found, 1] = index - first
                        hits[found, 2] = end - at - 1
                    have[text] = True
                    found += 1
                    output = outputs[fallbacks[output]]
            index += 1
            # From the root, one look-up stands for a whole token. For most it leads back there.
            while state == 0 and index < stop:
                state = from_root[_known(ids, index, skips)]
                index += 1
            if state < 0:
                state = 0
                index -= 1
    return found


@kernel
def _occurrences(data: Array, offsets: Ints, states: _States, hits: Ints) -> int:
    moves, children, labels, fallbacks, strings, outputs = states
    found = 0
    for text in range(len(offsets) - 1):
        state = 0
        for at in range(offsets[text], offsets[text + 1]):
            state = _moved(state, data[np.uint64(at)], moves, children, labels, fallbacks)
            output = outputs[np.uint64(state)]
            while output:
                if found < len(hits):
                    hits[found, 0] = text
                    hits[found, 1] = strings[output]
                    hits[found, 2] = at + 1
                found += 1
                output = outputs[fallbacks[output]]
    return found


@inner
def _known(ids: Array, index: int, by_token: Array) -> np.uint64:
    """The last token stands for any id that a step has set and the tokenizer does not have."""
    return min(np.uint64(ids[np.uint64(index)]), np.uint64(len(by_token) - 1))


@kernel
def spelled(
    ids: Array, starts: Ints, stops: Ints, spellings: Spellings, end: int
) -> tuple[Array, Ints]:
    """The bytes of the texts that `scan` takes, with `end` after each, and their sizes with that.

    `BLOCK` spare bytes must follow the last spelling.
    """
    data, offsets, skips = spellings
    sizes = np.ones(len(starts), np.int64)
    for text in range(len(starts)):
        for index in range(starts[text], stops[text]):
            token = _known(ids, index, skips)
            skipped = skips[token] * (index == starts[text])
            sizes[text] += offsets[token + np.uint64(1)] - offsets[token] - skipped
    joined = np.empty(sizes.sum() + BLOCK, np.uint8)
    size = 0
    for text in range(len(starts)):
        start = starts[text]
        for index in range(start, stops[text]):
            token = _known(ids, index, skips)
            first = offsets[token] + skips[token] * (index == start)
            length = offsets[token + np.uint64(1)] - first
            copied = 0
            while copied < length:  # The next token overwrites what is copied in excess.
                copy_block(joined, size + copied, data, first + copied)
                copied += BLOCK
            size += length
        joined[size] = end
        size += 1
    return joined[:size], sizes


@kernel
def _unions(data: Array, offsets: Ints, states: _States, masks: Ints, unions: Ints) -> None:
    moves, children, labels, fallbacks, strings, outputs = states
    for text in range(len(offsets) - 1):
        state = 0
        for at in range(offsets[text], offsets[text + 1]):
            state = _moved(state, data[np.uint64(at)], moves, children, labels, fallbacks)
            output = outputs[np.uint64(state)]
            while output:
                for row in range(len(masks)):
                    unions[row, text] |= masks[row, strings[output]]
                output = outputs[fallbacks[output]]
