"""The corpus steps that keep train apart from the other splits.

Before the splits are drawn, chats, completions and pairs are grouped by their prompt. A group draws one
split, by the origin hash of one of its members. So a document whose prompt no other has draws as any
text does, and a group is as likely to be held out as a single document.

Once every document has its split, however it got there, train drops what another split holds: the same
text, or the same prompt. The other splits lose nothing.

References are only there for dedup to match against, and are dropped whole.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, column, with_columns
from tokenloom.chats.prompts import OPENING, PROMPT
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.select.splits import SPLIT_KEY, split_keys
from tokenloom.corpus.tables import (
    CONTENT,
    DETAILS,
    ORIGIN,
    Corpus,
    content_key,
    dropping,
    is_kept,
    map_sorted,
)
from tokenloom.exchange.groups import group_firsts, group_sizes
from tokenloom.hashing import Hashes, mix

MOST_PER_OPENING = 32
"""An opening that more documents share is a greeting or an instruction, and does not relate them."""
_ALONE = "is_alone"
_FIXED = "is_fixed"


class GroupPrompts(CorpusOperator):
    """Sets `SPLIT_KEY`, and leaves in `PROMPT` a hash that is the same throughout a group."""

    decides_on_sample = False
    columns = DETAILS | dict.fromkeys([OPENING, PROMPT], np.uint64(0))

    def decide(self, corpus: Corpus) -> Corpus:
        catalog = corpus.catalog
        if not (catalog.has_prompts and catalog.holds_out):
            return corpus.map(methodcaller("drop_columns", [OPENING, PROMPT]))
        corpus = corpus.map(partial(_marked, catalog.is_drawn))
        order = (OPENING, _ALONE, _FIXED, PROMPT, *ORIGIN)
        return map_sorted(corpus, "opening", partial(prompt_key, OPENING), order, _grouped)


def prompt_key(name: str, table: pa.Table) -> Hashes:
    """The hashes in the column `name`. Documents that are dropped or have no prompt need not meet."""
    hashes = column(table, name)
    spread = mix("ordinal", column(table, "ordinal").view(np.uint64))
    return np.where(is_kept(table) & (hashes != 0), hashes, spread)


def _marked(is_drawn: Array, table: pa.Table) -> pa.Table:
    is_alone = ~is_kept(table) | (column(table, OPENING) == 0)
    is_fixed = ~is_drawn[column(table, "route")]
    return with_columns(table, **{_ALONE: is_alone.view(np.uint8), _FIXED: is_fixed.view(np.uint8)})


def _grouped(table: pa.Table) -> pa.Table:
    """A document whose split the job has fixed belongs to its group, but has no say in the draw."""
    by_opening = group_sizes(table, OPENING, _ALONE) <= MOST_PER_OPENING
    leaders = np.where(
        by_opening,
        group_firsts(table, OPENING, _ALONE, _FIXED),
        group_firsts(table, OPENING, _ALONE, _FIXED, PROMPT),
    )
    leaders = np.where(column(table, _ALONE), np.arange(len(table)), leaders)
    groups = np.where(by_opening, column(table, OPENING), column(table, PROMPT))
    found = {SPLIT_KEY: split_keys(table)[leaders], PROMPT: groups}
    return with_columns(table.drop_columns([OPENING, _ALONE, _FIXED]), **found)


HELD_OUT_TEXT = "held_out.text"
_STANDING = "standing"
_IDENTITY = "identity"
_HELD_OUT, _TRAINED, _IGNORED = range(3)


class HeldOutCheck(CorpusOperator):
    reasons = ("held_out",)
    decides_on_sample = False

    def caveat(self, splits: Collection[str]) -> str | None:
        if len(splits) < 2:
            return None
        return (
            "What train shares with the other splits: a sample seldom holds both copies of a text "
            "or a prompt, so none are taken off or moved."
        )


class DropHeldOutTexts(HeldOutCheck):
    def decide(self, corpus: Corpus) -> Corpus:
        if not corpus.catalog.holds_out:
            return corpus
        corpus = corpus.map(partial(_mark_texts, corpus.catalog.is_train))
        same = (*CONTENT, _IDENTITY)
        drop = partial(_drop, same)
        return map_sorted(corpus, "content", content_key, (*same, _STANDING), drop, HELD_OUT_TEXT)


class DropHeldOutPrompts(HeldOutCheck):
    """Needs the groups of `GroupPrompts`, which has already kept together all that draw their split."""

    def decide(self, corpus: Corpus) -> Corpus:
        catalog = corpus.catalog
        if not (catalog.has_prompts and catalog.holds_out) or catalog.is_drawn.all():
            return corpus
        corpus = corpus.map(partial(_mark_prompts, catalog.is_train))
        key = partial(prompt_key, PROMPT)
        drop = partial(_drop, [_IDENTITY])
        return map_sorted(corpus, "prompt", key, (_IDENTITY, _STANDING), drop, "held_out.prompt")


def _standing(is_train: Array, table: pa.Table, counts: Array) -> Array:
    standing = np.where(is_train[column(table, "stream")], _TRAINED, _HELD_OUT)
    return np.where(counts, standing, _IGNORED).astype(np.uint8)


def _mark_texts(is_train: Array, table: pa.Table) -> pa.Table:
    """A document that a step gave arrays and no text is known by its arrays."""
    has_text = column(table, "bytes") > 1
    identity = np.where(has_text, np.uint64(0), column(table, "arrays_hash"))
    standing = _standing(is_train, table, is_kept(table))
    return with_columns(table, **{_IDENTITY: identity, _STANDING: standing})


def _mark_prompts(is_train: Array, table: pa.Table) -> pa.Table:
    prompts = column(table, PROMPT)
    standing = _standing(is_train, table, is_kept(table) & (prompts != 0))
    return with_columns(table, **{_IDENTITY: prompts, _STANDING: standing})


def _drop(same: Sequence[str], table: pa.Table, reason: int) -> pa.Table:
    """Drops the documents of train that agree with a held-out one in the columns `same`."""
    standing = column(table, _STANDING)
    is_held_out = standing[group_firsts(table, *same)] == _HELD_OUT
    table = dropping(table, is_held_out & (standing == _TRAINED), reason)
    return table.drop_columns([_IDENTITY, _STANDING])


REFERENCE = "reference"


@dataclass(frozen=True)
class DropReferences(CorpusOperator):
    references: Sequence[bool]
    """For each source, whether it is one."""
    reasons = (REFERENCE,)
    drops_on_request = True
    on_a_sample = None

    def decide(self, corpus: Corpus) -> Corpus:
        return corpus.map(self._drop, REFERENCE)

    def _drop(self, table: pa.Table, reason: int) -> pa.Table:
        return dropping(table, np.array(self.references)[column(table, "source")], reason)
