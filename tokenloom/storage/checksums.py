"""Writes files while taking their SHA-256, and lists the sums as `sha256sum -c` reads them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypedDict

from tokenloom.errors import TokenloomError
from tokenloom.storage.location import Location


class FileSum(TypedDict):
    size: int
    sha256: str


class _HashingFile:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.hash = file, hashlib.sha256()

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return self.file.write(data)


class SummedFolder:
    """Creates files below `prefix` in `root`, and keeps their sums by their names from `root`."""

    def __init__(self, root: Location, prefix: str = "") -> None:
        self._root, self._prefix = root, prefix
        self.sums: dict[str, FileSum] = {}

    @contextmanager
    def create(self, name: str) -> Iterator[_HashingFile]:
        """A binary file to `write` to, which appears whole when the block ends."""
        if not is_inside(name):
            raise TokenloomError(f"{name!r} is not a file name inside {self._root / self._prefix}.")
        name = self._prefix + name
        with (self._root / name).create() as file:
            hashing = _HashingFile(file)
            yield hashing
            self.sums[name] = {"size": file.tell(), "sha256": hashing.hash.hexdigest()}

    def write(self, name: str, data: Any) -> None:
        with self.create(name) as file:
            file.write(data)


def is_inside(name: str) -> bool:
    """Whether a relative name stays in its folder, and fits on a line of SHA256SUMS."""
    plain = name.isprintable() and "\\" not in name
    return plain and not {"", ".", ".."} & set(name.split("/"))


def sha256sums(sums: Mapping[str, FileSum]) -> bytes:
    return "".join(f"{sums[name]['sha256']}  {name}\n" for name in sorted(sums)).encode()
