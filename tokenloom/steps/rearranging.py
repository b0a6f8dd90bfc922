"""Runs `fim`. It changes only what the output gets, so every later step sees the text in order."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.errors import JobError
from tokenloom.hashing import fractions, mix
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import DirectStep
from tokenloom.steps.step import Context, Recipe, Transform
from tokenloom.tokenizers.marked import FIM_TOKENS
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import reference_for

_BYTES_PER_SECOND = 500e6
_TOKENS = "the tokens of fim"


def tokens_in(recipe: Recipe) -> list[list[str]]:
    """The three tokens of each `fim` that a part went through, for reading it without its job."""
    return [json.loads(value) for what, value in recipe.items() if what.startswith(_TOKENS)]


@dataclass(frozen=True)
class RearrangingStep(DirectStep):
    """Chats, completions, pairs and documents with arrays pass through unchanged."""

    @property
    def tokens(self) -> list[str]:
        return list(self.definition.parameters.get("tokens", FIM_TOKENS))

    @property
    def recipe(self) -> Recipe:
        return {**super().recipe, _TOKENS: json.dumps(self.tokens)}

    def check_tokens(self, spec: TokenizerSpec) -> None:
        """Raises unless the step's tokens are special tokens of this tokenizer."""
        special = reference_for(spec).special_tokens()
        if lacking := [token for token in self.tokens if token not in special]:
            listed = ", ".join(f'"{token}"' for token in lacking)
            raise JobError(
                f"tokenizer: {self.name} places {listed}, which {spec.name} lacks. Write "
                f"add: [{listed}] beside the tokenizer's name, or give {self.name} the tokenizer's "
                "own as tokens: [PREFIX, MIDDLE, SUFFIX]."
            )

    def seconds_per_byte(self, context: Context) -> float:
        return 1 / _BYTES_PER_SECOND

    def start(self, context: Context) -> Transform:
        if self.kind.is_declared:
            return _unchanged
        salt = f"{self.name}/{context.seed}/{self.occurrence}"
        return partial(self._rearrange, self.function(), salt)

    def _rearrange(self, instance: Any, salt: str, documents: Documents) -> Documents:
        draws = [fractions(mix(f"{salt}/{number}", *documents.content.T)) for number in range(4)]
        rows = np.flatnonzero((draws[0] < instance.rate) & self.kind.are_plain(documents))
        if not len(rows):
            return documents
        texts = documents.text.view(pa.large_binary()).take(rows).to_pylist()
        old = documents.placed
        placed = [None] * len(documents) if old is None else old.to_pylist()
        drawn = np.column_stack(draws[1:])[rows].tolist()
        for row, text, draw in zip(rows.tolist(), texts, drawn, strict=True):
            placed[row] = instance(placed[row] or text, draw)
        return replace(documents, placed=pa.array(placed, pa.large_binary()))


def _unchanged(documents: Documents) -> Documents:
    return documents
