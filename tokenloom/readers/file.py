"""Input files and byte ranges of them, and how a change to a file is detected."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import IO, Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.base import LARGEST_RECORD
from tokenloom.storage.hub import COMMIT
from tokenloom.storage.location import Location, MissingFileError, working_directory
from tokenloom.terminal import size

# The keys under which fsspec's stores report a file's version, most reliable first.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id"),
    *("mtime", "LastModified", "Last-Modified", "created"),
)
HEAD_BYTES = 1024


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file of a source, with the size and version that it had when it was listed."""

    location: Location
    size: int
    version: str
    """A tag that changes whenever the content may have. Empty if the store has none."""
    content: bytes | None = field(default=None, repr=False)
    """The whole file, if it has been prefetched."""
    has_ranges: bool = True
    """False if the server takes no range requests. The file is then one span, downloaded whole."""
    partition: dict[str, Any] | None = field(default=None, compare=False)
    """The columns that a table's log gives to all of the file's records."""
    format: Any = field(default=None, compare=False)
    """The `InputFormat` of a file that can be read only as a part of its dataset."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The driver pickles every file for every stage, and the default is several times slower.
        if type(self) is not InputFile:
            return object.__reduce_ex__(self, protocol)
        rest = self.content, self.has_ranges, self.partition, self.format
        return InputFile, (self.location, self.size, self.version, *rest)

    @property
    def url(self) -> str:
        return self.location.url

    @property
    def basename(self) -> str:
        return self.location.url.rpartition("/")[2]

    def head(self, count: int) -> bytes:
        count = min(count, self.size)
        return self.location.read(0, count) if self.content is None else self.content[:count]

    def open(self, sequential: bool = False) -> IO[bytes]:
        if self.content is not None:
            return io.BytesIO(self.content)
        if self.has_ranges:
            return self.location.open(self.size, sequential)
        copy = self.location.download()
        self.check_size(os.fstat(copy.fileno()).st_size)
        return copy

    def check_size(self, received: int) -> None:
        """Raise if a download is cut short, which a reply without a length does not show."""
        if received != self.size:
            raise TokenloomError(
                f"{self.location}: the server sent {received:,} bytes of {self.size:,}. Run again."
            )

    def is_unchanged(self) -> bool:
        if self.location.is_local:
            return stat(self.location) == self
        # A store may report more version keys for one file than in a listing, so any may match.
        info = self.location.request(lambda fs, path: fs.info(path))
        return info.get("size") == self.size and self.version in (*_versions(info), "")

    def check_unchanged(self) -> None:
        """Raise `TokenloomError` if the file has changed since it was listed."""
        if COMMIT.match(self.location.url):  # It cannot change, and the Hub limits requests.
            return
        try:
            # A prefetched file was checked when it was fetched.
            unchanged = self.content is not None or self.is_unchanged()
        except MissingFileError:
            unchanged = False
        if not unchanged:
            raise TokenloomError(
                f"{self.location} changed during the run. Run again once nothing is writing to it."
            )


@dataclass(frozen=True, slots=True)
class ByteRange:
    """A byte range of a file. A format's reader yields the records that begin in it."""

    file: InputFile
    start: int
    stop: int
    head: bytes
    """The first bytes of the whole file, for detecting its format and encoding."""

    @classmethod
    def whole(cls, file: InputFile) -> "ByteRange":
        return cls(file, 0, file.size, file.head(HEAD_BYTES))


def too_large(file: InputFile, place: str) -> TokenloomError:
    """The error for a record over the size limit. It is never skipped, as it may have no end."""
    return TokenloomError(
        f"{file.location}, {place}: the record is larger than the limit of {size(LARGEST_RECORD)}. "
        "Check the file's format, or split the record."
    )


def without(files: Iterable[InputFile], others: Iterable[InputFile]) -> list[InputFile]:
    """`files` without those that have the URL of one of `others`."""
    urls = {file.url for file in others}
    return [file for file in files if file.url not in urls]


def stat(location: Location) -> InputFile | None:
    """The file at `location`, or None if that is a folder."""
    if not location.is_local:
        info = location.request(lambda fs, path: fs.info(path))
        return remote_file(location, info) if info["type"] == "file" else None
    here = working_directory() if location.is_uploaded else None
    try:
        status = os.stat(location.url)
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{location}: no such file or folder.") from None
    except OSError as error:
        raise TokenloomError(f"{location}: {error.strerror}.") from None
    if S_ISDIR(status.st_mode):
        return None
    if not S_ISREG(status.st_mode):
        raise JobError(f"{location} is a pipe or a device. Save its content to a file first.")
    return InputFile(location, status.st_size, Path(here).name if here else version_of(status))


def version_of(status: os.stat_result) -> str:
    """Tools that restore a file's modification time cannot restore its change time."""
    return f"{status.st_mtime_ns}-{status.st_ctime_ns}"


def remote_file(location: Location, info: dict[str, Any]) -> InputFile:
    """An `InputFile` from the `info` dict that fsspec gives for it."""
    if info.get("size") is None:
        raise JobError(f"{location}: the server does not give the file's size. Download it first.")
    has_ranges = True
    if location.is_http and info["size"]:
        has_ranges = location.request(lambda fs, url: fs.has_ranges(url))
    return InputFile(location, info["size"], next(iter(_versions(info)), ""), has_ranges=has_ranges)


def _versions(info: dict[str, Any]) -> list[str]:
    values = (info[key] for key in _VERSION_KEYS if info.get(key))
    return [str(v.timestamp() if isinstance(v, datetime) else v).strip('"') for v in values]
