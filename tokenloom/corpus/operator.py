"""The one interface of corpus steps: all that the planner, the runner and the tools know of one.

An operator works in up to three parts:

1. Its *signals* are steps that put what it needs of each document in the document table.
2. `decide` works on those tables, with the whole corpus in view.
3. Its `apply`, if it has one, is a step that acts on each document's *verdicts*.

Later steps need the result of an `apply`, so the planner ends a stage there. An operator without one
decides after the last stage, when references are gone and splits are drawn. It drops rows of the
document table or sets their columns, and it keeps every row.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, column, table_of
from tokenloom.config.amounts import Measure
from tokenloom.config.source import SourceConfig
from tokenloom.config.values import Config
from tokenloom.corpus.forecast import Forecast
from tokenloom.corpus.tables import DETAILS, Corpus
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Recipe, Step

NO_COLUMNS: Mapping[str, Any] = {}


class Signal(Step):
    """A step that only notes what operators decide by, and changes no document that it keeps."""


@dataclass(frozen=True)
class Placement:
    """Where a job lists an operator."""

    sources: Sequence[SourceConfig]
    """All of the job's sources."""
    owner: SourceConfig | None
    """The source whose `steps` list the operator. None for the job's top-level `steps`."""
    measure: Measure
    """The unit of the job's budget and weights."""
    draws_splits: bool
    """Whether the job's `splits` hold out a share of the records."""
    seed: int
    shuffles: bool

    @property
    def protected(self) -> list[bool]:
        """For each source, whether it must stay whole: a reference, or a held-out source."""
        return [self.owner is None and not source.trains for source in self.sources]


@dataclass(frozen=True)
class CorpusOperator:
    """A step that decides with the whole corpus in view. It is pickled and sent to workers."""

    _: KW_ONLY
    signals: Sequence[Step] = ()
    """The steps that run where the operator stands. They may reject bad records."""
    last_signals: Sequence[Step] = ()
    """The steps that run last before `decide`, when no step can drop a document any more."""
    apply: Step | None = None
    """The step that begins the next stage, and finds the verdicts in its block's ledger."""
    alone: Step | None = None
    """If `apply` joins documents: the step that makes of each what it is inside a joined one. Tools that
    see only some records run this in its place."""
    sources: Collection[int] | None = None
    """The planner sets this in a listed operator without `apply`, whose tables hold every source:
    the numbers of the sources that it is to act on."""

    name = ""
    keys: ClassVar[type[Config]]
    """The model of its keys, if a job can list it among its `steps`."""
    reasons: ClassVar[tuple[str, ...]] = ()
    """Its drop reasons, each up to its first dot."""
    drops_on_request = False
    """Whether the job asks for its drops outright, so that many of them deserve no warning."""
    finds_copies = False
    """Whether its `apply` acts on copies of references and held-out sources, and never on those."""
    changes_text = False
    """Whether it may change a document that it keeps, so that a sample cannot make that again."""
    decides_on_sample = True
    """Whether `estimate` calls `decide` on its sample, as it must for an `apply`. If not, `expect`
    tells what it would keep."""
    on_a_sample: ClassVar[str | None] = (
        "What it does by comparing documents, such as dropping copies or capping a group, may differ "
        "on the whole input."
    )
    """What `estimate` cannot know, once it has said that the operator saw only the sample. None if
    it judges each document alone, so that a sample shows all that it does."""

    @classmethod
    def plan(cls, config: Any, placement: Placement) -> Self | None:
        """The operator that a job lists with these `keys`. None if it has nothing to do."""
        raise NotImplementedError

    @classmethod
    def together(cls, operators: Sequence[Self]) -> Sequence[Self]:
        """What decides for all listed operators of this class, if they have no `apply`."""
        return operators

    @property
    def columns(self) -> Mapping[str, Any]:
        """The further columns that it needs in the document table, with their default values."""
        return DETAILS

    @property
    def holds(self) -> Sequence[str]:
        """The documents' columns that the last parts must hold, for `decide` to read from there."""
        return ()

    @property
    def needs_origins(self) -> bool:
        """Whether it drops records as copies of others, so that a takedown needs all records noted."""
        return False

    def acts_on(self, source: int) -> bool:
        return self.sources is None or source in self.sources

    def decide(self, corpus: Corpus) -> Corpus:
        """Returns the corpus with the decision in its tables."""
        raise NotImplementedError

    def verdicts(self, decided: pa.Table) -> pa.Table:
        """Makes one of `decide`'s tables into verdicts, unless it is already: see `as_verdicts`."""
        return decided

    def expect(self, forecast: Forecast) -> None:
        """Changes the forecast as `decide` would change the whole corpus."""

    def warnings(self, result: Mapping[str, Any]) -> Iterable[str]:
        """Sentences for the user, given the manifest or an estimate of it."""
        return ()

    def caveat(self, splits: Collection[str]) -> str | None:
        """What an estimate leaves unknown, given the splits that its sample has."""
        if not (self.decides_on_sample and self.on_a_sample):
            return None
        return f"The corpus step {self.name} saw only the sample. {self.on_a_sample}"

    def with_earlier_ties(self) -> Self:
        """The operator as it broke ties in datasets without a work folder, to verify those."""
        return self


def as_verdicts(rows: pa.Table, **columns: Array) -> pa.Table:
    """One verdict, made of `columns`, for the document of each row.

    A verdict has the `ordinal` of its document, which may have any number of them. They reach `apply`
    in the order of their `index`.
    """
    index = np.zeros(len(rows), np.int8)
    return table_of({"ordinal": rows["ordinal"], "index": index, **columns})


def verdict_column(documents: Documents, name: str, default: float) -> Array:
    """A column of the verdicts with a value for each document: `default` where it has no verdict."""
    values = np.full(len(documents), default)
    if verdicts := documents.ledger.verdicts:
        values[column(verdicts, "document")] = column(verdicts, name)
    return values


@dataclass(frozen=True)
class DropJudged(Step):
    """An `apply` that drops every document that has a verdict."""

    reason: str

    @property
    def recipe(self) -> Recipe:
        return {self.reason: ""}  # The operator's keys count through the verdicts.

    def __call__(self, documents: Documents) -> Documents:
        return documents.drop(verdict_column(documents, "document", -1) >= 0, self.reason)
