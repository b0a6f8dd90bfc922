"""Finds the near-copies of removed documents, by their words in any case or punctuation.

A near-copy has the same words with a few added, shares about three quarters of its shingles with the
document, or holds most of a long one. `tools/remove/listing.py` says how long a document must be for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, expand, offsets_of
from tokenloom.hashing import Hashes
from tokenloom.kernels.folding import LETTER, fold
from tokenloom.kernels.insertions import Known, known_texts, openings, originals, text_hashes
from tokenloom.kernels.minhash import Halves, band_hashes, shingle_words
from tokenloom.steps.exclude.hashes import Matches, Owners, joined
from tokenloom.steps.exclude.removed import Removed, Signature

BANDS = 64
ROWS = 4
"""A text's MinHash signature has this many bands, each a hash of the lowest shingle in `ROWS` orders."""
SHINGLE = 3
EXCERPT = 8
"""The words in a shingle, and in an excerpt, by which a text is recognized within a longer one."""
_SHARE_OF_BANDS = 3 / 16
"""How many of a document's bands a near-copy has too. At a Jaccard index of 0.75 it has 5 in 16."""
_SHARE_OF_EXCERPTS = 3 / 4
_FEWEST = 3
"""Fewer hashes of 32 bits may be equal by chance."""
_PREFIX_BITS = 24


@dataclass(frozen=True)
class FoldedWords:
    """The folded words of some texts."""

    hashes: Hashes
    weights: Array
    firsts: Ints
    """The index of each text's first word, followed by the number of all words."""

    @classmethod
    def of(cls, texts: pa.LargeStringArray) -> "FoldedWords":
        folded = fold(texts)
        return cls(folded.word_hashes(), folded.weights, folded.firsts)

    def between(self, starts: Ints, stops: Ints) -> "FoldedWords":
        """These ranges of the words, each as a text."""
        texts, nth = expand(stops - starts)
        chosen = starts[texts] + nth
        return FoldedWords(self.hashes[chosen], self.weights[chosen], offsets_of(stops - starts))

    def lengths(self) -> Ints:
        """Each text's length in words, of which a character of an unspaced script is only a share."""
        return np.diff(offsets_of(self.weights)[self.firsts]) // LETTER

    def shingles(self, size: int = SHINGLE) -> tuple[Halves, Ints]:
        """The hashes of each text's runs of words, with their offsets."""
        return shingle_words(self.hashes, self.firsts, size)


def bands_of(shingles: Halves, offsets: Ints) -> Array:
    """The signatures of texts, as a (texts, BANDS) array of 32 bits each."""
    return _signed(shingles, offsets, BANDS, ROWS).astype(np.uint32)


def lowest_of(shingles: Halves, offsets: Ints) -> Hashes:
    """What each band is made of, as a (texts, BANDS, ROWS) array with a hash of each lowest shingle."""
    return _signed(shingles, offsets, BANDS * ROWS, 1).reshape(-1, BANDS, ROWS)


def _signed(shingles: Halves, offsets: Ints, bands: int, rows: int) -> Hashes:
    wordless = np.zeros((len(offsets) - 1, 2), np.uint64)
    return band_hashes(shingles, offsets, wordless, bands, rows).T


class NearCopies:
    """A text is compared whole, and without each listed opening that it has.

    It also matches a document that it holds among other text, as a record does before it is cleaned.
    """

    def __init__(self, entries: Sequence[Removed]) -> None:
        self._wholes = _Signatures([entry.whole for entry in entries])
        self._rests = _Signatures([entry.rest for entry in entries])
        self._openings = _known([entry.opening for entry in entries])
        cut = [n for n, entry in enumerate(entries) if entry.opening and not entry.rest]
        hashes = np.array([entries[n].opening.hash for n in cut], np.uint64)
        self._truncated = Owners(hashes, np.array(cut, np.int64))
        self._excerpts = _Hashes([entry.excerpts for entry in entries], _SHARE_OF_EXCERPTS)

    def find(self, texts: pa.LargeStringArray) -> Matches:
        words = FoldedWords.of(texts)
        starts = np.flatnonzero(openings(words.hashes, words.firsts, self._openings))
        rows = words.firsts.searchsorted(starts, "right") - 1
        among, entries = self._rests.find(words.between(starts, words.firsts[rows + 1]))
        found = [self._wholes.find(words), (rows[among], entries)]
        if len(self._truncated.keys):
            heads = words.between(words.firsts[rows], starts)
            among, entries = self._truncated.find(text_hashes(heads.hashes, heads.firsts))
            found.append((rows[among], entries))
        if self._excerpts:
            found.append(self._excerpts.find(*words.shingles(EXCERPT)))
        return joined(found)


class _Signatures:
    """A text matches a signature if it has only gained a few words, or has enough of its bands."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._known = _known(signatures)
        hashes = np.array([each.hash for each in signatures], np.uint64)
        self._hashes = Owners(hashes, np.arange(len(signatures)))
        self._bands = _Hashes([each.bands for each in signatures], _SHARE_OF_BANDS)

    def find(self, words: FoldedWords) -> Matches:
        positions = originals(words.hashes, words.firsts, self._known)
        rows = np.flatnonzero(positions >= 0)
        among, entries = self._hashes.find(self._known.hashes[positions[rows]])
        found = [(rows[among], entries)]
        if self._bands and len(words.hashes):
            bands = bands_of(*words.shingles())
            found.append(self._bands.find(bands.ravel(), np.arange(len(bands) + 1) * BANDS))
        return joined(found)


class _Hashes:
    """Each entry's hashes of 32 bits, of which a text must have a share. It is false if there are none."""

    def __init__(self, entries: Sequence[bytes], share: float) -> None:
        counts = np.array([len(each) // 4 for each in entries], np.int64)
        hashes = np.frombuffer(b"".join(entries), "<u4")
        self._owners = Owners(hashes, expand(counts)[0])
        self._needed = np.maximum(counts * share, _FEWEST)
        self._has_prefix = np.zeros(2**_PREFIX_BITS, bool)
        self._has_prefix[hashes >> (32 - _PREFIX_BITS)] = True

    def __bool__(self) -> bool:
        return len(self._owners.keys) > 0

    def find(self, hashes: Array, offsets: Ints) -> Matches:
        """Text `n` has the hashes from `offsets[n]` to `offsets[n + 1]`."""
        likely = np.flatnonzero(self._has_prefix[hashes >> (32 - _PREFIX_BITS)])
        rows = offsets.searchsorted(likely, "right") - 1
        distinct = np.unique(rows << 32 | hashes[likely])
        among, entries = self._owners.find(distinct.astype(np.uint32))
        pairs, counts = np.unique(distinct[among] >> 32 << 32 | entries, return_counts=True)
        rows, entries = np.divmod(pairs, 2**32)
        has_enough = counts >= self._needed[entries]
        return rows[has_enough], entries[has_enough]


def _known(signatures: Sequence[Signature]) -> Known:
    hashes = np.array([each.hash for each in signatures if each], np.uint64)
    return known_texts(hashes, np.array([each.length for each in signatures if each], np.int64))
