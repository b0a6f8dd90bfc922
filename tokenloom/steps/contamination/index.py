"""The runs of words of all the items: built once, stored, and mapped by every actor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    Ints,
    offsets_of,
    one_chunk,
    table_of,
    to_numpy,
    with_columns,
)
from tokenloom.config.job import BenchmarkConfig
from tokenloom.errors import JobError
from tokenloom.kernels.folding import PADDING, fold
from tokenloom.kernels.runs import LONG, SHORTEST, RunIndex, Runs, make_index, runs_in, search
from tokenloom.steps.contamination.benchmarks import Benchmark
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter

_ANCHORS = (SHORTEST, LONG)


@dataclass(frozen=True)
class Finder:
    segments: list[Segment]
    """The runs' sorted hashes, their items, whether to drop for each item, and then the indexes."""

    def __call__(self, texts: pa.LargeStringArray) -> tuple[Ints, Ints, Array]:
        """Each text and item that share a run, once, and whether that is a reason to drop."""
        (hashes, items, drops, *tables), folded = self._arrays, fold(texts)
        indexes = RunIndex(*tables[:3]), RunIndex(*tables[3:])
        likely = [search(folded, *each) for each in zip(indexes, _ANCHORS, strict=True)]
        rows, wanted = map(np.concatenate, zip(*likely, strict=True))
        order = np.argsort(wanted)  # In order, each search finds its way in the cache.
        firsts, ends = (np.searchsorted(hashes, wanted[order], side) for side in ("left", "right"))
        # Once for a text that repeats a run, however many items have it.
        _, once = np.unique(rows[order] * (len(hashes) + 1) + ends * (ends > firsts), True)
        rows, firsts, counts = rows[order][once], firsts[once], (ends - firsts)[once]
        runs = np.repeat(firsts - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())
        pairs = np.unique(np.repeat(rows, counts) * len(drops) + items[runs])
        rows, found = np.divmod(pairs, len(drops))
        return rows, found, drops[found] > 0

    @cached_property
    def _arrays(self) -> list[Array]:
        return [to_numpy(segment.read()["values"]) for segment in self.segments]


def build_index(benchmarks: list[Benchmark], to: Location) -> tuple[Finder, pa.Table]:
    """Also returns each item's `benchmark`, `file` and `record`, and whether it is `indexed`."""
    tables: list[pa.Table] = []
    letters: list[Array] = []
    each = []
    for benchmark in benchmarks:
        keys, items = benchmark.keys, benchmark.items()
        folded = fold(one_chunk(items["text"]))
        runs = _telling(runs_in(folded, keys.words, keys.min_words), len(items), keys)
        tables.append(
            with_columns(
                items.drop_columns("text"),
                benchmark=pa.repeat(keys.name, len(items)) if keys.name else items["file"],
                indexed=(np.bincount(runs.texts, minlength=len(items)) > 0).view(np.uint8),
                drops=np.full(len(items), keys.mode == "drop", np.uint8),
            )
        )
        runs.texts[:] += sum(map(len, tables[:-1]))
        for bounds in (runs.starts, runs.stops):
            bounds += sum(map(len, letters))
        each.append(runs)
        letters.append(folded.letters[: folded.starts[-1] + PADDING])
    _check_names(tables)
    table = pa.concat_tables(tables).combine_chunks()
    runs = Runs(*map(_joined, zip(*each, strict=True)))
    order = np.argsort(runs.hashes)
    arrays = [runs.hashes[order], runs.texts.astype(np.int32)[order], to_numpy(table["drops"])]
    arrays += [array for anchor in _ANCHORS for array in make_index(_joined(letters), runs, anchor)]
    with to.create() as file:
        writer = SegmentWriter(to, file)
        return Finder([writer.add(table_of({"values": values})) for values in arrays]), table


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _check_names(tables: list[pa.Table]) -> None:
    names = Counter(name for table in tables for name in table["benchmark"].unique().to_pylist())
    for name in (name for name, count in names.items() if count > 1):
        raise JobError(
            f'decontaminate: two benchmarks would be reported as "{name}". '
            "Give each a `name` of its own."
        )


def _telling(runs: Runs, items: int, keys: BenchmarkConfig) -> Runs:
    """The runs that are not boilerplate."""
    if keys.ignore:
        ignored = runs_in(
            fold(pa.array(keys.ignore, pa.large_string())), keys.words, keys.min_words
        )
        runs = _only(runs, ~np.isin(runs.hashes, ignored.hashes))
    if keys.max_items:
        _, run = np.unique(runs.hashes, return_inverse=True)
        pairs = np.sort(run * items + runs.texts)
        distinct = pairs[np.diff(pairs, prepend=-1) > 0]
        runs = _only(runs, np.bincount(distinct // items)[run] <= keys.max_items)
    return runs


def _only(runs: Runs, wanted: Array) -> Runs:
    return Runs._make(column[wanted] for column in runs)
