"""The corpus step that keeps at most so many documents of each group, such as a domain."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field

from tokenloom.arrays import Array, column, rows_of
from tokenloom.config.values import ColumnName, Config, listed
from tokenloom.corpus.operator import DropJudged, Placement, as_verdicts
from tokenloom.corpus.select import ranking
from tokenloom.steps.implicit import with_inputs


class CapConfig(Config):
    per: Annotated[list[ColumnName], BeforeValidator(listed), Field(min_length=1)]
    """The columns whose values make a group. A document with null there is not capped."""
    most: Annotated[int, Field(gt=0, lt=2**62, strict=True)]
    """How many documents a group may keep."""
    by: ColumnName | None = None
    """The column whose highest values are kept. By default a uniform sample is kept."""
    missing: Literal["keep"] | None = None
    """`keep` accepts a file that lacks the columns."""


@dataclass(frozen=True)
class Cap(ranking.RankingOperator):
    """Limits the number of documents in each group."""

    most: int
    name = "cap"
    keys = CapConfig
    reasons = (name,)
    is_highest_first = True
    on_a_sample = (
        "That cannot tell how large most groups are, so what it drops is not known, and the counts "
        "of what is kept may be too high."
    )

    @classmethod
    def plan(cls, config: CapConfig, placement: Placement) -> Self:
        signal = _Signals(cls.name, config.by, tuple(config.per), config.missing)
        return cls(config.most, signals=[signal], apply=DropJudged(cls.name))

    def verdicts(self, decided: pa.Table) -> pa.Table:
        return as_verdicts(rows_of(decided, column(decided, "before") >= self.most))


class _Signals(ranking.RankingSignals):
    @property
    def reads(self) -> list[str]:
        """The pages of a site that have one text are told apart by their URLs."""
        return [*super().reads, *sorted(with_inputs(self.within) - set(self.within))]

    @property
    def needs(self) -> list[tuple[str, ...]]:
        return [*((name,) for name in self.within), *super().needs]

    def takes_part(self, groups: list[list[Any]], scores: Array) -> Array:
        """Documents that lack a value are not one group, so they are not capped."""
        return np.array([None not in key for key in zip(*groups, strict=True)], bool)
