"""Finds where `position_ids` restart in each training window."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tokenloom.dataset.shards import REQUESTS, Shards
from tokenloom.loader.order import GROUP_SHARDS


class Runs:
    """The lengths of the runs in each window, computed and cached one shard at a time.

    A run is the part of a window that one document, or padding, fills. Padding has negative length.
    """

    def __init__(self, shards: Shards, size: int, seq_len: int, per_shard: int) -> None:
        self._shards, self._size, self._seq_len, self._per_shard = shards, size, seq_len, per_shard
        self._table = functools.lru_cache(2 * GROUP_SHARDS)(self._make_table)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runs, (self._shards, self._size, self._seq_len, self._per_shard)

    def of(self, rows: list[int]) -> list[int]:
        """The run lengths of the windows `rows`, concatenated."""
        runs: list[int] = []
        table, per_shard = self._table, self._per_shard
        if not self._shards.is_local:
            with ThreadPoolExecutor(REQUESTS) as threads:
                list(threads.map(table, {row // per_shard for row in rows}))
        for row in rows:
            (firsts, lengths), n = table(row // per_shard), row % per_shard
            runs += lengths[firsts[n] : firsts[n + 1]]
        return runs

    def _make_table(self, shard: int) -> tuple[memoryview, memoryview]:
        """For one shard: the index of each window's first run, and all run lengths."""
        windows = np.arange(self._per_shard + 1) * self._seq_len
        start = shard * int(windows[-1])
        starts, ends = self._shards.bounds(start, min(start + int(windows[-1]), self._size))
        cuts = np.sort(np.concatenate([windows, starts, ends]), kind="stable")
        cuts = cuts[np.diff(cuts, prepend=-1) > 0]
        in_document = starts.searchsorted(cuts[:-1], "right") > ends.searchsorted(
            cuts[:-1], "right"
        )
        lengths = np.diff(cuts) * np.where(in_document, 1, -1)
        firsts = cuts.searchsorted(windows).astype(np.min_scalar_type(len(cuts)))
        return firsts.data, lengths.astype(np.min_scalar_type(-self._seq_len - 1)).data
