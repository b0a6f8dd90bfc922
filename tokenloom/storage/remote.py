"""A location's operations in the terms of an fsspec file system, with the stores' quirks."""

import glob
import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def sizes(filesystem: Any, folder: str) -> dict[str, int]:
    below = folder.rstrip("/") + "/"
    return {
        name.removeprefix(below): info["size"]
        for name, info in filesystem.find(folder, detail=True).items()
        if name.startswith(below) and not name.endswith("/")
    }


def delete(filesystem: Any, folder: str, names: list[str]) -> None:
    paths = [f"{folder}/{name}" for name in names]
    # `rm` would take a name with a bracket in it for a glob, and some stores' stop at a missing file.
    together = [path for path in paths if filesystem.async_impl and not glob.has_magic(path)]
    if together:
        filesystem.rm(together)
    for path in set(paths) - set(together):
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)


def upload(filesystem: Any, local: str, path: str) -> None:
    # Object stores have no folders, and asking them for one would create a misspelt bucket.
    if not filesystem.async_impl:
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    try:
        filesystem.put_file(local, path)
    except FileNotFoundError:
        raise OSError("cannot write here: check that the bucket or folder exists") from None


class RangedFile(io.RawIOBase):
    """A remote file in which each read is one request, so that a dropped one can be repeated."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._position, min(self._position + len(buffer), self._size))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
