"""The rules of FineWeb-2 (Penedo et al. 2025), with the thresholds and stop words of each language.
Drops as `no_language`, as `no_config` if the language has no thresholds, or with a reason of
`fineweb` or the `gopher` steps.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from pydantic.dataclasses import dataclass

from tokenloom.arrays import Array, groups_of, to_arrow
from tokenloom.config import values
from tokenloom.errors import TokenloomError
from tokenloom.kernels import counting as c
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.fineweb import FineWeb
from tokenloom.steps.builtin.gopher_quality import GopherQuality
from tokenloom.steps.builtin.gopher_repetition import GopherRepetition
from tokenloom.steps.builtin.language_configs import CHANCE_COVERAGE, Config, Configs
from tokenloom.steps.builtin.parameters import STRICT, LanguageName, language_of, strings_of
from tokenloom.steps.builtin.word_filter import WordFilter
from tokenloom.steps.languages import LanguageRules
from tokenloom.steps.scores import as_floats

if TYPE_CHECKING:
    from tokenloom.kernels.words import Words

_LANGUAGE, _SCORE = "language", "language_score"
_SCRIPTS = {"Jpan": ["Hani", "Hira", "Kana"], "Hans": ["Hani"], "Hant": ["Hani"], "Kore": ["Hang"]}
_SCRIPT_SAMPLE = 1000
"""How many characters of a text tell which script it is in."""


@dataclass(config=STRICT)
class FineWeb2(Filter):
    configs: values.Path
    """A copy of the folder `configs` of huggingface/fineweb-2."""
    language: LanguageName | None = None
    """One language for all documents, in place of the column `language`."""
    check_score: bool = True
    """Drops documents whose `language_score` is too low for their language, as `low_language_score`."""
    adjust: bool = True
    """Corrects the thresholds and stop words that drop ordinary text."""

    batch = True

    def __post_init__(self) -> None:
        self._configs = Configs(Path(self.configs), "configs")
        self._rules: dict[LanguageRules, _Rules] = {}
        files = self._configs.files
        self.files = list(files.values())
        if self.language is None:
            self.columns = (_LANGUAGE,)
            self.optional_columns = (_SCORE,) if self.check_score else ()
            self.libraries = ("regex", "icu4py")
        elif candidates := self._configs.scripts_of(language_of(self.language)):
            self.files = [files[each] for each in candidates if each in files]
            self.libraries = sorted({name for each in candidates for name in each.libraries})
        else:
            wanted = language_of(self.language)
            name = f"{wanted.code}_{wanted.script or '*'}.yml"
            raise ValueError(f"language: {self.configs} has no file {name}")

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> list[str | None]:
        given = [self.language] * len(text) if self.language else columns[_LANGUAGE]
        names = strings_of(_LANGUAGE, given).fill_null("").dictionary_encode()
        scores = as_floats(columns.get(_SCORE, [None] * len(text)))
        reasons = np.full(len(text), "no_config", object)
        for number, rows in groups_of(np.asarray(names.indices)):
            name = names.dictionary[number].as_py()
            if not name:
                reasons[rows] = "no_language"
            elif candidates := self._configs.scripts_of(LanguageRules.named(name)):
                for choice, own in groups_of(_by_script(text.take(to_arrow(rows)), candidates)):
                    rules = self._rules_of(candidates[choice])
                    reasons[rows[own]] = rules(
                        text.take(to_arrow(rows[own])), scores[rows[own]], "_" in name
                    )
        return reasons.tolist()

    def _rules_of(self, language: LanguageRules) -> "_Rules":
        if language not in self._rules:
            config = self._configs.read(language)
            try:
                rules = _Rules(config.adjusted(language) if self.adjust else config, language)
            except ValueError as error:
                file = self._configs.files[language]
                raise TokenloomError(f"{file} is not a config of FineWeb-2 ({error})") from None
            self._rules[language] = rules
        return self._rules[language]


class _Rules:
    """One language's rules, in the order of FineWeb-2's pipeline."""

    def __init__(self, config: Config, language: LanguageRules) -> None:
        self._language = language
        self._min_score = config.language_score
        self._telling_words = language.plain_words(config.telling_words(language))
        stop_words = [*filter(None, language.plain_words(config.stopwords) + self._telling_words)]
        self._filters = _filters(config, language.name, stop_words)

    def __call__(
        self, text: pa.LargeStringArray, scores: Array, are_glotlids: bool
    ) -> list[str | None]:
        text = self._language.plain(text)
        words = self._language.words(text)
        is_doubtful = scores < self._min_score
        if not are_glotlids and is_doubtful.any():
            is_doubtful &= ~self._read_as_the_language(words)
        rules = {"low_language_score": is_doubtful}
        for each in self._filters:
            masks = each.rules(text, words)
            rules |= {reason: mask for reason, mask in masks.items() if mask is not False}
        return c.first_broken(len(text), rules)

    def _read_as_the_language(self, words: "Words") -> Array:
        """Whether each text has more of the language's stop words than chance would give it."""
        from tokenloom.kernels.words import hashes_of

        is_stop_word = np.isin(words.hashes, hashes_of(self._telling_words))
        covered = c.totals(words.lengths * is_stop_word, words.offsets)
        return covered > CHANCE_COVERAGE * c.totals(words.lengths, words.offsets)


def _filters(config: Config, language: str, stop_words: list[str]) -> list[WordFilter]:
    def limit(value: float) -> float | None:
        return value if value > 0 else None

    repetition = GopherRepetition(language=language)
    # Set afterwards, since FineWeb-2 has shares above 1: overlapping n-grams count more than once.
    limits: dict[str, Any] = {name: None for name in vars(repetition) if name.startswith("max_")}
    limits["max_repeated_lines"] = limit(config.dup_line_frac)
    limits |= {f"max_top_{n}_gram": limit(share) for n, share in config.top_n_grams}
    limits |= {f"max_repeated_{n}_grams": limit(share) for n, share in config.dup_n_grams}
    if unknown := limits.keys() - vars(repetition).keys():
        raise ValueError(f"there is no rule {min(unknown).removeprefix('max_')}")
    vars(repetition).update(limits)
    lines = FineWeb(
        min_punctuated_lines=limit(config.line_punct_thr),
        max_short_lines=None,
        max_repeated_line_chars=0.1,
        max_newlines_per_word=limit(config.new_line_ratio),
        language=language,
    )
    quality = GopherQuality(
        min_word_length=limit(config.min_avg_word_length),
        max_word_length=limit(config.max_avg_word_length),
        min_alphabetic_words=limit(config.max_non_alpha_words_ratio),
        min_stop_words=min(len(set(stop_words)), 2),
        stop_words=stop_words,
        language=language,
    )
    return [repetition, lines, quality]


def _by_script(text: pa.LargeStringArray, candidates: list[LanguageRules]) -> Array:
    """For each text, the index of the candidate in whose script it has the most characters."""
    if len(candidates) == 1:
        return np.zeros(len(text), np.int64)
    starts = pc.utf8_slice_codeunits(text, 0, _SCRIPT_SAMPLE).to_pylist()
    counts = []
    for script in (str(each.script) for each in candidates):
        letters = "".join(rf"\p{{Script={name}}}" for name in _SCRIPTS.get(script, [script]))
        others = regex.compile(f"[^{letters}]+")
        counts.append([len(others.sub("", start)) for start in starts])
    return np.argmax(counts, axis=0)
