"""All that defines a tokenizer, in a form that travels to workers and into the output."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tokenloom.hashing import fingerprint

# The names of a spec's files.
MODEL = "tokenizer.json"
TIKTOKEN_RANKS = "ranks.tiktoken"
TIKTOKEN_RULES = "encoding.json"


@dataclass(frozen=True)
class TokenizerSpec:
    kind: Literal["huggingface", "tiktoken", "bytes"]
    name: str
    files: dict[str, bytes] = field(repr=False)
    special: Literal["text", "parse"] = "text"
    revision: str | None = None
    vocab_size: int = 0
    bos: int | None = None
    eos: int | None = None
    pad: int | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.vocab_size - 1)

    @property
    def fingerprint(self) -> str:
        """Covers what decides a document's tokens, and so neither the name nor `pad`."""
        sums = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        return fingerprint(self.kind, sums, self.special, self.bos, self.eos)

    def describe(self) -> dict[str, Any]:
        """The manifest's entry, which with the files makes the spec again."""
        return {**vars(self), "files": sorted(self.files)}
