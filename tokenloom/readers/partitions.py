"""Turns folders named `key=value`, as Hive, Spark and Arrow write them, into columns."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Partitions:
    """The columns of a source that its folders give."""

    is_integer: dict[str, bool] = field(default_factory=dict)
    """For each such column that the job uses, whether it holds integers rather than strings."""
    root: str = ""
    """The start of a URL whose folders do not count. The rest is in the key of the file's spans."""

    @classmethod
    def find(
        cls, urls: list[str], root: str, columns: tuple[str, ...], texts: tuple[str, ...]
    ) -> "Partitions":
        """The partitions of `urls` that are among `columns`. Those in `texts` stay strings."""
        is_integer = dict[str, bool]()
        for url in urls if columns else ():
            for name, value in _pairs(url.removeprefix(root)).items():
                if name in columns:
                    fits = name not in texts and bool(value is None or _INTEGER.fullmatch(value))
                    is_integer[name] = is_integer.get(name, True) and fits
        return cls(is_integer, root)

    def of(self, url: str) -> dict[str, str | int | None]:
        """The values that a file's folders give to its records."""
        return {
            name: int(value) if self.is_integer[name] else value
            for name, value in _pairs(url.removeprefix(self.root)).items()
            if name in self.is_integer and value is not None
        }


def _pairs(url: str) -> dict[str, str | None]:
    folders = (folder.partition("=") for folder in url.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL else unquote(value) for key, _, value in folders}
