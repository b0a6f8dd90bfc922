"""Drops documents by their URL, with lists such as those of RefinedWeb (Penedo et al. 2023)."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from tokenloom.config import values
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, Text, strings_of
from tokenloom.steps.hosts import canonical_host, hosts_of, parents_of

_LISTS = ("domains", "urls", "banned_words", "soft_banned_words", "banned_subwords")
_NOT_ALNUM = re.compile(r"[^a-z0-9]+")
_BEFORE_HOST = re.compile(r"^(?:[a-z]+://)?(?:www\.)?")


@dataclass(config=STRICT)
class BlockUrls(Filter):
    lists: values.Path
    soft_words: PositiveInt = 2
    column: Text = "url"

    batch = True

    def __post_init__(self) -> None:
        self.columns = self.needs = (self.column,)
        paths = ((n, Path(self.lists, n + suffix)) for n in _LISTS for suffix in ("", ".txt"))
        self._paths = {name: path for name, path in paths if path.is_file()}
        self.files = list(self._paths.values())
        if not self.files:
            raise ValueError(f"lists: {self.lists} is no folder with any of {', '.join(_LISTS)}")

    def setup(self) -> None:
        # As hashes, since the usual list has millions.
        self._domains = np.sort(_hashes(map(canonical_host, self._entries("domains"))))
        self._urls = set(map(_bare, self._entries("urls")))
        self._words, self._soft, subwords = (
            {_NOT_ALNUM.sub("", entry.lower()) for entry in self._entries(name)} - {""}
            for name in _LISTS[2:]
        )
        self._subwords = re.compile("|".join(sorted(subwords)) or "(?!)")

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> list[str | None]:
        urls = strings_of(self.column, columns[self.column]).fill_null("")
        return list(map(self._reason, urls.to_pylist(), hosts_of(urls).to_pylist()))

    def _reason(self, url: str, host: str) -> str | None:
        parents, words = _hashes(parents_of(canonical_host(host))), _NOT_ALNUM.split(url.lower())
        if (
            self._domains.searchsorted(parents) < self._domains.searchsorted(parents, "right")
        ).any():
            return "domain"
        if _bare(url) in self._urls:
            return "url"
        if not self._words.isdisjoint(words):
            return "word"
        if len(self._soft.intersection(words)) >= self.soft_words:
            return "soft_words"
        return "subword" if self._subwords.search("".join(words)) else None

    def _entries(self, name: str) -> Iterable[str]:
        if path := self._paths.get(name):
            try:
                with path.open(encoding="utf-8-sig") as lines:
                    yield from (entry for entry in map(str.strip, lines) if entry[:1] not in "#")
            except UnicodeError:
                raise TokenloomError(f"{path} is not UTF-8 text. Save it again as that") from None


def _hashes(names: Iterable[str]) -> Hashes:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, names)), np.uint64)


def _bare(url: str) -> str:
    """A URL as lists write it."""
    return _BEFORE_HOST.sub("", url.lower()).rstrip("/")
