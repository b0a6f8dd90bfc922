"""The quality rules of MassiveWeb (Rae et al. 2021, Gopher)."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from pydantic import NonNegativeFloat, NonNegativeInt
from pydantic.dataclasses import dataclass

from tokenloom.kernels import counting as c
from tokenloom.steps.builtin.parameters import (
    STRICT,
    LanguageName,
    OneOrMany,
    Share,
    Text,
    bounds_of,
)
from tokenloom.steps.builtin.word_filter import WordFilter

if TYPE_CHECKING:
    from tokenloom.kernels.words import Words

_STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]
_WORD = regex.compile(r"[\pL\pM\pN]+")


@dataclass(config=STRICT)
class GopherQuality(WordFilter):
    min_words: NonNegativeInt | None = 50
    """The number of words. Drops as `too_short` and `too_long`."""
    max_words: NonNegativeInt | None = 100_000
    """The number of words. Drops as `too_short` and `too_long`."""
    min_word_length: NonNegativeFloat | None = 3
    """The mean length of a word. Drops as `short_words` and `long_words`."""
    max_word_length: NonNegativeFloat | None = 10
    """The mean length of a word. Drops as `short_words` and `long_words`."""
    max_hashes: NonNegativeFloat | None = 0.1
    """`#` per word."""
    max_ellipses: NonNegativeFloat | None = 0.1
    """Ellipses per word."""
    max_bullet_lines: Share | None = 0.9
    """The share of lines that start with `•` or `-`."""
    max_ellipsis_lines: Share | None = 0.3
    """The share of lines that end in an ellipsis."""
    min_alphabetic_words: Share | None = 0.8
    """The share of words with a letter. Drops as `few_alphabetic_words`."""
    min_stop_words: NonNegativeInt | None = 2
    """How many of `stop_words` occur. Drops as `few_stop_words`."""
    stop_words: OneOrMany[Text] | None = None
    """By default eight common words for English, and none for other languages."""
    language: LanguageName = "en"
    """Chooses the rules for words and sentences."""

    def __post_init__(self) -> None:
        super().__post_init__()
        bounds_of(self, "words")
        bounds_of(self, "word_length")
        if self.stop_words is None:
            self.stop_words = _STOP_WORDS if self._language.is_english else []
            self.min_stop_words = self.min_stop_words if self.stop_words else None
        for word in self.stop_words if self._language.is_english else ():
            if not _WORD.fullmatch(word):
                raise ValueError(f"stop_words: {word!r} is not one word of letters and digits")
        if (self.min_stop_words or 0) > len(set(self.stop_words)):
            raise ValueError("min_stop_words is more than stop_words has, so nothing would be kept")

    def rules(self, text: pa.LargeStringArray, words: "Words") -> dict[str, Any]:
        from tokenloom.kernels.characters import ALNUM, ALPHA
        from tokenloom.kernels.words import hashes_of

        offsets, lengths, kinds, hashes = words
        is_alnum = kinds & ALNUM > 0
        all_words = np.diff(offsets)
        count = c.totals(is_alnum, offsets)
        mean = c.ratio(c.totals(lengths * is_alnum, offsets), count)
        alphabetic = c.ratio(c.totals(kinds & ALPHA, offsets), all_words)
        stop_words = np.zeros(len(text), np.int64)
        for word in np.unique(hashes_of(self.stop_words or ())):
            stop_words += np.diff(np.searchsorted(np.flatnonzero(hashes == word), offsets)) > 0
        ellipses = c.ratio(c.occurrences(text, "...") + c.occurrences(text, "…"), all_words)
        lines = c.trimmed_lines(text)
        bullets = lines.total(pc.or_(*(pc.starts_with(lines.text, bullet) for bullet in "•-")))
        cut_off = lines.total(c.ends_with(lines.text, ["...", "…"]))
        return {
            "too_short": c.below(count, self.min_words),
            "too_long": c.above(count, self.max_words),
            "short_words": c.below(mean, self.min_word_length),
            "long_words": c.above(mean, self.max_word_length),
            "hashes": c.above(c.ratio(c.occurrences(text, "#"), all_words), self.max_hashes),
            "ellipses": c.above(ellipses, self.max_ellipses),
            "bullet_lines": c.above(c.ratio(bullets, lines.counts), self.max_bullet_lines),
            "ellipsis_lines": c.above(c.ratio(cut_off, lines.counts), self.max_ellipsis_lines),
            "few_alphabetic_words": c.below(alphabetic, self.min_alphabetic_words),
            "few_stop_words": c.below(stop_words, self.min_stop_words),
        }
