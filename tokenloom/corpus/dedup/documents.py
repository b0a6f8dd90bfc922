"""The corpus step that keeps one of each set of equal or similar documents.

The job's key `dedup` runs it on the document table after tokenizing. `use: dedup` runs it among the
steps, so that costly ones after it see only the survivors.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, column, rows_of, to_arrow, with_columns
from tokenloom.config.sections import DedupConfig
from tokenloom.corpus.decisions import MATCH
from tokenloom.corpus.dedup.clusters import (
    MinHash,
    cluster_key,
    cluster_members,
    find_clusters,
    with_clusters,
)
from tokenloom.corpus.dedup.similar import RULES, leaders
from tokenloom.corpus.operator import CorpusOperator, Placement, Signal, as_verdicts, verdict_column
from tokenloom.corpus.select.splits import SPLIT_KEY_COLUMN, stream_drawer
from tokenloom.corpus.sort_keys import sort_key
from tokenloom.corpus.tables import CONTENT, DETAILS, Corpus, content_key, dropping, map_sorted
from tokenloom.corpus.ties import TIE_COLUMNS, TIES
from tokenloom.errors import JobError
from tokenloom.exchange.groups import group_firsts, group_sizes
from tokenloom.exchange.repartition import lazily
from tokenloom.readers.base import Bad, as_list, kind_of
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Recipe, Step

CLUSTER_SIZE = "cluster_size"
_EQUAL = (*CONTENT, "arrays_hash")
"""Documents of one text that a step gave different arrays are not copies of each other."""
_HELD_OUT, _TRAINED = 2**16, 2**17
"""Added to a source's priority. The lowest wins, and a reference has nothing added."""


@dataclass(frozen=True)
class Dedup(CorpusOperator):
    """Drops duplicates, so that later steps see only the survivors."""

    config: DedupConfig
    references: Sequence[bool]
    """For each source, whether its copy wins in any scope."""
    protected: Sequence[bool]
    """For each source, whether its documents are never dropped."""
    name = "dedup"
    keys = DedupConfig
    reasons = ("duplicate", "near_duplicate")
    finds_copies = True
    on_a_sample = (
        "That seldom holds both copies, so it will drop more than is shown, and cluster_size will be "
        "larger. The counts of what is kept are upper bounds."
    )

    @classmethod
    def plan(cls, config: DedupConfig, placement: Placement) -> Self | None:
        unknown = set(config.priority) - {source.name for source in placement.sources}
        if unknown:
            raise JobError(f'priority: there is no source "{min(unknown)}".')
        if config.kind == "none":
            return None
        _check_scope(config, placement)
        is_near = config.kind == "near"
        return cls(
            config,
            [placement.owner is None and source.reference for source in placement.sources],
            placement.protected,
            signals=[Preference(config.prefer)] if config.prefer else [],
            last_signals=[MinHash(config.shingle, *config.banding, config.verify)]
            if is_near
            else [],
            apply=_DropDuplicates(),
        )

    @property
    def columns(self) -> dict[str, Any]:
        draws = SPLIT_KEY_COLUMN if self.config.scope == "held_out" else {}
        return DETAILS | TIE_COLUMNS | dict.fromkeys(self._preference, 0) | draws

    @property
    def needs_origins(self) -> bool:
        return True

    @property
    def _preference(self) -> tuple[str, ...]:
        return PREFERENCE if self.config.prefer else ()

    def decide(self, corpus: Corpus) -> Corpus:
        config = self.config
        preferred = config.priority
        ranks = np.array([[*preferred, name].index(name) for name in corpus.catalog.sources])
        standing = np.where(corpus.catalog.is_train, _TRAINED, _HELD_OUT)
        streams: Callable[[pa.Table], Ints] = partial(column, name="stream")
        if config.scope == "held_out":
            streams = stream_drawer(corpus.catalog)
        corpus = corpus.map(partial(self._with_priority, ranks, standing, streams))
        name = "content"
        key = content_key
        same: Sequence[str] = _EQUAL
        if config.kind == "near":
            corpus = self._with_clusters(corpus)
            name = "cluster"
            key = cluster_key
            same = ["cluster"]
        # Clusters have been made within their scope already.
        within_source = config.kind == "exact" and config.scope == "source"
        scope = (*same, "writes", "source_rank") if within_source else same
        text = *scope, "priority", *self._preference, *CONTENT
        choose = partial(self._choose, same, scope, text)
        return map_sorted(corpus, name, key, (*text, *_EQUAL, *TIES), choose, *self.reasons)

    def verdicts(self, decided: pa.Table) -> pa.Table:
        """A document that has no copy gets none."""
        table = rows_of(decided, column(decided, CLUSTER_SIZE) > 1)
        return as_verdicts(
            table, **{name: column(table, name) for name in ("reason", CLUSTER_SIZE)}
        )

    def _with_clusters(self, corpus: Corpus) -> Corpus:
        """With `verify`, a cluster is then one kept document and those that resemble it."""
        stars = find_clusters(corpus, self.config, self.references)
        if self.config.verify:
            corpus = corpus.stored()
            members = [lazily(self._with_rules, rows) for rows in cluster_members(corpus, stars)]
            order = ("priority", *self._preference, *_EQUAL, *TIES)
            stars = leaders(corpus, members, order, self.config.threshold)
        return with_clusters(corpus, stars)

    def _with_rules(self, table: pa.Table) -> pa.Table:
        source = column(table, "source")
        scope = np.zeros(len(table), np.uint64)
        may_go = ~np.array(self.protected)[source]
        may_lead = np.ones(len(table), bool)
        if self.config.scope == "source":
            scope = ((source + 1) * column(table, "writes")).astype(np.uint64)
        elif self.config.scope == "held_out":
            may_go = column(table, "priority") >= _TRAINED
            may_lead = ~may_go
        rules = scope, may_go.view(np.uint8), may_lead.view(np.uint8)
        return with_columns(table, **dict(zip(RULES, rules, strict=True)))

    def _with_priority(
        self, ranks: Ints, standing: Ints, streams: Callable[[pa.Table], Ints], table: pa.Table
    ) -> pa.Table:
        """Splits have not been drawn yet, so a copy counts as held out only if the job says so.

        Otherwise a page with many copies would always end up in `valid`. The scope `held_out` is
        the exception: its `streams` are those that the draw will give.
        """
        source = column(table, "source")
        writes = ~np.array(self.references)[source]
        priority = ranks[source] + standing[streams(table)] * writes
        return with_columns(table, writes=writes.view(np.uint8), priority=priority.astype(np.int32))

    def _choose(
        self,
        same: Sequence[str],
        scope: Sequence[str],
        text: Sequence[str],
        table: pa.Table,
        *reasons: int,
    ) -> pa.Table:
        """Of the documents that match, drop all but one, and note its place.

        They match if they agree in the columns `scope`, or with a reference in the columns `same`.
        Those that agree in `text` also have one priority and one text.
        """
        first = partial(group_firsts, table)
        size = partial(group_sizes, table)
        best = first(*scope)
        overall = first(*same)
        # The text that wins is kept once with each of its arrays.
        winner = np.where(first(*text) == best, first(*text, *_EQUAL), best)
        sizes = size(*text, *_EQUAL)
        sizes = np.where(winner == best, (size(*scope) - size(*text) + sizes)[best], sizes)
        writes = column(table, "writes")[overall]
        winner = np.where(writes, winner, overall)
        sizes = np.where(writes, sizes, size(*same))
        is_protected = np.array(self.protected)[column(table, "source")]
        lost = (winner != np.arange(len(table))) & ~is_protected
        if self.config.scope == "held_out":
            is_trained = column(table, "priority") >= _TRAINED
            winner = overall
            sizes = size(*same)
            lost = is_trained & ~is_trained[winner]
        is_equal = np.all([column(table, n) == column(table, n)[winner] for n in CONTENT], axis=0)
        found: dict[str, Array] = {CLUSTER_SIZE: sizes}
        for name, own in zip(MATCH, ("file", "record"), strict=True):
            found[name] = np.where(lost, column(table, own)[winner], -1)
        table = dropping(table, lost, np.where(is_equal, *reasons))
        return with_columns(table.drop_columns(["writes", "priority", *self._preference]), **found)


class FinalDedup(Dedup):
    """The job's key `dedup`. It decides before splits are drawn, and protects only references."""

    decides_on_sample = False

    @classmethod
    def plan(cls, config: DedupConfig, placement: Placement) -> Self | None:
        dedup = super().plan(config, placement)
        return dedup and replace(dedup, protected=dedup.references, apply=None)

    @property
    def needs_origins(self) -> bool:
        return self.config.kind == "near"

    def caveat(self, splits: Collection[str]) -> str:
        return (
            "Duplicates: a sample seldom holds both copies, so none are taken off. "
            "The run will have that much less to choose from."
        )


def _check_scope(config: DedupConfig, placement: Placement) -> None:
    """The scope `held_out` must know each document's split, which a prompt's group has yet to draw."""
    if config.scope != "held_out" or not placement.draws_splits:
        return
    for source in placement.sources:
        if not source.is_plain_text and not source.split and source.take == "sample":
            raise JobError(
                f'scope: held_out cannot know where "splits" will send the records of {source.name}, '
                "since those that share a prompt go together. Use the scope all."
            )


class _DropDuplicates(Step):
    @property
    def recipe(self) -> Recipe:
        return {"dedup": ""}  # Its keys count through the verdicts, which name the part.

    @property
    def sets(self) -> dict[str, type]:
        return {CLUSTER_SIZE: float}

    def __call__(self, documents: Documents) -> Documents:
        sizes = verdict_column(documents, CLUSTER_SIZE, 1)
        codes = verdict_column(documents, "reason", 0)
        columns = documents.columns | {CLUSTER_SIZE: to_arrow(sizes)}
        documents = replace(documents, columns=columns, added=documents.added | {CLUSTER_SIZE})
        for code, reason in enumerate(Dedup.reasons, 1):
            documents = documents.drop(codes == code, reason)
            codes = codes[codes != code]
        return documents.without_empty()


PREFERENCE = tuple(f"preference:{number}" for number in range(4))
"""Columns of the document table, by which the document with the highest value comes first."""
_WIDTH = 8 * len(PREFERENCE)
_REMEDY = "Make it one of those in a map before dedup, prefer another column"


@dataclass(frozen=True)
class Preference(Signal):
    """Puts the values of the column `prefer` in the document table, in a form that sorts."""

    column: str
    name = "dedup"

    @property
    def recipe(self) -> Recipe:
        return {"the column that dedup prefers by": self.column}

    @property
    def reads(self) -> list[str]:
        return [self.column]

    @property
    def needs(self) -> list[tuple[str, ...]]:
        return [(self.column,)]

    def __call__(self, documents: Documents) -> Documents:
        keys = []
        bad = {}
        values = as_list(documents.columns.get(self.column, [None] * len(documents)))
        for record, value in zip(documents.records.tolist(), values, strict=True):
            key = sort_key(value)
            if key is None or len(key) > _WIDTH:
                cause = (
                    f'"{self.column}" is {kind_of(value)}, and prefer needs a number, a date or a '
                    f"string of at most {_WIDTH - 1} bytes"
                )
                bad[record] = Bad.of(cause, repr(value), _REMEDY)
            keys.append((key or b"")[:_WIDTH].ljust(_WIDTH, b"\0"))
        words = ~np.frombuffer(b"".join(keys), ">u8").astype(np.uint64).reshape(len(keys), -1)
        signals = dict(zip(PREFERENCE, words.T, strict=True))
        return documents.with_signals(signals).reject(bad)
