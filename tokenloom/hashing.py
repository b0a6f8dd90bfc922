"""The hashes that decide order, splits and names. Changing one changes every digest."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def fingerprint(*values: Any) -> str:
    """A name for JSON values that changes whenever one of them does."""
    return hashlib.sha256(canonical_json(values)).hexdigest()[:32]


def hash_each(items: Iterable[bytes | memoryview]) -> Hashes:
    """The xxh3-128 of each item, as a row of its high and its low half."""
    digests = b"".join(map(xxhash.xxh3_128_digest, items))
    return np.frombuffer(digests, ">u8").astype(np.uint64).reshape(-1, 2)


def mix(salt: str, *columns: Hashes) -> Hashes:
    """One uniform 64-bit number per row of `columns`, unrelated to those of any other salt."""
    state = np.full(len(columns[0]), xxhash.xxh3_64_intdigest(salt.encode()), np.uint64)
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
