"""A prompt and its completion, which is trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.steps.masks.base import Masker, Rendered
from tokenloom.tokenizers.spec import TokenizerSpec
from tokenloom.tokenizers.tokenizer import DocumentTokenizer


@dataclass(frozen=True)
class Completions:
    completion: str

    def masker(self, spec: TokenizerSpec, own: DocumentTokenizer, fast: bool) -> Masker:
        return Masker(own, self._render, spec.bos, spec.eos)

    def _render(self, text: str, columns: Mapping[str, Any]) -> Rendered:
        answer = columns[self.completion]
        answer = answer.decode() if isinstance(answer, bytes) else answer
        if not isinstance(answer, str) or not text.endswith(answer):
            raise TokenloomError(
                f'a step changed the text, so that it no longer ends with "{self.completion}". '
                "Have the step set that column too."
            )
        return Rendered(text, [(len(text) - len(answer), len(text))] if answer else [])
