"""The runs of words of all the items: built once, stored, and mapped by every actor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Array,
    Ints,
    offsets_of,
    one_chunk,
    rank_in_group,
    table_of,
    to_numpy,
    with_columns,
)
from tokenloom.hashing import Words
from tokenloom.job.model import BenchmarkKeys
from tokenloom.kernels.folding import LETTER, PADDING, Folded, fold, hash_runs
from tokenloom.kernels.runs import SHORTEST, RunIndex, make_index, search
from tokenloom.leaks.benchmarks import Benchmark
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter


@dataclass(frozen=True)
class Finder:
    segments: list[Segment]
    """The index's arrays, the item of each of its runs, and whether to drop for each item."""

    def __call__(self, texts: pa.LargeStringArray) -> tuple[Ints, Ints, Array]:
        """Each text and item that share a run, once, and whether that is a reason to drop."""
        *arrays, items, drops = self._arrays
        index = RunIndex(*arrays)
        rows, firsts = search(fold(texts), index)
        counts = np.searchsorted(index.hashes, index.hashes[firsts], "right") - firsts
        each = np.repeat(np.arange(len(rows)), counts)
        runs = firsts[each] + rank_in_group(np.diff(each, prepend=-1) > 0)
        rows, found = np.divmod(np.unique(rows[each] * len(drops) + items[runs]), len(drops))
        return rows, found, drops[found] > 0

    @cached_property
    def _arrays(self) -> list[Array]:
        return [to_numpy(segment.read()["values"]) for segment in self.segments]


def build_index(benchmarks: list[Benchmark], to: Location) -> tuple[Finder, pa.Table]:
    """Also returns each item's `benchmark`, `file` and `record`, and whether it is `indexed`."""
    tables: list[pa.Table] = []
    letters: list[Array] = []
    columns = []
    for benchmark in benchmarks:
        keys, items = benchmark.keys, benchmark.items()
        folded = fold(one_chunk(items["text"]))
        item, starts, stops, hashes = _telling_runs(folded, keys)
        shift, first = sum(map(len, letters)), sum(map(len, tables))
        columns.append((item + first, starts + shift, stops + shift, hashes))
        letters.append(folded.letters[: folded.starts[-1] + PADDING])
        tables.append(
            with_columns(
                items.drop_columns("text"),
                benchmark=pa.repeat(keys.name, len(items)) if keys.name else items["file"],
                indexed=(np.bincount(item, minlength=len(items)) > 0).view(np.uint8),
                drops=np.full(len(items), keys.mode == "drop", np.uint8),
            )
        )
    table = pa.concat_tables(tables).combine_chunks()
    item, starts, stops, hashes = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(hashes)
    index = make_index(np.concatenate(letters), starts, stops, hashes[order])
    arrays = *index, item[order].astype(np.int32), to_numpy(table["drops"])
    with to.create() as file:
        writer = SegmentWriter(to, file)
        return Finder([writer.add(table_of({"values": values})) for values in arrays]), table


def _telling_runs(folded: Folded, keys: BenchmarkKeys) -> tuple[Ints, Ints, Ints, Words]:
    """The runs that are not boilerplate."""
    item, starts, stops, hashes = _runs(folded, keys)
    telling = np.ones(len(hashes), bool)
    if keys.ignore:
        telling = ~np.isin(hashes, _runs(fold(pa.array(keys.ignore, pa.large_string())), keys)[3])
    if keys.max_items:
        _, run = np.unique(hashes, return_inverse=True)
        pairs = np.unique(run * len(folded.firsts) + item)
        telling &= np.bincount(pairs // len(folded.firsts))[run] <= keys.max_items
    return item[telling], starts[telling], stops[telling], hashes[telling]


def _runs(folded: Folded, keys: BenchmarkKeys) -> tuple[Ints, Ints, Ints, Words]:
    """Each run's text, where its letters start and stop, and its hash. A short text is one run."""
    weights, firsts = offsets_of(folded.weights), folded.firsts
    text = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
    word, last = np.arange(len(text)), firsts[text + 1]
    end = np.searchsorted(weights, weights[:-1] + LETTER * keys.words)
    is_whole = (word == firsts[text]) & (weights[last] - weights[:-1] >= LETTER * keys.min_words)
    starts, stops = folded.starts[:-1], folded.starts[np.minimum(end, last)]
    own = ((end <= last) | is_whole) & (stops - starts >= SHORTEST)
    hashes = np.empty(own.sum(), np.uint64)
    hash_runs(folded.letters, starts[own], stops[own], hashes)
    return text[own], starts[own], stops[own], hashes
