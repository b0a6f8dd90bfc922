"""MinHash signatures of word shingles, as one hash for each band."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.arrays import Ints
from tokenloom.hashing import Hashes, mix
from tokenloom.kernels.compile import kernel
from tokenloom.kernels.folding import fold, hash_runs, scramble

Halves = NDArray[np.uint32]


def band_hashes(
    texts: pa.LargeStringArray, content: Hashes, shingle: int, bands: int, rows: int
) -> Hashes:
    """The LSH band hashes of each text, as a (bands, texts) array.

    A text shorter than a shingle counts as one shingle. A text with no words is hashed by its
    `content` hash, so it matches only its exact copies.
    """
    folded, numbers = fold(texts), np.arange(bands * rows, dtype=np.uint64)
    words = np.empty(len(folded.weights), np.uint64)
    hash_runs(folded.letters, folded.starts[:-1], folded.starts[1:], words)
    factors = (mix("minhash/factor", numbers) | np.uint64(1)).astype(np.uint32)
    terms = mix("minhash/term", numbers).astype(np.uint32)
    hashes = np.empty((bands, len(texts)), np.uint64)
    _sign(words, folded.firsts, shingle, factors, terms, np.empty_like(terms), hashes)
    return np.where(np.diff(folded.firsts) > 0, hashes, mix("wordless", *content.T))


@kernel
def _sign(
    words: Hashes,
    firsts: Ints,
    shingle: int,
    factors: Halves,
    terms: Halves,
    minima: Halves,
    hashes: Hashes,
) -> None:
    """Fill `hashes`. Each permutation is a 32-bit multiply-add, which the compiler vectorizes."""
    rows = len(minima) // len(hashes)
    shingles = np.empty(len(words), np.uint32)
    for text in range(len(firsts) - 1):
        text_words = words[firsts[text] : firsts[text + 1]]
        size = min(shingle, len(text_words))
        count = len(text_words) - size + 1 if size else 0
        for first in range(count):
            state = np.uint64(0)
            for word in range(first, first + size):
                state = state * np.uint64(0x9E3779B97F4A7C15) + text_words[np.uint64(word)]
            shingles[first] = scramble(state)
        for n in range(len(minima)):
            factor, term, lowest = factors[n], terms[n], np.uint32(0xFFFFFFFF)
            for first in range(count):
                lowest = min(lowest, np.uint32(shingles[np.uint64(first)] * factor + term))
            minima[n] = lowest
        for band in range(len(hashes)):
            state = np.uint64(band)
            for n in range(band * rows, (band + 1) * rows):
                state = scramble(state + np.uint64(0x9E3779B97F4A7C15)) ^ minima[n]
            hashes[band, text] = scramble(state)
