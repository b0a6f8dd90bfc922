"""The corpus step that writes a document several times, or never, by its score.

It stands among the `steps`, and notes the score that a document has there. The copies are made in the
document table, after dedup, splits and quotas, so they are tokenized once and only train has any.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from tokenloom.arrays import Array, Ints, column, groups_of
from tokenloom.config.amounts import Measure
from tokenloom.config.values import ColumnName, Config
from tokenloom.corpus.forecast import Forecast
from tokenloom.corpus.operator import CorpusOperator, Placement, Signal
from tokenloom.corpus.select.sampling import size_of
from tokenloom.corpus.tables import CONTENT, DETAILS, Corpus, times_of
from tokenloom.corpus.ties import READ_HASH, TIE_COLUMNS
from tokenloom.dataset.mixing import RepeatEntry
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint, fractions, mix
from tokenloom.steps.documents import Documents
from tokenloom.steps.scores import with_scores
from tokenloom.steps.step import Recipe

_NAME = "repeat"
MOST_TIMES = 1000
_NOTED = "scores to repeat by"
"""A column that no step can name. It has a list of the scores that `repeat` steps have seen."""


class RepeatConfig(Config):
    by: ColumnName
    """The column of scores. A document with null is written once."""
    times: Annotated[
        dict[
            Annotated[float, Field(allow_inf_nan=False)],
            Annotated[float, Field(ge=0, le=MOST_TIMES)],
        ],
        Field(min_length=1),
    ]
    """Maps minimum scores to repeat counts, as in `{0.8: 2.5}`. 0 drops a document. A lower score
    gives 1."""
    missing: Literal["keep"] | None = None
    """`keep` accepts a file that lacks the columns."""


@dataclass(frozen=True)
class Repeat(CorpusOperator):
    """Writes each document as often as its score says: more than once in train, or never."""

    configs: Sequence[RepeatConfig]
    measure: Measure
    by_source: Mapping[int, Sequence[RepeatConfig]] = field(default_factory=dict)
    """The steps that each source goes through. Their numbers of times are multiplied."""
    name = _NAME
    keys = RepeatConfig
    reasons = (name,)
    decides_on_sample = False

    @classmethod
    def plan(cls, config: RepeatConfig, placement: Placement) -> Self:
        return cls([config], placement.measure, signals=[_NoteScore(config.by, config.missing)])

    @classmethod
    def together(cls, operators: Sequence[Self]) -> list[Self]:
        """One decides for all, so that only the product of their fractions is drawn."""
        by_source: dict[int, list[RepeatConfig]] = {}
        for operator in operators:
            for source in operator.sources or ():
                by_source.setdefault(source, []).extend(operator.configs)
        most = max(map(_most_times, by_source.values()))
        if most > MOST_TIMES:
            raise JobError(
                f"repeat: together the steps ask for {most:,} copies, and the most is {MOST_TIMES:,}."
            )
        measure = operators[0].measure
        return [cls([], measure, by_source, last_signals=[_Scores()], sources=list(by_source))]

    @property
    def columns(self) -> dict[str, Any]:
        scores = map(_score_column, range(max(map(len, self.by_source.values()))))
        return DETAILS | TIE_COLUMNS | dict.fromkeys(scores, math.nan)

    def decide(self, corpus: Corpus) -> Corpus:
        sources = range(len(corpus.epochs))
        most = np.array([_most_times(self.by_source.get(source, ())) for source in sources])
        times = partial(self._times_in_splits, corpus.catalog.is_train)
        corpus = corpus.stored().with_copies(times, most, self.name)
        once = corpus.map(methodcaller("drop_columns", "times"))
        for source in self.by_source:
            corpus.counts_of(source)["repeats"] = RepeatEntry(
                unit=self.measure,
                once=size_of(once, source, "train", self.measure),
                with_copies=size_of(corpus, source, "train", self.measure),
            )
        return corpus

    def expect(self, forecast: Forecast) -> None:
        for number in self.by_source:
            source = forecast.sources[number]
            times = self._times(source.sample.table)
            source.drop(times == 0, self.name)
            once = source.total(self.measure, "train")
            source.copy("train", times)
            copied = source.total(self.measure, "train")
            source.counts["repeats"] = {"unit": self.measure, "once": once, "with_copies": copied}

    def _times(self, table: pa.Table) -> Ints:
        """How often each document is written if it is in train. Its content decides a fraction."""
        times = np.ones(len(table))
        for source, rows in groups_of(column(table, "source")):
            for number, config in enumerate(self.by_source.get(source, ())):
                bounds, values = zip(*sorted(config.times.items()), strict=True)
                scores = column(table, _score_column(number))[rows]
                reached = np.searchsorted(bounds, scores, "right") * ~np.isnan(scores)
                times[rows] *= np.array([1, *values])[reached]
        draw = fractions(mix(self.name, *(column(table, name) for name in CONTENT)))
        return times.astype(np.int64) + (draw < times % 1)

    def _times_in_splits(self, is_train: Array, table: pa.Table) -> Ints:
        times = self._times(table)
        return times_of(table) * np.where(
            is_train[column(table, "stream")], times, times.clip(max=1)
        )


@dataclass(frozen=True)
class _NoteScore(Signal):
    """Notes a document's score. The table of times is not in its recipe, so another reuses the parts."""

    by: str
    missing: str | None
    name = _NAME

    @property
    def recipe(self) -> Recipe:
        return {"the column of repeat": fingerprint(self.by)}

    @property
    def reads(self) -> list[str]:
        return [self.by]

    scores = reads

    @property
    def requires(self) -> list[tuple[str, ...]]:
        return [] if self.missing else [(self.by,)]

    def __call__(self, documents: Documents) -> Documents:
        documents, scores = with_scores(documents, self.by, _NAME)
        earlier = documents.columns.get(_NOTED, [[]] * len(documents))
        noted = [[*each, score] for each, score in zip(earlier, scores.tolist(), strict=True)]
        return replace(documents, columns=documents.columns | {_NOTED: noted})


class _Scores(Signal):
    """Puts the noted scores in the document table, where they also break ties."""

    @property
    def recipe(self) -> Recipe:
        return {_NAME: ""}

    @property
    def reads(self) -> list[str]:
        return [_NOTED]

    def __call__(self, documents: Documents) -> Documents:
        scores = np.array(documents.columns[_NOTED]).T.copy()
        signals: dict[str, Array] = {_score_column(n): each for n, each in enumerate(scores)}
        earlier = documents.signals.get(READ_HASH, np.zeros(len(documents), np.uint64))
        signals[READ_HASH] = mix(_NAME, earlier, *scores.view(np.uint64))
        return documents.with_signals(signals)


def _most_times(configs: Sequence[RepeatConfig]) -> int:
    return math.ceil(math.prod(max(1, *config.times.values()) for config in configs))


def _score_column(number: int) -> str:
    return f"repeat_{number}"
