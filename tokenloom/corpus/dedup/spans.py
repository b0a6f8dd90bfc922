"""The corpus step that cuts out every long passage that also occurs elsewhere, and keeps one copy.

A byte goes if a window of `min_bytes` covers it that equals an earlier window. Documents are in the
order of their content for this. There are too many windows to compare, so it takes two rounds:

1. Runs of windows (`kernels/windows.py`) meet by their anchor. If all the runs of an anchor are
   equal, as in the middle of a copied passage, all but the earliest go.
2. Where they differ, as at the ends of such a passage, their windows are compared one by one.

In each round, a slice of the corpus finds its own earliest run or window of a key, and asks through
`look_up` whether another slice beats it.

The step runs once, so the two sides of a cut may form a passage that occurs elsewhere. Where two repeated
passages overlap, a cut for one can shorten the copy that stays of the other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from tokenloom.arrays import (
    Array,
    Ints,
    column,
    expand,
    offsets_of,
    rows_of,
    table_of,
    to_lists,
    with_columns,
)
from tokenloom.config.values import Config
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.dedup.cuts import Cut, CuttingOperator, as_cuts
from tokenloom.corpus.dedup.lookups import KEY, ROW, SLICE, Slice, look_up, slices_of
from tokenloom.corpus.operator import Placement, Signal
from tokenloom.corpus.tables import CONTENT, DETAILS, KEPT_HASH, RECORD_HASHES, Corpus, table_loader
from tokenloom.corpus.ties import OF_DOCUMENTS, TIE_COLUMNS
from tokenloom.exchange.repartition import Producer
from tokenloom.hashing import Hashes, fingerprint, mix
from tokenloom.steps.builtin_code import kernels_version
from tokenloom.steps.documents import Documents
from tokenloom.steps.languages import sentence_ends
from tokenloom.steps.step import Context, Recipe
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter

_ORDER = ("order_high", "order_low", *RECORD_HASHES)
_CHECK = "check"
"""A second hash, in which rows of one key may differ. It is 0 where one slice's rows do."""
NAME = "dedup_spans"
_PAYLOAD = ("anchors of runs", "hashes of runs", "windows in runs")
_RUN_BYTES = 20
_NEAR = 100
"""The most bytes by which a cut moves to reach a line or a sentence, and a fifth of `min_bytes` at most."""


class DedupSpansConfig(Config):
    min_bytes: Annotated[int, Field(ge=16, le=10_000, strict=True)] = 500
    """The shortest passage that is cut, from 16 to 10,000."""


@dataclass(frozen=True)
class DedupSpans(CuttingOperator):
    """Cuts out long passages that occur elsewhere in the corpus, and keeps one copy of each."""

    length: int
    mixes_kept: bool = False
    """Whether the kept columns reorder copies, as they did in the datasets of earlier releases."""
    name = NAME
    keys = DedupSpansConfig
    reasons = (name,)

    @classmethod
    def plan(cls, config: DedupSpansConfig, placement: Placement) -> Self:
        length = config.min_bytes
        cut = _CutSpans(NAME, min(length // 5, _NEAR))
        return cls(cls.protected_sources(placement), length, signals=[_FindRuns(length)], apply=cut)

    def with_earlier_ties(self) -> Self:
        return replace(self, mixes_kept=True)

    def decide(self, corpus: Corpus) -> Corpus:
        load = table_loader(corpus.catalog, DETAILS | TIE_COLUMNS)
        load = partial(_with_order, np.array(self.protected), self.mixes_kept, load)
        slices = slices_of(corpus, _most_rows)
        scratch = corpus.repartition.scratch / "windows"
        runs = sum(chunk.payload.size for chunk in corpus.catalog.chunks) / _RUN_BYTES
        questions = (partial(_ask_about_runs, each, load) for each in slices)
        answers = look_up(questions, runs, partial(_judge, True), corpus, "runs")
        tasks = (
            partial(_ask_about_windows, each, load, answer, self.length, scratch / str(number))
            for number, (each, answer) in enumerate(zip(slices, answers, strict=True))
        )
        pending = corpus.run("comparing windows", tasks)
        stored = (each.questions.read for each in pending)
        windows = sum(each.windows for each in pending)
        answers = look_up(stored, windows, partial(_judge, False), corpus, "window-keys")
        pairs = zip(pending, answers, strict=True)
        return corpus.with_tables(partial(_verdicts, *pair, self.length) for pair in pairs)


def _with_order(
    protected: Array,
    mixes_kept: bool,
    load: Callable[..., pa.Table],
    chunks: list[tuple[int, StoredChunk]],
) -> pa.Table:
    """Each document's `_ORDER`: a short form of `TIES`, in which those that stay whole come first."""
    table = load(chunks)
    is_free = ~protected[column(table, "source")]
    high = is_free.astype(np.uint64) << np.uint64(63) | column(table, CONTENT[0]) >> np.uint64(1)
    words = [column(table, name).astype(np.uint64) for name in OF_DOCUMENTS]
    has_kept = mixes_kept and KEPT_HASH in table.column_names
    kept = column(table, KEPT_HASH) if has_kept else np.zeros(len(table), np.uint64)
    rest = mix("dedup_spans", *words, kept)
    low = column(table, "source_rank").astype(np.uint64) << np.uint64(48) | rest >> np.uint64(16)
    others = table.select(["ordinal", *_order_in(table)])
    return with_columns(others, order_high=high, order_low=low)


def _order_in(table: pa.Table) -> list[str]:
    return [name for name in _ORDER if name in table.column_names]


class _Groups(NamedTuple):
    """Items, which are runs or windows, grouped by what they are asked about."""

    group: Ints
    """For each item, the number of its group."""
    firsts: Ints
    """For each group, its earliest item."""

    @classmethod
    def of(cls, keys: list[Hashes], ranks: Ints) -> "_Groups":
        """Items are in one group if they agree in all `keys`. The one of the lowest rank is earliest."""
        from tokenloom.kernels.numbering import numbered

        distinct, group = numbered(keys[0] if len(keys) == 1 else mix("item", *keys))
        # The item's own number breaks ties, and comes back out of the lowest.
        lowest = np.full(len(distinct), np.iinfo(np.int64).max)
        np.minimum.at(lowest, group, ranks * len(group) + np.arange(len(group)))
        return cls(group, lowest % max(len(group), 1))

    def lost(self, beaten: Array | None = None) -> Array:
        """A mask of the items that are not their group's earliest, or whose group is `beaten`."""
        is_later = self.firsts[self.group] != np.arange(len(self.group))
        return is_later if beaten is None else is_later | beaten[self.group]

    def differ(self, values: Hashes) -> Array:
        """A mask of the groups whose items do not all have one value."""
        is_other = values != values[self.firsts][self.group]
        return np.bincount(self.group[is_other], minlength=len(self.firsts)) > 0


def _ranks_of(table: pa.Table) -> Ints:
    """Each row's place in the order of `_ORDER`. Rows that tie keep their order."""
    ranks = np.empty(len(table), np.int64)
    order = np.lexsort([column(table, name) for name in _order_in(table)[::-1]])
    ranks[order] = np.arange(len(table))
    return ranks


def _as_questions(keys: Hashes, checks: Hashes, documents: pa.Table, rows: Ints) -> pa.Table:
    order = {name: column(documents, name)[rows] for name in _order_in(documents)}
    return table_of({KEY: keys, _CHECK: checks} | order)


def _judge(is_runs: bool, questions: pa.Table) -> pa.Table:
    """The rows that are `beaten` by an earlier one, and for runs those whose anchor is `mixed`."""
    from tokenloom.kernels.numbering import is_among

    ordered = np.sort(column(questions, KEY))
    shared = ordered[1:][ordered[1:] == ordered[:-1]]  # Most keys are one slice's alone.
    rows = np.flatnonzero(is_among(column(questions, KEY), shared))
    rows = rows[np.argsort(column(questions, SLICE)[rows], kind="stable")]
    questions = rows_of(questions, rows)
    keys = column(questions, KEY)
    checks = column(questions, _CHECK)
    groups = _Groups.of([keys] if is_runs else [keys, checks], _ranks_of(questions))
    is_beaten = groups.lost()
    is_mixed = groups.differ(checks)[groups.group]
    place = {name: column(questions, name) for name in (SLICE, ROW)}
    found = place | {"beaten": is_beaten.view(np.uint8), "mixed": is_mixed.view(np.uint8)}
    return table_of({name: values[is_beaten | is_mixed] for name, values in found.items()})


def _flags_of(answers: Producer | None, count: int) -> Array:
    """For each of a slice's questions: whether it is beaten (first row), and whether it is mixed."""
    flags = np.zeros((2, count), bool)
    if answers:
        table = answers()
        flags[:, column(table, ROW)] = column(table, "beaten"), column(table, "mixed")
    return flags


def _most_rows(chunk: StoredChunk) -> float:
    """Its runs, or half of the windows that it could have to compare: a quarter of all."""
    return max(chunk.payload.size / _RUN_BYTES, chunk.values.size / 8)


class _Runs(NamedTuple):
    documents: pa.Table
    rows: Ints
    """Each run's document."""
    starts: Ints
    counts: Ints
    anchors: Hashes
    hashes: Hashes
    groups: _Groups

    @classmethod
    def of(cls, documents: Slice, load: Callable[..., pa.Table]) -> "_Runs":
        table = documents.table(load)
        offsets, (anchors, hashes, counts) = documents.lists(*_PAYLOAD)
        rows = np.repeat(np.arange(len(table)), np.diff(offsets))
        before = offsets_of(counts)
        starts = before[:-1] - before[offsets[rows]]
        groups = _Groups.of([anchors], _ranks_of(table)[rows])
        return cls(table, rows, starts, counts.astype(np.int64), anchors, hashes, groups)


def _ask_about_runs(documents: Slice, load: Callable[..., pa.Table]) -> pa.Table:
    runs = _Runs.of(documents, load)
    firsts = runs.groups.firsts
    checks = np.where(
        runs.groups.differ(runs.hashes), np.uint64(0), runs.hashes[firsts] | np.uint64(1)
    )
    return _as_questions(runs.anchors[firsts], checks, runs.documents, runs.rows[firsts])


class _Pending(NamedTuple):
    """What a slice has stored between the two rounds."""

    questions: Segment
    windows: int
    asked: Segment
    """The window that each question is about."""
    lost: Segment
    """The windows that are known to go."""


def _ask_about_windows(
    documents: Slice,
    load: Callable[..., pa.Table],
    answers: Producer | None,
    length: int,
    to: Location,
) -> _Pending:
    from tokenloom.kernels.windows import REPEATS, range_hashes

    runs = _Runs.of(documents, load)
    groups = runs.groups
    ranks = _ranks_of(runs.documents)
    is_beaten, is_mixed = _flags_of(answers, len(groups.firsts))
    is_mixed = (is_mixed | groups.differ(runs.hashes))[groups.group]
    is_lost = (groups.lost(is_beaten) & ~is_mixed) | (runs.anchors == REPEATS)
    # Of the equal runs of a mixed anchor, only the earliest has windows that may stay.
    mixed = np.flatnonzero(is_mixed & (runs.anchors != REPEATS))
    equal = _Groups.of([runs.hashes[mixed], runs.anchors[mixed]], ranks[runs.rows[mixed]])
    is_lost[mixed] = equal.lost()

    unsure = np.flatnonzero(is_mixed & ~is_lost)
    which, numbers = expand(runs.counts[unsure])
    rows = runs.rows[unsure][which]
    starts = runs.starts[unsure][which] + numbers
    hashes = runs.hashes[:0]
    if len(rows):
        hashes = range_hashes(documents.texts(), rows, starts, starts + length)
    anchors = runs.anchors[unsure][which]
    windows = _Groups.of([hashes, anchors], ranks[rows])
    firsts = windows.firsts
    is_later = windows.lost()

    is_free = column(runs.documents, _ORDER[0]) >= 2**63
    ordinals = np.where(is_free, column(runs.documents, "ordinal"), -1)
    lost = [
        _windows(ordinals[runs.rows[is_lost]], runs.starts[is_lost], runs.counts[is_lost]),
        _windows(ordinals[rows[is_later]], starts[is_later], 1),
    ]
    with to.create() as file:
        add = SegmentWriter(to, file).add
        questions = _as_questions(hashes[firsts], anchors[firsts], runs.documents, rows[firsts])
        asked = _windows(ordinals[rows[firsts]], starts[firsts], 1)
        return _Pending(add(questions), len(questions), add(asked), add(_merged(lost, 0)))


def _windows(ordinals: Ints, starts: Ints, counts: Ints | int) -> pa.Table:
    """Ranges of the offsets at which windows begin. A document that stays whole has the ordinal -1."""
    return table_of({"ordinal": ordinals, "start": starts, "stop": starts + counts})


def _merged(tables: list[pa.Table], extra: int) -> pa.Table:
    """The ranges, each made longer by `extra`, with those that touch or overlap joined."""
    table = pa.concat_tables(tables)
    ordinals, starts, stops = (column(table, name) for name in ("ordinal", "start", "stop"))
    order = np.flatnonzero(ordinals >= 0)
    order = order[np.lexsort((starts[order], ordinals[order]))]
    ordinals = ordinals[order]
    starts = starts[order]
    stops = stops[order] + extra
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordinals[1:] != ordinals[:-1]) | (starts[1:] > stops[:-1])
    starts = starts[is_first]
    return _windows(ordinals[is_first], starts, stops[np.roll(is_first, -1)] - starts)


def _verdicts(pending: _Pending, answers: Producer | None, length: int) -> pa.Table:
    beaten = rows_of(pending.asked.read(), _flags_of(answers, pending.windows)[0])
    cuts = _merged([pending.lost.read(), beaten], length - 1)
    return as_cuts(*(column(cuts, name) for name in ("ordinal", "start", "stop")))


@dataclass(frozen=True)
class _FindRuns(Signal):
    length: int

    @property
    def recipe(self) -> Recipe:
        return {f"the min_bytes of {NAME}": fingerprint(self.length, kernels_version())}

    def seconds_per_byte(self, context: Context) -> float:
        return 1 / 40e6

    def __call__(self, documents: Documents) -> Documents:
        from tokenloom.kernels.windows import runs_of_windows

        offsets, *columns = runs_of_windows(documents.text, self.length)
        for name, values in zip(_PAYLOAD, columns, strict=True):
            documents.ledger.payload[name] = to_lists(values, offsets)
        return documents


@dataclass(frozen=True)
class _CutSpans(Cut):
    near: int

    def adjusted(
        self, text: pa.LargeStringArray, rows: Ints, starts: Ints, stops: Ints
    ) -> tuple[Ints, Ints]:
        from tokenloom.kernels.cutting import at_boundaries

        ends = np.array(sorted(map(ord, sentence_ends())))
        return at_boundaries(text, rows, starts, stops, self.near, ends)
