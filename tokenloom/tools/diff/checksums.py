"""A checksum of a document's arrays that is the same however they are packed, cut or typed.

Each value is hashed with its position in the document, and the results are added. So the checksums
of a document's pieces add up to that of the whole.
"""

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, to_numpy
from tokenloom.dataset.shards import Shards
from tokenloom.document import LOSS_MASK
from tokenloom.hashing import Hashes, mix
from tokenloom.tools.entries import extents

READ = 2**22
"""How many values are read at a time, which from a URL is one request."""
_SLICE = 2**15
"""How many values are hashed at a time, so that the work stays in the processor's cache."""


def array_checksums(shards: Shards, entries: pa.Table) -> Hashes:
    """The checksum of each of these entries, which follow one another in the stream of `shards`."""
    manifest = shards.manifest
    checksums, offsets = np.zeros(len(entries), np.uint64), to_numpy(entries["offset"])
    for number, name in enumerate(manifest["arrays"]):
        starts, counts = extents(manifest, name, entries)
        ends, origins = starts + counts, starts - offsets
        for at in range(starts[0], ends[-1], READ):
            values = shards.read(name, at, min(at + READ, ends[-1]))
            for low in range(at, at + len(values), _SLICE):
                part = values[low - at : low - at + _SLICE]
                rows = slice(
                    np.searchsorted(ends, low, "right"), np.searchsorted(starts, low + len(part))
                )
                first, last = (np.clip(x[rows] - low, 0, len(part)) for x in (starts, ends))
                if len(first):
                    # Padding is counted with the entry before it, and left out of the sums.
                    runs = np.diff(first[1:], prepend=0, append=len(part))
                    positions = np.arange(low, low + len(part)) - np.repeat(origins[rows], runs)
                    sums = np.zeros(len(part) + 1, np.uint64)
                    np.cumsum(_hashed(name if number else "", part, positions), out=sums[1:])
                    checksums[rows] += sums[last] - sums[first]
    return checksums


def _hashed(name: str, values: Array, positions: Array) -> Hashes:
    words = values.astype(np.float64 if values.dtype.kind == "f" else np.int64).view(np.uint64)
    hashes = mix(name, words ^ positions.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    # Having no mask is the same as training on everything.
    return hashes * (values != 1) if name == LOSS_MASK else hashes
