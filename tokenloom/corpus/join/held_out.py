"""Keeps held-out texts out of train before they are joined. Later, no step could tell them apart."""

from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from tokenloom.arrays import rows_of
from tokenloom.corpus.dedup.held_out import HELD_OUT_TEXT, DropHeldOutTexts
from tokenloom.corpus.operator import CorpusOperator, DropJudged, as_verdicts
from tokenloom.corpus.select.splits import SPLIT_KEY_COLUMN, stream_drawer, with_streams
from tokenloom.corpus.tables import DETAILS, Corpus, is_kept
from tokenloom.steps.step import Step


@dataclass(frozen=True)
class KeepApart(CorpusOperator):
    apply: Step | None = field(default=DropJudged(HELD_OUT_TEXT), kw_only=True)
    name = "join"
    columns = DETAILS | SPLIT_KEY_COLUMN
    on_a_sample = None

    def decide(self, corpus: Corpus) -> Corpus:
        drawn = corpus.map(partial(with_streams, stream_drawer(corpus.catalog)))
        return DropHeldOutTexts().decide(drawn)

    def verdicts(self, decided: pa.Table) -> pa.Table:
        return as_verdicts(rows_of(decided, ~is_kept(decided)))
