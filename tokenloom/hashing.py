"""The hashes that decide order, splits and names. Changing one changes every digest.

A document has two xxh3-128 hashes, each used as its high and its low 64 bits: *origin*, of its
record's text as read, and *content*, of its final text. A stream's documents of equal content have a
*number* from 0, by source name, origin, their arrays and then `corpus/ties.py`.

- Split: the splits take consecutive ranges of `mix("split", origin)`, in proportion to their shares.
  `valid` is first, then the others by name, and the rest is train.
- Sample: a quota or a cell takes documents by the top 60 bits of `mix("sample", content, number)`,
  lowest first, and stops before the first that does not fit. The seed has no part in this key. The
  n-th further copy that `repeat` makes has the top 60 bits of `mix("sample/n", key)`.
- Scale: a cell keeps the documents with the lowest `mix("scale", key, stream)`. `stream` is the
  document's number among the job's streams, before phases.
- Fractions: `mix("repeat", content)`, as a share of 2**64, gives one more copy if it is below the
  fraction of `times`. `mix("cap", content)` is the score for a `cap` without `by`.
- Shuffle: a stream is sorted by `mix("shuffle/SEED", content, number)`, with the epoch as a further
  word unless it is 0, and then by content, number and epoch.
- Rows: `best_fit` numbers the pieces of each window of that order, and sorts the window's rows by
  `mix("rows/SEED/START", first piece)`. `START` is the window's first document in the stream.
- Samples of drops: the records with the lowest `mix("dropped", origin)`.

`tests/support/plain_pipeline.py` does the split, the shuffle and the digest the slow and obvious way.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Hashes = NDArray[np.uint64]
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical_json(value: Any) -> bytes:
    """JSON with sorted keys and no spaces, so that equal values give equal bytes."""
    return _CANONICAL.encode(value).encode()


def fingerprint(*values: Any) -> str:
    """A 128-bit hash of JSON values, in hex."""
    return hashlib.sha256(canonical_json(values)).hexdigest()[:32]


def hash_each(items: Iterable[bytes | memoryview]) -> Hashes:
    """The xxh3-128 of each item, as an (n, 2) array of high and low 64-bit halves."""
    digests = b"".join(map(xxhash.xxh3_128_digest, items))
    return np.frombuffer(digests, ">u8").astype(np.uint64).reshape(-1, 2)


def as_binary(high: Hashes, low: Hashes) -> "pa.FixedSizeBinaryArray":
    """Hashes as a dataset stores them, in 16 bytes each."""
    import pyarrow as pa

    data = pa.py_buffer(np.stack([high, low], axis=1).astype(">u8"))
    return pa.Array.from_buffers(pa.binary(16), len(high), [None, data])


def from_binary(stored: "pa.FixedSizeBinaryArray") -> Hashes:
    if not len(stored):
        return np.empty((0, 2), np.uint64)
    halves = np.frombuffer(stored.buffers()[1], ">u8", 2 * len(stored), 16 * stored.offset)
    return halves.astype(np.uint64).reshape(-1, 2)


def mix(salt: str, *columns: Hashes) -> Hashes:
    """Hash each row of `columns` to a uniform 64-bit number. Each salt gives an independent hash."""
    return mix_with_keys(np.full(len(columns[0]), key_of(salt), np.uint64), *columns)


def key_of(salt: str) -> int:
    return xxhash.xxh3_64_intdigest(salt.encode())


def mix_with_keys(keys: Hashes, *columns: Hashes) -> Hashes:
    """Like `mix`, with a salt for each row, given as its `key_of`."""
    state = keys.copy()
    for column in columns:
        # SplitMix64's step.
        state ^= column
        state += np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(30)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(27)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def fractions(hashes: Hashes) -> NDArray[np.float64]:
    """Uniform hashes as numbers from 0 up to but not including 1."""
    return (hashes >> np.uint64(11)) / 2.0**53
