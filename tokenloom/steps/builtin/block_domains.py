"""Drops documents whose URL is on a listed domain, or below one."""

import os
import re
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path
from typing import Literal

import pyarrow as pa
from pydantic.dataclasses import dataclass

from tokenloom.config import values
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, OneOrMany, Text, strings_of
from tokenloom.steps.hosts import canonical_host, hosts_of, parents_of

_DOMAIN = re.compile(r"(?:\*?\.)?([^\s/\\:*@,.][^\s/\\:*@,]*|\[[\da-fA-F:.]+\])")


@dataclass(config=STRICT)
class BlockDomains(Filter):
    domains: OneOrMany[Text] = field(default_factory=list)
    file: values.Path | None = None
    column: Text = "url"
    missing: Literal["keep", "drop"] = "keep"

    batch = True

    @staticmethod
    def quotes_text(parameter: str, value: object) -> bool:
        return parameter == "domains"

    def __post_init__(self) -> None:
        self.columns = (self.column,)
        self.files = () if self.file is None else (self.file,)
        self._blocked = {_domain(entry, "domains") for entry in self.domains}
        if self.file is not None:
            self._blocked.update(_read(self.file))
        if not self._blocked:
            raise ValueError("no domain is listed. Give domains, or a file with one on each line")

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> pa.Array:
        """Give each document's drop reason, looking up each distinct host only once."""
        hosts = hosts_of(strings_of(self.column, columns[self.column])).dictionary_encode()
        verdicts = pa.array(map(self._verdict, hosts.dictionary.to_pylist()), pa.string())
        return verdicts.take(hosts.indices)

    def _verdict(self, host: str) -> str | None:
        if not (host := canonical_host(host)):
            return "missing" if self.missing == "drop" else None
        return None if self._blocked.isdisjoint(parents_of(host)) else "blocked"


def _read(file: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the domains in a file that has one on each line, and comments after `#`."""
    try:
        lines = Path(file).read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ValueError(f"{file} cannot be read: {cause}") from None
    for number, line in enumerate(lines, 1):
        if entry := line.partition("#")[0].strip():
            yield _domain(entry, f"{file}, line {number}")


def _domain(entry: str, place: str) -> str:
    if not (match := _DOMAIN.fullmatch(entry)):
        raise ValueError(f"{place}: {entry!r:.80} is not a domain. Write it as in example.com")
    return canonical_host(match[1])
