"""The fast path of Unigram and WordPiece: each distinct word is tokenized once, by `subwords`.

Text is cut only where `WordRules` knows that no token spans the cut and neither side affects the other.
"""

import sys
import threading

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, covered, from_strings, to_strings
from tokenloom.kernels.compile import read_only
from tokenloom.kernels.word_cache import PADDING, Roles, Words, cut_words, gather_runs, number_words
from tokenloom.tokenizers.base import NoTokensError, Tokens, UnsupportedError
from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.tokenizers.subwords import fastest_for

SLICE = 2**18
"""The bytes of text that are cut and looked up at once. A longer word is not cached."""
MOST_WORDS = 2**21
MOST_BYTES = 2**25
MOST_TOKENS = 2**24
"""The cache is emptied before it passes one of these three, so it stays near 150 MiB."""
_JOINED = 32
"""The new words that are tokenized as one text, which saves a call of the library for each."""
_INSIDE, _FIRST, _LAST = range(3)
"""A word's place in its text."""
_ROLES = Roles(met=1, starts=2, ends=4, attaches=8)
_MET_AND_JUDGED = _ROLES.met | 16


class WordCache:
    """Gathers texts' tokens from those of their words. Use it through `Checked`."""

    def __init__(self, reference: HuggingFace) -> None:
        self._reference = reference
        self._rules = reference.word_rules()
        self._encoder = _WordEncoder(reference, self._rules.plain_words())
        self._lock = threading.Lock()  # A user's step may tokenize in threads.
        self._roles = np.zeros(sys.maxunicode + 1, np.uint8)
        self._cuts = np.empty(SLICE + 3, np.int64)
        self._empty()

    def _empty(self) -> None:
        self._count = 0
        self._words = Words(
            slots=np.zeros(2 * MOST_WORDS, np.uint64),
            letters=np.zeros(MOST_BYTES + PADDING, np.uint8),
            offsets=np.zeros(MOST_WORDS + 1, np.int32),
            places=np.zeros(MOST_WORDS, np.uint8),
        )
        self._ids = np.zeros(MOST_TOKENS, np.uint32)
        self._id_offsets = np.zeros(MOST_WORDS + 1, np.int64)

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        try:
            with self._lock:
                return self._encode(*from_strings(texts))
        except NoTokensError:  # The error must name a text, and not a word.
            return self._reference.encode(texts)

    def unreliable(self, texts: pa.LargeStringArray, tokens: Tokens) -> Ints:
        """No text is known to be."""
        return np.empty(0, np.int64)

    def _encode(self, data: Array, offsets: Ints) -> Tokens:
        slices = [np.empty(0, np.uint32)]
        token_offsets = np.zeros(len(offsets), np.int64)
        start = total = 0
        while start < len(data):
            cuts = self._cut(data, offsets, start)
            stop = cuts[-1]
            rows = slice(offsets.searchsorted(start), offsets.searchsorted(stop, "right"))
            first_words = cuts.searchsorted(offsets[rows])
            places = np.full(len(cuts), _INSIDE, np.uint8)
            places[first_words - 1] = _LAST
            places[first_words] = _FIRST
            tokenize = self._gather if stop - start <= SLICE else self._encoder.encode
            ids, word_offsets = tokenize(data[start:stop], cuts - start, places[:-1])
            token_offsets[rows] = total + word_offsets[first_words]
            slices.append(ids)
            total += len(ids)
            start = stop
        return np.concatenate(slices), token_offsets

    def _cut(self, data: Array, offsets: Ints, start: int) -> Ints:
        """The bounds of the words in the `SLICE` from `start`, or of one word that is longer."""
        arguments = read_only(data), offsets, int(start), int(start) + SLICE
        while True:
            count, has_new = cut_words(*arguments, self._roles, _ROLES, self._cuts)
            if not has_new:
                return self._cuts[: count + 1]
            for code in np.flatnonzero(self._roles == _ROLES.met).tolist():
                self._roles[code] = self._roles_of(chr(code))

    def _roles_of(self, character: str) -> int:
        roles = _MET_AND_JUDGED
        if self._rules.attaches(character):
            roles |= _ROLES.attaches
        elif self._rules.starts_word(character):
            roles |= _ROLES.starts
        if self._rules.ends_word(character):
            roles |= _ROLES.ends
        return roles

    def _gather(self, data: Array, cuts: Ints, places: Array) -> Tokens:
        """Each word's tokens, from the cache."""
        if (
            self._count + len(places) > MOST_WORDS
            or self._words.offsets[self._count] + len(data) > MOST_BYTES
            or self._id_offsets[self._count] + len(data) > MOST_TOKENS
        ):
            self._empty()
        numbers = np.empty(len(places), np.int64)
        padded = np.concatenate([data, np.zeros(PADDING, np.uint8)])
        try:
            count = number_words(padded, cuts, places, self._words, self._count, numbers)
            if count > self._count:
                self._tokenize_new(count)
        except BaseException:  # No word may stay without its tokens.
            self._empty()
            raise
        return gather_runs(self._ids, self._id_offsets[numbers], self._id_offsets[1:][numbers])

    def _tokenize_new(self, count: int) -> None:
        known = self._count
        _, letters, offsets, places = self._words
        ids, cuts = self._encoder.encode(letters, offsets[known : count + 1], places[known:count])
        used = int(self._id_offsets[known])
        if used + len(ids) > len(self._ids):  # A normaliser can make many tokens of one byte.
            self._ids = np.resize(self._ids, used + len(ids))
        self._ids[used : used + len(ids)] = ids
        self._id_offsets[known : count + 1] = used + cuts
        self._count = count


class _WordEncoder:
    """Tokenizes words, each as at its place in a text.

    Words that do not begin a text follow a plain word, the *context*, whose tokens are left out. The
    context takes whatever the library does only to the start of a text.
    """

    def __init__(self, reference: HuggingFace, plain_words: list[str]) -> None:
        for word in plain_words:
            self._context = word.encode()
            self._separator = b" " + self._context
            self._skipped = len(reference.encode(to_strings([self._context]))[0])
            ids, _ = reference.encode(to_strings([self._context + self._separator]))
            if len(ids) == self._skipped + 1:
                self._separator_id = ids[-1]
                self._encode = fastest_for(reference).encode
                return
        raise UnsupportedError("it is not BPE, and its words cannot be tokenized apart")

    def encode(self, data: Array, cuts: Ints, places: Array) -> Tokens:
        """The tokens of each word of `data`."""
        data = data[cuts[0] : cuts[-1]]
        cuts = cuts.astype(np.int64) - cuts[0]
        starts = np.empty(len(places), np.int64)
        stops = np.empty(len(places), np.int64)
        inside = np.flatnonzero(places == _INSIDE)
        joined_ids, is_found, found_starts, found_stops = self._joined(data, cuts, inside)
        found = inside[is_found]
        starts[found], stops[found] = found_starts, found_stops
        rest = np.setdiff1d(np.arange(len(places)), found, assume_unique=True)
        has_context = places[rest] != _FIRST
        texts = _prefixed(data, cuts, rest, self._context, has_context * len(self._context))
        rest_ids, offsets = self._encode(_strings(*texts))
        offsets = offsets + len(joined_ids)
        starts[rest] = offsets[:-1] + has_context * self._skipped
        stops[rest] = offsets[1:]
        return gather_runs(np.concatenate([joined_ids, rest_ids]), starts, stops)

    def _joined(self, data: Array, cuts: Ints, words: Ints) -> tuple[Array, Array, Ints, Ints]:
        """Tokenize words in groups, with a separator of one token before each.

        Returns the ids, which of the words were found in them, and where those start and stop. A
        group's words are not found if one of them has the separator's token too.
        """
        firsts = np.append(np.arange(0, len(words), _JOINED), len(words))
        sizes = np.diff(firsts)
        opening = self._context + self._separator
        prefix_sizes = np.full(len(words), len(self._separator))
        prefix_sizes[firsts[:-1]] = len(opening)
        joined, word_offsets = _prefixed(data, cuts, words, opening, prefix_sizes)
        ids, offsets = self._encode(_strings(joined, word_offsets[firsts]))
        is_context = covered(offsets[:-1], np.full(len(sizes), self._skipped), len(ids))
        separators = np.flatnonzero((ids == self._separator_id) & ~is_context)
        counts = np.diff(separators.searchsorted(offsets))
        stops = np.minimum(np.append(separators, len(ids))[1:], np.repeat(offsets[1:], counts))
        is_true = np.repeat(counts == sizes, counts)
        return ids, np.repeat(counts == sizes, sizes), separators[is_true] + 1, stops[is_true]


def _prefixed(
    data: Array, cuts: Ints, words: Ints, prefix: bytes, sizes: Ints
) -> tuple[Array, Ints]:
    """Some words of `data`, each after the last `sizes` bytes of `prefix`, and their offsets."""
    source = np.concatenate([data, np.frombuffer(prefix, np.uint8)])
    starts = np.stack([len(source) - sizes, cuts[words]], axis=1)
    stops = np.stack([np.full(len(words), len(source)), cuts[words + 1]], axis=1)
    joined, offsets = gather_runs(source, starts.ravel(), stops.ravel())
    return joined, offsets[::2].copy()


def _strings(data: Array, offsets: Ints) -> pa.LargeStringArray:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, data)))
