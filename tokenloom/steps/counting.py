"""Runs `count_tokens`. A document keeps its tokens, so the last step need not make them again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tokenloom.arrays import Ints, to_arrow
from tokenloom.hashing import fingerprint
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import DirectStep
from tokenloom.steps.step import Chain, Context, Recipe, Step, Transform
from tokenloom.steps.tokenize import counted, lengths_of, reject_untokenizable, tokenizing_seconds
from tokenloom.tokenizers.base import NoTokensError

_ROW = "row before rendering"


@dataclass(frozen=True)
class CountingStep(DirectStep):
    rendering: Sequence[Step] = ()
    """The steps that give a chat, a completion or a pair its tokens."""

    @property
    def recipe(self) -> Recipe:
        templates = [dict(step.recipe) for step in self.rendering]
        return {**super().recipe, f"the template of {self.name}": fingerprint(templates)}

    def seconds_per_byte(self, context: Context) -> float:
        return tokenizing_seconds(context)

    def start(self, context: Context) -> Transform:
        return partial(self._count, context, Chain(self.rendering, context))

    def _count(self, context: Context, render: Chain, documents: Documents) -> Documents:
        is_plain = self.kind.are_plain(documents) & (not self.kind.is_declared)
        try:
            documents = counted(context.tokenizer, documents, is_plain)
        except NoTokensError as error:
            documents = reject_untokenizable(documents, documents.text, error)
            return self._count(context, render, documents) if len(documents) else documents
        assert documents.counted is not None
        lengths = lengths_of(documents.counted.field("tokens"))
        if not is_plain.all():
            lengths[~is_plain] = _rendered_lengths(
                render, documents.take(np.flatnonzero(~is_plain))
            )
        [name] = self.sets
        documents.ledger.filled.add(name)
        columns = documents.columns | {name: to_arrow(lengths)}
        return replace(documents, columns=columns, added=documents.added | {name})


def _rendered_lengths(render: Chain, documents: Documents) -> Ints:
    """Renders a copy, so that nothing is dropped or noted twice. One that would be dropped gets 0."""
    ledger = documents.ledger
    records = replace(ledger.block.records, bad=dict(ledger.block.records.bad))
    block = replace(ledger.block, records=records)
    scratch = replace(ledger, block=block, reasons={}, counters=Counter(), side_rows=[], payload={})
    rendered = render(replace(documents, ledger=scratch, signals={_ROW: np.arange(len(documents))}))
    lengths = np.zeros(len(documents), np.int64)
    lengths[rendered.signals[_ROW]] = rendered.sizes("tokens")
    return lengths
