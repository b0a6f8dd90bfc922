"""Writes files while taking their SHA-256, and lists the sums as `sha256sum -c` reads them."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypedDict

from tokenloom.errors import JobError, TokenloomError
from tokenloom.storage.location import Location
from tokenloom.storage.uncached import releasing

_SLICE = 2**20
"""Bytes that are hashed and then written while they are still in the processor's cache."""


class FileSum(TypedDict):
    size: int
    sha256: str


class _HashingFile(io.RawIOBase):
    """Only goes forward, so that the sum is that of the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.hash = file, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.file.tell()

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return self.file.write(data)

    def write_bulk(self, data: memoryview) -> None:
        """For many bytes that will not be read again soon."""
        with releasing(self.file) as release:
            for start in range(0, len(data), _SLICE):
                self.write(data[start : start + _SLICE])
                release()


class SummedFolder:
    """Creates files below `prefix` in `root`, and keeps their sums by their names from `root`.

    It refuses to write the names in `taken`.
    """

    def __init__(
        self, root: Location, prefix: str = "", taken: frozenset[str] = frozenset()
    ) -> None:
        self._root, self._prefix, self._taken = root, prefix, taken
        self.sums: dict[str, FileSum] = {}

    def fresh(self) -> "SummedFolder":
        """The same folder with no sums yet, for a task."""
        return SummedFolder(self._root, self._prefix, self._taken)

    def adopt(self, written: Iterable[Mapping[str, FileSum]]) -> None:
        """Take over the sums of the files that tasks wrote, perhaps on other machines."""
        below = self._root / self._prefix.rstrip("/") if self._prefix else self._root
        present = below.files()
        for name, total in (item for sums in written for item in sums.items()):
            if name in self.sums:
                raise TokenloomError(
                    f"{self._root / name} was written twice. Rename one of the two."
                )
            if present.get(name.removeprefix(self._prefix)) != total["size"]:
                raise TokenloomError(
                    f"a worker wrote {self._root / name}, but this machine cannot see it. "
                    "Use a URL, or a path that is mounted on every node."
                )
            self.sums[name] = total

    @contextmanager
    def create(self, name: str) -> Iterator[_HashingFile]:
        """A binary file to `write` to, which appears whole when the block ends."""
        if not is_inside(name):
            raise TokenloomError(f"{name!r} is not a file name inside {self._root / self._prefix}.")
        name = self._prefix + name
        if name in self._taken:
            raise JobError(f"{self._root / name} is in the way. Move it, or choose another output.")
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


def sha256sums(files: Mapping[str, FileSum], listing: str, content: bytes) -> bytes:
    """Of `files`, and of the file named `listing`, which has this content and lists them."""
    sums = {name: file["sha256"] for name, file in files.items()}
    sums[listing] = hashlib.sha256(content).hexdigest()
    return "".join(f"{sums[name]}  {name}\n" for name in sorted(sums)).encode()
