"""What a source of chats and one of completions have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tokenloom.arrays import Array
from tokenloom.tokenizers.base import Located
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer

AS_READ = "text as read"
"""Among a document's columns, the text of its record before any step."""


@dataclass(frozen=True)
class Rendered:
    text: str
    spans: list[tuple[int, int]]
    """The characters that are trained on."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Masker:
    """Made once in each actor."""

    tokenizer: DocumentTokenizer
    render: Callable[[str, Mapping[str, Any]], Rendered]
    """Given a document's text and columns."""
    bos: int | None
    eos: int | None

    def arrays(self, rendered: Rendered, located: Located) -> tuple[Array, Array]:
        """The tokens and their mask. A token with any character that is trained on is trained on."""
        ids, starts, ends = located
        mask = np.zeros(len(ids), np.uint8)
        for start, end in rendered.spans:
            mask[(ends > start) & (starts < end)] = 1
        head = [] if self.bos is None or (len(ids) and ids[0] == self.bos) else [self.bos]
        tail = [] if self.eos is None else [self.eos]
        if not head and not tail:
            return ids, mask
        return (
            np.concatenate([head, ids, tail]).astype(ids.dtype),
            np.concatenate([[0] * len(head), mask, [1] * len(tail)]).astype(np.uint8),
        )


class Masking(Protocol):
    """How a source is masked. It travels to the actors, and its `repr` is its fingerprint."""

    def masker(self, spec: TokenizerSpec, own: DocumentTokenizer, fast: bool) -> Masker: ...
