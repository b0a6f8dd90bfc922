"""The fast path, run only on text for which it has been checked against the reference.

gigatoken runs BPE, and a cache of words runs the other models. gigatoken knows another version of
Unicode than the reference. So each code point is compared in several contexts when it is first seen,
and a text that holds one on which the two differ goes to the reference. There is no fixed list of
such code points that a library's upgrade could outdate.
"""

import sys
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.arrays import Ints, from_strings, runs_of, to_arrow, to_strings
from tokenloom.tokenizers.base import MismatchError, Reference, Tokens, replace_rows
from tokenloom.tokenizers.on_huggingface import HuggingFace
from tokenloom.tokenizers.spec import TokenizerSpec

# Between them these show whether a character counts as a letter, a capital, a digit, a space or a
# symbol, and how normalisation orders it among combining marks.
_CONTEXTS = "{0}'s a{0}a A{0}A {0}1234 .{0}. {0}{0}\n{0}\n  {0}  e\u0301{0}\u0323 {0}"
_PROBE = (
    "The quick brown fox doesn't jump; I'LL say they've 1234567 reasons, or 3.14159.",
    "  leading, trailing  and\t\ttabbed   spaces \n\n\n  \r\n ",
    "def f(x):\n        return {'a': x**2}  # CamelCase snake_case https://a.b/c?d=e\n",
    "Übergröße naïve e\u0301 ﬁn ① 日本語のテキスト Привет مرحبا हिन्दी ไทย 한국어 👩\u200d👩\u200d👧",
    "".join(map(chr, range(128))),
    " ",
    "\n",
    *(_CONTEXTS.format(chr(code)) for code in range(128)),
)
_UNSEEN, _AGREES, _DIFFERS = 0, 1, 2


class Fast(Protocol):
    """A faster way to the reference's tokens. Use it through `Checked`, since it can be wrong."""

    def encode(self, texts: pa.LargeStringArray) -> Tokens: ...

    def unreliable(self, texts: pa.LargeStringArray, tokens: Tokens) -> Ints:
        """The indices of the texts whose `tokens` may be wrong, and must come from the reference."""


def _fast_for(spec: TokenizerSpec, reference: Reference) -> Fast:
    if isinstance(reference, HuggingFace) and not reference.is_bpe:
        from tokenloom.tokenizers.words import WordCache

        return WordCache(reference)
    from tokenloom.tokenizers.on_gigatoken import Gigatoken

    return Gigatoken(spec)


class Checked:
    """Encodes with the fast path, and falls back to the reference for texts where that is unsafe."""

    def __init__(self, spec: TokenizerSpec, reference: Reference) -> None:
        self._fast = _fast_for(spec, reference)
        self._reference = reference
        self._verdicts = np.zeros(sys.maxunicode + 1, np.uint8)

    def probe(self) -> None:
        """Raise `MismatchError` if the two differ on varied test texts or on special tokens."""
        special = [f"{token}a {token} b" for token in self._reference.special_tokens()[:64]]
        texts = [*_PROBE, *special]
        # In effect this tests ASCII: `encode` sends other characters that differ to the reference.
        strings = to_strings([text.encode() for text in texts])
        wrong = differing(self.encode(strings), self._reference.encode(strings))
        if len(wrong):
            raise MismatchError.on(f"the test text {texts[wrong[0]]!a}")

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        tokens = self._fast.encode(texts)
        rows = np.union1d(self._untrusted(texts), self._fast.unreliable(texts, tokens))
        if len(rows):
            return replace_rows(tokens, rows, self._reference.encode(texts.take(to_arrow(rows))))
        return tokens

    def _untrusted(self, texts: pa.LargeStringArray) -> Ints:
        """The indices of the texts that hold a code point on which the two differ."""
        data, offsets = from_strings(texts)
        codes = np.frombuffer(_non_ascii_bytes(data).decode().encode("utf-32-le"), "<u4")
        self._compare(np.unique(codes[self._verdicts[codes] == _UNSEEN]))
        differs = self._verdicts[codes] == _DIFFERS
        if not differs.any():
            return np.empty(0, np.int64)
        first_bytes = np.flatnonzero(data >= 0xC0)
        return np.unique(np.searchsorted(offsets, first_bytes[differs], "right") - 1)

    def _compare(self, codes: NDArray[np.uint32]) -> None:
        """Compare the two on new code points, and record the verdicts."""
        for start in range(0, len(codes), 4096):
            batch = codes[start : start + 4096]
            texts = to_strings([_CONTEXTS.format(chr(c)).encode() for c in batch.tolist()])
            self._verdicts[batch] = _AGREES
            wrong = differing(self._fast.encode(texts), self._reference.encode(texts))
            self._verdicts[batch[wrong]] = _DIFFERS


def differing(first: Tokens, second: Tokens) -> Ints:
    """The indices of the texts whose tokens differ between two results."""
    pairs = zip(runs_of(*first), runs_of(*second), strict=True)
    return np.flatnonzero([one != other for one, other in pairs])


def _non_ascii_bytes(data: NDArray[np.uint8]) -> bytes:
    """The non-ASCII bytes of `data`. Most text has few, so they are sought 8 bytes at a time."""
    whole = len(data) - len(data) % 8
    words = data[:whole].view(np.uint64)
    found = words[words & np.uint64(0x8080808080808080) != 0]
    candidates = np.concatenate([found.view(np.uint8), data[whole:]])
    return candidates[candidates >= 0x80].tobytes()
