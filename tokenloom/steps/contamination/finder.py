"""Searches texts for the benchmarks' items, in the index that `index.py` stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, to_numpy
from tokenloom.kernels.folding import fold
from tokenloom.kernels.runs import LONG, SHORTEST, RunIndex, first_items, search
from tokenloom.storage.segments import Segment

ANCHORS = (SHORTEST, LONG)
_RUNS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Finder:
    segments: list[Segment]
    """The runs' sorted hashes and their items; each item's benchmark and whether it is a reason to
    drop; and then the `RunIndex` of each anchor size."""
    runs: int
    """The number of those hashes. A run is named by the first position of its hash among them."""
    most: int = 100
    """How many items of one benchmark are listed for a record."""

    def __call__(self, texts: pa.LargeStringArray, records: Ints) -> tuple[Ints, Ints]:
        """The sorted pairs of a record and a match, as two rows, and the texts that are to be dropped.

        `records` has the record of each text. A match is an item's number. Every item may match
        every text, if they share a header, so a text gets only the lowest `most + 1` of a benchmark.
        If it gets that many, its runs are matches too, numbered on from the last item, and
        `items_with` finds the items that were left out.
        """
        (hashes, items, benchmarks, drops, *tables), folded = self._arrays, fold(texts)
        indexes = RunIndex(*tables[:3]), RunIndex(*tables[3:])
        likely = [search(folded, *each) for each in zip(indexes, ANCHORS, strict=True)]
        rows, wanted = map(np.concatenate, zip(*likely, strict=True))
        order = np.argsort(wanted)  # In order, each search finds its way in the cache.
        firsts, ends = (np.searchsorted(hashes, wanted[order], side) for side in ("left", "right"))
        rows, firsts, ends = (each[ends > firsts] for each in (rows[order], firsts, ends))
        _, once = np.unique(rows * self.runs + firsts, return_index=True)
        rows, firsts, ends = rows[once], firsts[once], ends[once]
        owners, found = first_items(rows, firsts, ends, items, benchmarks, self.most + 1)
        groups = owners * len(drops) + benchmarks[found]
        is_full = groups[self.most :] == groups[: -self.most]
        is_cut = np.isin(rows, owners[self.most :][is_full])
        matches = len(drops) + self.runs
        pairs = np.concatenate(
            [
                records[owners] * matches + found,
                (records[rows] * matches + len(drops) + firsts)[is_cut],
            ]
        )
        pairs.sort()
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        return np.stack(np.divmod(pairs, matches)), np.unique(owners[drops[found] > 0])

    def items_with(self, runs: Array) -> Iterator[Array]:
        """Yield, in batches, the items that have any of the runs in the mask `runs`."""
        for start in range(0, self.runs, _RUNS_AT_ONCE) if runs.any() else ():
            hashes, items = self._arrays[:2]
            some = slice(start, start + _RUNS_AT_ONCE)
            yield items[some][runs[np.searchsorted(hashes, hashes[some])]]

    @cached_property
    def _arrays(self) -> list[Array]:
        return [to_numpy(segment.read()["values"]) for segment in self.segments]
