"""The rules that FineWeb adds to Gopher's and C4's (Penedo et al. 2024). A text of only white space
is dropped as `blank`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeFloat, NonNegativeInt
from pydantic.dataclasses import dataclass

from tokenloom.arrays import Array, to_numpy
from tokenloom.kernels import counting as c
from tokenloom.steps.builtin.parameters import STRICT, LanguageName, Share
from tokenloom.steps.builtin.word_filter import WordFilter

if TYPE_CHECKING:
    from tokenloom.kernels.words import Words

_CLAUSE_ENDS = ",;،؛，；、፣፤"
_LONG_LINE_BYTES = 150


@dataclass(config=STRICT)
class FineWeb(WordFilter):
    min_punctuated_lines: Share | None = 0.12
    """The share of lines that end a sentence, or a long clause. Drops as `few_punctuated_lines`."""
    max_short_lines: Share | None = 0.67
    """The share of short lines."""
    short_line_length: NonNegativeInt = 30
    """The most characters in a short line."""
    max_repeated_line_chars: Share | None = 0.01
    """The share of characters in repeated lines."""
    max_newlines_per_word: NonNegativeFloat | None = 0.3
    """Line breaks per word, which mark a list. Drops as `list`."""
    language: LanguageName = "en"
    """Chooses the rules for words and sentences."""

    def rules(self, text: pa.LargeStringArray, words: "Words") -> dict[str, Any]:
        lines = c.cut(text, r"\n")
        newlines = lines.counts - 1
        lines = lines.where(c.length(pc.utf8_ltrim(lines.text, c.SPACES)))
        is_punctuated = c.ends_in_one_of(lines.text, self._language.sentence_ends)
        is_punctuated |= _end_a_long_clause(lines.text)
        punctuated = c.ratio(lines.total(is_punctuated), lines.counts)
        short = c.ratio(lines.total(c.length(lines.text) <= self.short_line_length), lines.counts)
        repeated = c.ratio(lines.repeats()[1], c.length(text) - newlines)
        per_word = c.ratio(newlines, np.diff(words.offsets))
        return {
            "blank": lines.counts == 0,
            "few_punctuated_lines": c.below(punctuated, self.min_punctuated_lines),
            "short_lines": c.above(short, self.max_short_lines),
            "repeated_line_chars": c.above(repeated, self.max_repeated_line_chars),
            "list": c.above(per_word, self.max_newlines_per_word),
        }


def _end_a_long_clause(lines: pa.LargeStringArray) -> Array:
    """Whether each line is a paragraph that ends in a comma or semicolon, as those of laws do."""
    is_long = to_numpy(pc.binary_length(lines)) >= _LONG_LINE_BYTES
    return is_long & c.ends_in_one_of(lines, _CLAUSE_ENDS)
