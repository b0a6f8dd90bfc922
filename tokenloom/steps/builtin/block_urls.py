"""Drops documents by their URL, with lists such as those of RefinedWeb (Penedo et al. 2023).
The reason names the list: `domain`, `url`, `word`, `soft_words` or `subword`.
"""

import difflib
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from tokenloom.config import values
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, Text, strings_of
from tokenloom.steps.urls import Blocklist, Unusable, lines_of, without_comment

_ADDRESSES = {"domains": "domain", "urls": "url"}
"""The lists of addresses, each with the reason that it gives."""
_WORDS = ("banned_words", "soft_banned_words", "banned_subwords")
_NOT_ASCII_ALNUM = re.compile(r"[^a-z0-9]+")
_NOT_ALNUM = re.compile(r"[\W_]+")


@dataclass(config=STRICT)
class BlockUrls(Filter):
    lists: values.Path
    """A folder with any of the files `domains`, `urls`, `banned_words`, `soft_banned_words` and
    `banned_subwords`, each with an entry on each line."""
    soft_words: PositiveInt = 2
    """How many different soft words drop a URL."""
    column: Text = "url"
    """The column of URLs."""
    unusable: Unusable = "fail"
    """`skip` leaves out the lines of a list that cannot be applied."""

    batch = True

    def __post_init__(self) -> None:
        self.columns = (self.column,)
        self.url_columns = self.columns
        names = [*_ADDRESSES, *_WORDS]
        paths = (Path(self.lists, name + suffix) for name in names for suffix in ("", ".txt"))
        files = [path for path in paths if path.is_file()]
        if not files:
            raise ValueError(f"lists: {self.lists} is no folder with any of {', '.join(names)}")
        _check_names(Path(self.lists), unread=[n for n in names if all(f.stem != n for f in files)])
        self.files = files
        self._addresses: list[tuple[str, Blocklist]] = []
        words: dict[str, set[str]] = {name: set() for name in _WORDS}
        for file in files:
            if reason := _ADDRESSES.get(file.stem):
                listed = Blocklist(lines_of(file), str(file), self.unusable, reason == "url")
                self._addresses.append((reason, listed))
            else:
                words[file.stem] |= self._words_in(file)
        self._words, self._soft, subwords = words.values()
        self._subwords = re.compile("|".join(sorted(subwords)) or "(?!)")
        self._is_ascii = all(word.isascii() for each in words.values() for word in each)

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> list[str | None]:
        urls = strings_of(self.column, columns[self.column]).fill_null("")
        reasons = list(map(self._reason_in_words, urls.to_pylist()))
        for reason, listed in reversed(self._addresses):
            for row in listed.has(urls).nonzero()[0].tolist():
                reasons[row] = reason
        return reasons

    def _reason_in_words(self, url: str) -> str | None:
        spellings = [_NOT_ASCII_ALNUM.split(url.lower())]
        if not self._is_ascii:
            spellings.append(_NOT_ALNUM.split(unquote(url).lower()))
        words = set().union(*spellings)
        if not self._words.isdisjoint(words):
            return "word"
        if len(self._soft & words) >= self.soft_words:
            return "soft_words"
        has_subword = any(self._subwords.search("".join(each)) for each in spellings)
        return "subword" if has_subword else None

    def _words_in(self, file: Path) -> set[str]:
        words = set()
        for number, line in enumerate(map(without_comment, lines_of(file)), 1):
            if word := _NOT_ALNUM.sub("", line.lower()):
                words.add(word)
            elif line and self.unusable == "fail":
                raise ValueError(
                    f"{file}, line {number}: {line!r:.80} has no letter or digit. Delete it, or give "
                    "the step unusable: skip to apply the rest of the list"
                )
        if not words:
            raise ValueError(f"{file} has no entry, so it would block nothing")
        return words


def _check_names(folder: Path, unread: list[str]) -> None:
    """Refuse a file that seems meant as one of the lists that were not found. Others are notes."""
    for file in sorted(filter(Path.is_file, folder.iterdir())):
        stem = file.name.lower().partition(".")[0]
        meant = difflib.get_close_matches(stem, [*_ADDRESSES, *_WORDS], 1, 0.75)
        meant += [name for name in _ADDRESSES if name.removesuffix("s") in stem]
        if meant and meant[0] in unread:
            raise ValueError(
                f"{file} would not be read. Make it a text file named {meant[0]}, or move it away"
            )
