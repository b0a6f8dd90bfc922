"""The repetition rules of MassiveWeb (Rae et al. 2021, Gopher, table A1)."""

from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field
from pydantic.dataclasses import dataclass

from tokenloom.kernels import counting as c
from tokenloom.steps.builtin.parameters import STRICT, LanguageName, Share
from tokenloom.steps.builtin.word_filter import WordFilter

if TYPE_CHECKING:
    from tokenloom.kernels.words import Words

_BLANK_LINES = r"(?:[\s\pZ]*\n)?"
"""A line of white space is as empty as any other, and so repeats nothing."""
_InTopGram = Annotated[
    Share | None, Field(description="The share of characters in the commonest n-gram of words.")
]
_InRepeatedGrams = Annotated[
    Share | None, Field(description="The share of characters in n-grams that occurred earlier.")
]


@dataclass(config=STRICT)
class GopherRepetition(WordFilter):
    max_repeated_paragraphs: Share | None = 0.3
    """The share of paragraphs that equal an earlier one."""
    max_repeated_paragraph_chars: Share | None = 0.2
    """The share of characters in those paragraphs."""
    max_repeated_lines: Share | None = 0.3
    """The share of lines that equal an earlier one."""
    max_repeated_line_chars: Share | None = 0.2
    """The share of characters in those lines."""
    max_top_2_gram: _InTopGram = 0.2
    max_top_3_gram: _InTopGram = 0.18
    max_top_4_gram: _InTopGram = 0.16
    max_repeated_5_grams: _InRepeatedGrams = 0.15
    max_repeated_6_grams: _InRepeatedGrams = 0.14
    max_repeated_7_grams: _InRepeatedGrams = 0.13
    max_repeated_8_grams: _InRepeatedGrams = 0.12
    max_repeated_9_grams: _InRepeatedGrams = 0.11
    max_repeated_10_grams: _InRepeatedGrams = 0.1
    language: LanguageName = "en"
    """Chooses the rules for words and sentences."""

    def rules(self, text: pa.LargeStringArray, words: "Words") -> dict[str, Any]:
        from tokenloom.kernels.ngrams import NGrams

        size = c.length(text)
        paragraphs = c.cut(pc.utf8_trim(text, c.SPACES), rf"\n\n{_BLANK_LINES}")
        lines = c.cut(text, rf"\n{_BLANK_LINES}")
        shares = {}
        for name, pieces in (("paragraph", paragraphs), ("line", lines)):
            count, characters = pieces.repeats()
            shares[f"repeated_{name}s"] = c.ratio(count, pieces.counts)
            shares[f"repeated_{name}_chars"] = c.ratio(characters, size)
        grams = NGrams(words)
        shares |= {f"top_{n}_gram": c.ratio(grams.top(n), size) for n in range(2, 5)}
        shares |= {f"repeated_{n}_grams": c.ratio(grams.repeated(n), size) for n in range(5, 11)}
        return {
            name: c.above(share, getattr(self, f"max_{name}")) for name, share in shares.items()
        }
