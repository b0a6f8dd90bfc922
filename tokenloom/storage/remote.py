"""`Location`'s remote operations on an fsspec file system, allowing for the stores' quirks."""

import glob
import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def sizes(filesystem: Any, folder: str) -> dict[str, int]:
    """The size of every file below `folder`, by its relative name."""
    below = folder.rstrip("/") + "/"
    return {
        name.removeprefix(below): info["size"]
        for name, info in filesystem.find(folder, detail=True).items()
        if name.startswith(below) and not name.endswith("/")
    }


def delete(filesystem: Any, folder: str, names: list[str]) -> None:
    paths = [f"{folder}/{name}" for name in names]
    # Bulk `rm` treats a bracket in a name as a glob, and on some stores stops at a missing file.
    bulk = [path for path in paths if filesystem.async_impl and not glob.has_magic(path)]
    if bulk:
        filesystem.rm(bulk)
    for path in set(paths) - set(bulk):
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
    """A remote file in which each read is one ranged request, so a failed read can be retried."""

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
