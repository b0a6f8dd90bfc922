"""`Location`: a local path or an fsspec URL, with the operations that every store supports.

Nothing here renames or appends to a remote file, because object stores cannot.
"""

import errno
import io
import os
import re
import shutil
import sys
import tempfile
import uuid
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from tokenloom.errors import JobError, TokenloomError
from tokenloom.storage import remote
from tokenloom.storage.secrets import redact
from tokenloom.terminal import one_line

T = TypeVar("T")

TEMPORARY = re.compile(r"(^|/)\.[^/]*\.[0-9a-f]{32}\.tmp$")
"""Matches the temporary file that a local write leaves behind if it is killed."""
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


def working_directory() -> str:
    """The current directory. In a Ray job it is a temporary copy, which Ray may have recreated."""
    try:
        return sys.intern(os.getcwd())
    except FileNotFoundError:
        # Where nodes share a temporary folder, Ray deletes a job's copy and unpacks it again for
        # each node that gets work, leaving this process in the deleted one.
        path = os.readlink("/proc/self/cwd").removesuffix(" (deleted)")
        with suppress(FileNotFoundError):
            os.chdir(path)
        return path


def is_upload(folder: str) -> bool:
    """Whether `folder` is a node's copy of a Ray job's working directory, named by its hash."""
    return os.path.basename(os.path.dirname(folder)) == "working_dir_files"


class MissingFileError(TokenloomError):
    """There is no such file."""


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder, local or remote, with the fsspec `options` needed to reach it.

    Storage errors are raised as `TokenloomError`s that name the location and hide credentials.
    """

    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)
    here: str = field(default_factory=working_directory, repr=False, compare=False)
    """The user's working directory, so that a worker names a path as the user would."""

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Self:
        """The location of a user's path or URL, in a form that means the same in every process.

        A local path is made absolute, unless it is inside a Ray job's uploaded working directory.
        """
        url = os.fspath(path).removeprefix("file://")
        if "://" in url:
            return cls(url.rstrip("/"), options or {})
        here = working_directory()
        url = os.path.normpath(os.path.join(here, os.path.expanduser(url)))
        if is_upload(here) and Path(url).is_relative_to(here):
            return cls(os.path.relpath(url, here))
        return cls(url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.url, self.options, self.here)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}", self.options, self.here)

    def __str__(self) -> str:
        """The name to store: without credentials, and relative if below the working directory."""
        return self.url.removeprefix(self.here + "/") if self.is_local else redact(self.url)

    def __format__(self, spec: str) -> str:
        """The name for a message: like `str`, but with control characters escaped."""
        return format(one_line(str(self)), spec)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def is_uploaded(self) -> bool:
        """Whether this is in a submitted job's working directory, of which each node has a copy."""
        return self.is_local and not os.path.isabs(self.url)

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, and this location's path in it."""
        import fsspec

        try:
            if self.is_http:
                from tokenloom.storage.http import CheckedHTTPFileSystem

                return CheckedHTTPFileSystem(**self.options), self.url
            # Other processes write what this one lists, so listings must not be cached.
            return fsspec.core.url_to_fs(self.url, **{"use_listings_cache": False, **self.options})
        except ImportError as error:
            extra = _EXTRAS.get(self.url.partition("://")[0])
            remedy = f"Install tokenloom with its [{extra}] extra." if extra else error
            raise JobError(f"{self}: this kind of URL needs another package. {remedy}") from None
        except (TypeError, ValueError) as error:
            raise JobError(f"{self}: {redact(str(error), self.url)}") from None

    def request(self, action: Callable[[Any, str], T]) -> T:
        """Call `action(filesystem, path)` with retries. Errors name this location."""
        filesystem, path = self.filesystem()
        with self._translating_errors(Exception):
            return remote.retrying(lambda: action(filesystem, path))

    def exists(self) -> bool:
        if self.is_local:
            return os.path.exists(self.url)
        try:
            self.request(lambda fs, path: fs.info(path))
        except MissingFileError:
            return False
        return True

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by its relative name."""
        if self.is_local:
            sizes = {}
            for path in walk(self.url):
                with suppress(OSError):  # A broken link, or a file that has just gone.
                    sizes[path.removeprefix(f"{self.url}/")] = os.path.getsize(path)
            return sizes

        try:
            return self.request(remote.sizes)
        except MissingFileError:
            return {}

    def names(self) -> list[str]:
        """The names of the files and folders directly in this folder. Empty if there is no folder."""
        try:
            if not self.is_local:
                paths = self.request(lambda fs, path: fs.ls(path, detail=False))
                return [path.rstrip("/").rpartition("/")[2] for path in paths]
            with self._translating_errors(OSError):
                return os.listdir(self.url) if os.path.isdir(self.url) else []
        except MissingFileError:
            return []

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """Bytes `start` to `stop` of the file, or all of it by default."""
        if not self.is_local:
            if stop is not None and stop <= start:
                return b""
            # The Hub's client would fetch 5 MB beyond each range, and then throw that away.
            exact = {"cache_type": "none"} if self.url.startswith("hf://") else {}
            data = self.request(
                lambda fs, path: fs.cat_file(path, start=start or None, end=stop, **exact)
            )
            if stop is not None and len(data) > stop - start:
                raise TokenloomError(f"{self}: the server ignores byte ranges. Download it first.")
            return data
        with self._translating_errors(OSError), open(self.url, "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def lines(self) -> list[str]:
        """The lines of a small file of the user's, in UTF-8 and with any kind of line end."""
        try:
            return [line.decode() for line in self.read().removeprefix(BOM_UTF8).splitlines()]
        except UnicodeError:
            raise JobError(f"{self} is not UTF-8 text. Save it again as that.") from None

    def view(self, start: int, stop: int) -> memoryview:
        """Like `read`, but a local file is mapped, so only the pages that are touched are read."""
        from tokenloom.storage.mapping import map_file  # NumPy would slow every command's start.

        if not self.is_local:
            return memoryview(self.read(start, stop))
        with self._translating_errors(OSError), open(self.url, "rb") as file:
            return map_file(file.fileno())[start:stop]

    def open(self, size: int, sequential: bool = False) -> IO[bytes]:
        """Open a file of known `size` as a seekable reader. `sequential` reads further ahead."""
        if not self.is_local:
            read_ahead = 2**23 if sequential else 2**16
            return io.BufferedReader(remote.RangedFile(self.read, size), read_ahead)
        with self._translating_errors(OSError):
            return open(self.url, "rb")

    def download(self) -> IO[bytes]:
        """Copy an HTTP file to a temporary file, which goes when it is closed, and open that."""

        def attempt(filesystem: Any, url: str) -> IO[bytes]:
            with ExitStack() as on_failure:
                copy = on_failure.enter_context(tempfile.TemporaryFile())
                filesystem.copy_to(url, copy)
                copy.seek(0)
                on_failure.pop_all()
            return copy

        return self.request(attempt)

    def write(self, data: bytes) -> None:
        with self.create() as file:
            file.write(data)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Open a file for writing. It appears whole when the block ends, or not at all."""
        with self._translating_errors(OSError):
            if not self.is_local:
                # Spool to a local file, so that a failed upload can be retried.
                with tempfile.NamedTemporaryFile(prefix="tokenloom-") as spool:
                    yield spool
                    spool.flush()
                    self.request(lambda fs, path: remote.upload(fs, spool.name, path))
                return
            folder, name = os.path.split(self.url)
            if folder and not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
            temporary = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.tmp")
            try:
                with open(temporary, "wb") as file:
                    yield file
                os.replace(temporary, self.url)
            except BaseException:
                Path(temporary).unlink(missing_ok=True)
                raise

    def remove(self, names: Iterable[str]) -> None:
        """Delete these files below this folder, if they exist, and the folders that this empties."""
        names = list(names)
        if not self.is_local:
            with suppress(MissingFileError):
                if names:  # One call, so that the store's client can delete in batches.
                    self.request(lambda fs, path: remote.delete(fs, path, names))
            return
        with self._translating_errors(OSError):
            for name in names:
                Path(self.url, name).unlink(missing_ok=True)
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                Path(self.url, folder).rmdir()

    def move(self, names: list[str], target: "Location") -> None:
        """Move these files below this folder to the same names below `target`, which may be anywhere."""
        sizes = self.files() if names else {}
        for name in names:
            if self.is_local and target.is_local:
                with (target / name)._translating_errors(OSError):
                    os.makedirs(os.path.dirname((target / name).url), exist_ok=True)
                    shutil.move((self / name).url, (target / name).url)
            else:
                (self / name).copy(target / name, sizes[name])
        self.remove(names)

    def copy(self, target: "Location", size: int) -> None:
        """Copy this file, of known `size`, through this machine."""
        with self.open(size, sequential=True) as old, target.create() as new:
            shutil.copyfileobj(old, new, 2**23)

    def remove_tree(self) -> None:
        if self.is_local:
            shutil.rmtree(self.url, ignore_errors=True)
        else:
            self.remove(self.files())

    @contextmanager
    def _translating_errors(self, kind: type[Exception]) -> Iterator[None]:
        """Re-raise errors of type `kind` as `TokenloomError`s that name this location."""
        try:
            yield
        except TokenloomError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self}: no such file.") from None
        except kind as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                place = self if self.is_local else f"{tempfile.gettempdir()} (on the way to {self})"
                raise TokenloomError(
                    f"{place}: the disk is full. Free some space and run again: "
                    "finished parts are reused."
                ) from None
            if self.is_http and (status := remote.status_of(error)) in (401, 403):
                raise JobError(
                    f"{self}: the server refused access (HTTP {status}). Check the credentials, "
                    "and that a signed link has not expired."
                ) from None
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            # The original may quote a signed URL, so it is not chained.
            raise TokenloomError(f"{self}: {redact(cause, self.url).rstrip('.')}.") from None


def walk(
    folder: str, on_error: Callable[[OSError], None] | None = None, inner_links: bool = True
) -> Iterator[str]:
    """The files below a local folder. Links are followed, but no folder is entered twice.

    Without `inner_links`, those in its subfolders are passed over.
    """
    seen = set()
    for root, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        if not inner_links and root != folder:
            links = {entry.name for entry in os.scandir(root) if entry.is_symlink()}
            folders[:] = [name for name in folders if name not in links]
            names = [name for name in names if name not in links]
        yield from (os.path.join(root, name) for name in names)


@contextmanager
def local_folder(scratch: Location) -> Iterator[Location]:
    """A folder that lasts for a block: in `scratch` if that is local, or else in the temporary folder."""
    parent = scratch if scratch.is_local else Location.of(tempfile.gettempdir())
    with parent._translating_errors(OSError):
        os.makedirs(parent.url, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix="tokenloom-", dir=parent.url)
    with folder as path:
        yield Location.of(path)
