"""The corpus step that gives each document the share of its group that has lower scores."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field

from tokenloom.arrays import column
from tokenloom.config.values import ColumnName, Config, listed_or_none
from tokenloom.corpus.operator import Placement, as_verdicts, verdict_column
from tokenloom.corpus.select import ranking
from tokenloom.hashing import fingerprint
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Recipe, Step


class RankConfig(Config):
    by: ColumnName
    """The column of numbers to rank by. Null gets null."""
    within: Annotated[list[ColumnName], BeforeValidator(listed_or_none)] = Field([])
    """The columns whose values make a group. By default all documents are one group."""
    column: ColumnName = "percentile"
    """The column to set."""
    weigh: Literal["documents", "bytes"] = "documents"
    """What the share is of."""
    missing: Literal["keep"] | None = None
    """`keep` accepts a file that lacks the columns."""


class Rank(ranking.RankingOperator):
    """Sets a column to the share of its group that comes before each document, from 0 to below 1."""

    name = "rank"
    keys = RankConfig
    on_a_sample = (
        "Its shares are close in groups that have many documents there. In others they are too low, "
        "so that a threshold on them drops less than is shown."
    )

    @classmethod
    def plan(cls, config: RankConfig, placement: Placement) -> Self:
        signal = ranking.RankingSignals(cls.name, config.by, tuple(config.within), config.missing)
        by_bytes = config.weigh == "bytes"
        return cls(weigh_bytes=by_bytes, signals=[signal], apply=_SetRanks(config.column))

    def verdicts(self, decided: pa.Table) -> pa.Table:
        shares = column(decided, "before") / column(decided, "total").clip(1e-9)
        # By bytes, all of a group comes before a last document that has arrays and no text.
        return as_verdicts(decided, share=shares.clip(max=np.nextafter(1, 0)))


@dataclass(frozen=True)
class _SetRanks(Step):
    column: str

    @property
    def recipe(self) -> Recipe:
        return {"rank": fingerprint(self.column)}

    @property
    def sets(self) -> dict[str, type]:
        return {self.column: float}

    def __call__(self, documents: Documents) -> Documents:
        shares = verdict_column(documents, "share", np.nan)
        columns = documents.columns | {self.column: pa.array(shares, mask=np.isnan(shares))}
        added = documents.added | {self.column}
        return replace(documents, columns=columns, added=added).without_empty()
