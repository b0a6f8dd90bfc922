"""The base of the filters that judge a text by its words, in the rules of a language.

English is cut at white space. Punctuation and symbols at either end of a piece are words of their
own, except the full stop of an initial or a title. A run of dots or hyphens is one word. Inside a
piece without `@` or `//`, these are words too: an ellipsis, `--`, a dash or one of `~:/<>=` before
a letter, a hyphen between digits, a comma between letters, and a full stop between a small letter
and a capital. An apostrophe between letters starts a word. Words and n-grams are compared by 64-bit
hashes.

A document is dropped for the first rule that it breaks, and a value equal to its limit passes.
"""

from typing import Any

import pyarrow as pa

from tokenloom.kernels.counting import first_broken
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import language_of


class WordFilter(Filter):
    language: str
    batch = True

    def __post_init__(self) -> None:
        self._language = language_of(self.language)
        self.libraries = self._language.libraries

    def __call__(self, text: pa.LargeStringArray) -> list[str | None]:
        return first_broken(len(text), self.rules(text, self._language.words(text)))

    def rules(self, text: pa.LargeStringArray, words: Any) -> dict[str, Any]:
        """For each reason in turn, a mask of the texts that it applies to. `words` are the texts'."""
        raise NotImplementedError
