"""The corpus step that removes boilerplate: lines that many documents share."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from tokenloom.arrays import Ints, column, expand, table_of, to_lists
from tokenloom.config.values import Config
from tokenloom.corpus.dedup.cuts import Cut, CuttingOperator, as_cuts
from tokenloom.corpus.dedup.lookups import KEY, Slice, frequent_keys, slices_of
from tokenloom.corpus.operator import Placement, Signal
from tokenloom.corpus.tables import Corpus
from tokenloom.exchange.repartition import Producer
from tokenloom.hashing import fingerprint
from tokenloom.steps.builtin_code import kernels_version
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Context, Recipe

NAME = "dedup_lines"
_HASHES = "hashes of lines"
_STAYS = 0
"""Stands for the hash of a line that is neither counted nor cut."""


class DedupLinesConfig(Config):
    max_documents: Annotated[int, Field(ge=1, lt=2**62, strict=True)] = 100
    """A line that is in more documents is removed from all of them."""
    min_bytes: Annotated[int, Field(ge=1, lt=2**31, strict=True)] = 1
    """A shorter line always stays."""


@dataclass(frozen=True)
class DedupLines(CuttingOperator):
    """Removes the lines that many documents share, such as menus and cookie notices.

    A line of code, of a table or of a formula stays, and does not count towards its copies.
    """

    max_documents: int
    name = NAME
    keys = DedupLinesConfig
    reasons = (name,)

    @classmethod
    def plan(cls, config: DedupLinesConfig, placement: Placement) -> Self:
        return cls(
            cls.protected_sources(placement),
            config.max_documents,
            signals=[_HashLines(config.min_bytes)],
            apply=_CutLines(NAME),
        )

    def decide(self, corpus: Corpus) -> Corpus:
        slices = slices_of(corpus, lambda chunk: chunk.payload.size / 8)
        lines = sum(chunk.payload.size for chunk in corpus.catalog.chunks) / 8
        questions = (partial(_counts, each) for each in slices)
        answers = frequent_keys(questions, lines, self.max_documents, corpus, "lines")
        pairs = zip(slices, answers, strict=True)
        return corpus.with_tables(
            partial(self._cuts, each, common) for each, common in pairs if common
        )

    def _cuts(self, documents: Slice, common: Producer) -> pa.Table:
        """Verdicts that name lines by their number, which `_CutLines` turns into bytes."""
        from tokenloom.kernels.numbering import is_among

        offsets, (hashes,) = documents.lists(_HASHES)
        is_common = is_among(hashes, column(common(), KEY))
        rows, numbers = (each[is_common] for each in expand(np.diff(offsets)))
        chunks = documents.chunks
        ordinals = rows + documents.first_ordinal
        owners = np.searchsorted([chunk.first_ordinal for chunk in chunks], ordinals, "right") - 1
        is_free = ~np.array([self.protected[chunk.source] for chunk in chunks])[owners]
        return as_cuts(ordinals[is_free], numbers[is_free], numbers[is_free] + 1)


def _counts(documents: Slice) -> pa.Table:
    """Each distinct line, with the number of these documents that have it."""
    from tokenloom.kernels.numbering import numbered

    offsets, (hashes,) = documents.lists(_HASHES)
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    is_counted = hashes != _STAYS
    keys, which = numbered(hashes[is_counted])
    pairs = np.sort(which << 32 | rows[is_counted])
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
    return table_of({KEY: keys, "documents": counts.astype(np.int32)})


@dataclass(frozen=True)
class _HashLines(Signal):
    min_bytes: int

    @property
    def recipe(self) -> Recipe:
        return {f"the min_bytes of {NAME}": fingerprint(self.min_bytes, kernels_version())}

    def seconds_per_byte(self, context: Context) -> float:
        return 1 / 100e6

    def __call__(self, documents: Documents) -> Documents:
        from tokenloom.kernels.cutting import lines_of
        from tokenloom.kernels.structure import are_structural

        lines = lines_of(documents.text)
        lines.hashes[are_structural(documents.text, lines) | (lines.lengths < self.min_bytes)] = (
            _STAYS
        )
        documents.ledger.payload[_HASHES] = to_lists(lines.hashes, lines.offsets)
        return documents


@dataclass(frozen=True)
class _CutLines(Cut):
    def adjusted(
        self, text: pa.LargeStringArray, rows: Ints, starts: Ints, stops: Ints
    ) -> tuple[Ints, Ints]:
        from tokenloom.kernels.cutting import line_ranges

        return line_ranges(text, rows, starts)
