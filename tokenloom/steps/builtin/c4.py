"""The cleaning of C4 (Raffel et al. 2020), without its list of bad words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt
from pydantic.dataclasses import dataclass

from tokenloom.arrays import Array
from tokenloom.document import Batch
from tokenloom.kernels import counting as c
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, LanguageName, language_of
from tokenloom.steps.languages import LanguageRules

_CITATION = r"\[(?:\p{Nd}*|edit|citation needed)\]"
_QUOTES = "“”‘’«»」』"
"""The marks that close a quotation in one language or another."""
_POLICY = "(?i)terms of use|(?:privacy|cookie) policy|use(?:s| of)? cookies"


@dataclass(config=STRICT)
class C4(Map):
    max_word_length: NonNegativeInt | None = 1000
    """Removes lines with a longer word."""
    min_line_words: NonNegativeInt | None = 3
    """Removes lines with fewer words."""
    remove_citations: bool = True
    """Deletes `[12]`, `[edit]` and `[citation needed]`."""
    remove_unpunctuated_lines: bool = True
    """Removes lines without final punctuation, or that end in `...`."""
    remove_javascript_lines: bool = True
    """Removes lines that mention JavaScript."""
    remove_policy_lines: bool = True
    """Removes lines about terms of use, privacy and cookies."""
    drop_lorem_ipsum: bool = True
    """Drops documents with filler text."""
    drop_curly_bracket: bool = True
    """Drops documents with `{`."""
    min_sentences: NonNegativeInt | None = 5
    """Drops documents with fewer sentences left, as `few_sentences`."""
    language: LanguageName = "en"
    """Chooses the rules for words and sentences."""

    batch = True

    def __post_init__(self) -> None:
        self._language = language_of(self.language)
        self.libraries = self._language.libraries

    def __call__(self, text: pa.LargeStringArray) -> Batch:
        from tokenloom.kernels.words import runs_between_spaces

        language = self._language
        lines = c.trimmed_lines(text)
        words, longest = runs_between_spaces(language.spaced(lines.text))
        kept = np.ones(len(words), bool)
        kept[c.above(longest, self.max_word_length) | c.below(words, self.min_line_words)] = False
        if self.remove_citations:
            lines = lines._replace(text=pc.replace_substring_regex(lines.text, _CITATION, ""))
        if self.remove_unpunctuated_lines:
            marks = ".?!\"'" + ("" if language.is_english else language.sentence_ends + _QUOTES)
            kept &= c.ends_in_one_of(lines.text, marks) & ~c.ends_with(lines.text, ["..."])
        lines = lines.where(kept)
        rules = {}
        if self.drop_lorem_ipsum:
            rules["lorem_ipsum"] = lines.total(_has(lines, "(?i)lorem ipsum")) > 0
        if self.remove_javascript_lines:
            lines = lines.where(~_has(lines, "(?i)javascript"))
        if self.drop_curly_bracket:
            rules["curly_bracket"] = lines.total(_has(lines, r"\{")) > 0
        if self.remove_policy_lines:
            lines = lines.where(~_has(lines, _POLICY))
        sentences = _sentences(lines, self.min_sentences, language)
        rules["few_sentences"] = c.below(sentences, self.min_sentences)
        lists = pa.LargeListArray.from_arrays(lines.offsets, lines.text)
        joined = pc.utf8_trim(pc.binary_join(lists, pa.scalar("\n", pa.large_string())), c.SPACES)
        reasons = c.first_broken(len(text), rules)
        # A dropped document keeps its original text, so that its saved sample shows the whole page.
        dropped = np.array([reason is not None for reason in reasons], bool)
        return Batch(pc.if_else(dropped, text, joined), drop=reasons)


def _has(lines: c.Pieces, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(lines.text, pattern))


def _sentences(lines: c.Pieces, enough: int | None, language: LanguageRules) -> Array:
    """Count each text's sentences, exactly only if it has fewer than `enough` lines.

    Every line holds at least one sentence, so a longer text need not be read.
    """
    from tokenloom.kernels.characters import ALNUM
    from tokenloom.kernels.words import hashes_of

    unsure = lines.where(np.repeat(lines.counts < (enough or 0), lines.counts))
    offsets, _, kinds, hashes = language.words(unsure.text)
    is_end = np.isin(hashes, hashes_of(list(language.sentence_ends)))
    relevant = np.flatnonzero(is_end | (kinds & ALNUM > 0))
    is_end = is_end[relevant]
    line = np.searchsorted(offsets, relevant, "right") - 1
    starts = is_end[:-1] & ~is_end[1:] & (line[:-1] == line[1:])
    return lines.counts + unsure.total(np.bincount(line[1:][starts], minlength=len(unsure.text)))
