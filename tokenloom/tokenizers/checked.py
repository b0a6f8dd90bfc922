"""The fast path, trusted only as far as it has been compared with the reference.

The two libraries know different versions of Unicode. So each code point is compared in several
contexts the first time that it is met, and texts that hold one on which they differ go to the
reference. No list of code points is kept, so no new version of a library can outdate one.
"""

import sys

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.arrays import Ints, copy_runs, from_strings, offsets_of, runs_of, to_arrow
from tokenloom.tokenizers.base import MismatchError, Reference, Tokens
from tokenloom.tokenizers.fast import Fast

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


class Checked:
    def __init__(self, fast: Fast, reference: Reference) -> None:
        self._fast, self._reference = fast, reference
        self._verdicts = np.zeros(sys.maxunicode + 1, np.uint8)

    def probe(self) -> None:
        """Compare the two on a little of everything, and on the tokenizer's special strings."""
        special = [f"{token}a {token} b" for token in self._reference.special_tokens()[:64]]
        texts = [*_PROBE, *special]
        # Only ASCII is compared unprotected: other characters may be sent to the reference.
        strings = pa.array(texts, pa.large_string())
        if len(wrong := differing(self.encode(strings), self._reference.encode(strings))):
            raise MismatchError.on(f"the test text {texts[wrong[0]]!a}")

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        tokens = self._fast.encode(texts)
        if len(rows := np.union1d(self._untrusted(texts), self._fast.cannot(texts, tokens))):
            return _replace(tokens, rows, self._reference.encode(texts.take(to_arrow(rows))))
        return tokens

    def _untrusted(self, texts: pa.LargeStringArray) -> Ints:
        """The texts that hold a code point on which the two libraries differ."""
        data, offsets = from_strings(texts)
        codes = np.frombuffer(_beyond_ascii(data).decode().encode("utf-32-le"), "<u4")
        self._compare(np.unique(codes[self._verdicts[codes] == _UNSEEN]))
        differs = self._verdicts[codes] == _DIFFERS
        if not differs.any():
            return np.empty(0, np.int64)
        first_bytes = np.flatnonzero(data >= 0xC0)
        return np.unique(np.searchsorted(offsets, first_bytes[differs], "right") - 1)

    def _compare(self, codes: NDArray[np.uint32]) -> None:
        for start in range(0, len(codes), 4096):
            some = codes[start : start + 4096]
            texts = pa.array([_CONTEXTS.format(chr(c)) for c in some.tolist()], pa.large_string())
            self._verdicts[some] = _AGREES
            wrong = differing(self._fast.encode(texts), self._reference.encode(texts))
            self._verdicts[some[wrong]] = _DIFFERS


def differing(ours: Tokens, theirs: Tokens) -> Ints:
    """The positions of the texts whose tokens are not the same."""
    pairs = zip(runs_of(*ours), runs_of(*theirs), strict=True)
    return np.flatnonzero([one != other for one, other in pairs])


def _beyond_ascii(data: NDArray[np.uint8]) -> bytes:
    """Those bytes alone. Most text has few, so they are first looked for eight at a time."""
    whole = len(data) - len(data) % 8
    eights = data[:whole].view(np.uint64)
    found = eights[eights & np.uint64(0x8080808080808080) != 0]
    near = np.concatenate([found.view(np.uint8), data[whole:]])
    return near[near >= 0x80].tobytes()


def _replace(tokens: Tokens, rows: Ints, others: Tokens) -> Tokens:
    """`tokens`, with those of `rows` taken from `others`."""
    lengths = np.diff(tokens[1])
    lengths[rows] = np.diff(others[1])
    offsets = offsets_of(lengths)
    ids = np.empty(offsets[-1], np.uint32)
    kept = np.setdiff1d(np.arange(len(lengths)), rows)
    copy_runs(ids, offsets[kept], tokens[0], tokens[1][kept], lengths[kept])
    copy_runs(ids, offsets[rows], others[0], others[1][:-1], lengths[rows])
    return ids, offsets
