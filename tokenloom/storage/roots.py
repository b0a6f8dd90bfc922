"""Names files without the roots of absolute paths and URLs, which say too much about their owner."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from tokenloom.storage.location import Location

_HUB = "hf://"
_WILDCARD = re.compile(r"[*?\[]")
_INNER_PATH = re.compile(r'(?<=")(?:/|\w+://)[^"]*|(?<=[\s=])(?:/[^\s"/]+/|\w+://)[^\s"]*')
"""A path or a URL within the name of a custom source's unit, which may be JSON."""
_BEFORE_INNER_PATH = re.compile(r'["\s=]')
"""Most names have none of these, and this finds that out ten times as fast."""


def is_rooted(name: str) -> bool:
    """Whether a name is an absolute path, or a URL other than the Hub's."""
    return name.startswith("/") or bool(re.match(r"[\w+:]+://", name) and not name.startswith(_HUB))


def split_root(path: str) -> tuple[str, str]:
    """The folder that a path or a glob starts from, and the rest of it, which may be empty."""
    place = Location.of(path)
    parts = str(place).split("/")
    is_folder = os.path.isdir(place.url) if place.is_local else "." not in parts[-1]
    end = len(parts) if is_folder else len(parts) - 1
    if not (place.is_local and os.path.exists(place.url)):
        end = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), end)
    if not place.is_local:
        end = max(end, 3)  # The host is always in the root.
    return "/".join(parts[:end]), "/".join(parts[end:])


@dataclass(frozen=True)
class Roots:
    """The folders that are left out of files' names."""

    prefixes: Mapping[str, str]
    """Maps each root to its replacement: nothing if it is the only root, or else `root-1/` etc."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Maps other private values in the names to their replacements."""

    @classmethod
    def of(cls, folders: Iterable[str], names: list[str]) -> Self:
        """The roots that hide `folders` in `names`, and whatever else is absolute in them."""
        known = cls(dict.fromkeys(folders, ""))
        used = set()
        others = []
        for path in (path for name in names for path in _paths_in(name)):
            root = known._root_of(path)
            if root is not None:
                used.add(root)
            elif is_rooted(path):
                others.append(posixpath.dirname(path).rstrip("/"))
        roots = [*(root for root in known.prefixes if root in used), *dict.fromkeys(others)]

        alone = cls(dict.fromkeys(roots, ""))
        if len(roots) == 1 and len(set(map(alone.hide, names))) == len(set(names)):
            return alone
        return cls({root: f"root-{number}/" for number, root in enumerate(roots, 1)})

    def hide(self, name: str) -> str:
        """A file's name, or a custom unit's, as it may be published."""
        if self.prefixes:
            name = self._below_root(name)
            if _BEFORE_INNER_PATH.search(name):
                name = _INNER_PATH.sub(lambda path: self._below_root(path[0]), name)
        for value, replacement in self.withheld.items():
            name = name.replace(value, replacement)
        return name

    def _below_root(self, path: str) -> str:
        root = self._root_of(path)
        if root is None:
            return path
        return self.prefixes[root] + path[len(root) + 1 :] or "."

    def _root_of(self, path: str) -> str | None:
        """The deepest root that `path` is, or lies in."""
        while path not in self.prefixes:
            path, slash, _ = path.rpartition("/")
            if not slash:
                return None
        return path


def _paths_in(name: str) -> list[str]:
    if is_rooted(name) or not _BEFORE_INNER_PATH.search(name):
        return [name]
    return [name, *_INNER_PATH.findall(name)]
