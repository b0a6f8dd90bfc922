"""Opens zip and tar archives, and hands out their members in the order that they are stored."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

from tokenloom.config.source import FormatConfig
from tokenloom.errors import TokenloomError
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.streams import check_expansion, open_bytes
from tokenloom.storage.remote import RangedFile

NAME = re.compile(r"\.(zip|t(gz|bz2?|xz|zst)|tar(\.(gz|gzip|zstd?|bz2|xz|lz4))?)$", re.IGNORECASE)
ZIP_MAGIC = b"PK\x03\x04"
_HELD = 2**22
"""How much of a member's start is kept in memory, so that its reader can look at it twice."""


def is_archive(byte_range: Range, format: FormatConfig) -> bool:
    """Whether a file is named as an archive and is one. A workbook is a zip by another name."""
    if not NAME.search(byte_range.file.location.url):
        return False
    if byte_range.head.startswith(ZIP_MAGIC):
        return True
    with open_bytes(byte_range.file, byte_range.head, format) as stream:
        return stream.read(262)[257:] == b"ustar"


def members(byte_range: Range, format: FormatConfig) -> Iterator[tuple[str, InputFile | None]]:
    """Yield each member's name, and its file, which is valid until the next. A link has no file."""
    archive, total = byte_range.file, 0
    entries = _zip(archive) if byte_range.head.startswith(ZIP_MAGIC) else _tar(byte_range, format)
    try:
        for stored_name, size, stream in entries:
            check_expansion(archive, total := total + size, format)
            name = re.sub(r"^(\.{0,2}/)+", "", stored_name)
            location = archive.location / name
            if stream is None:
                yield name, None
            elif size <= _HELD:
                yield name, InputFile(location, size, "", stream.read())
            else:
                yield name, _LargeMember(location, size, "", stream.read(_HELD), rest=stream)
    except _DAMAGE as error:
        raise _damaged(archive, error) from None


def stored_bytes(byte_range: Range) -> int:
    """The size of a file, without the list of members that ends it if it is a zip archive."""
    if not byte_range.head.startswith(ZIP_MAGIC):
        return byte_range.file.size
    with byte_range.file.open() as raw, zipfile.ZipFile(raw) as archive:
        return archive.start_dir


_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    ValueError,
)
_Entry = tuple[str, int, IO[bytes] | None]


def _damaged(file: InputFile, error: Exception) -> TokenloomError:
    return TokenloomError(
        f"{file.location}: the archive is damaged or stops halfway ({error}). Copy or make it again."
    )


def _zip(file: InputFile) -> Iterator[_Entry]:
    with file.open(sequential=True) as raw:
        try:
            with zipfile.ZipFile(raw) as archive:
                for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
                    is_link = info.external_attr >> 28 == 0o12
                    if not info.filename.endswith("/"):
                        with archive.open(info) as stream:
                            yield info.filename, info.file_size, None if is_link else stream
        except RuntimeError:  # Which NotImplementedError is, too.
            raise TokenloomError(
                f"{file.location} is encrypted, or compressed by a method that Python lacks, such "
                "as Deflate64. Unpack it first."
            ) from None


class _StrictHeader(tarfile.TarInfo):
    """Makes a damaged or missing header an error, which `tarfile` takes for the archive's end."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(error) from None


def _tar(byte_range: Range, format: FormatConfig) -> Iterator[_Entry]:
    with (
        open_bytes(byte_range.file, byte_range.head, format) as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=2**16, tarinfo=_StrictHeader) as archive,
    ):
        for info in iter(archive.next, None):
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            if not info.isdir():
                yield info.name, info.size, archive.extractfile(info) if info.isfile() else None
        # A compressed file's checksum is at its very end.
        while rest := archive.fileobj.read(2**16):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("more follows its end")


@dataclass(frozen=True, slots=True, kw_only=True)
class _LargeMember(InputFile):
    """A member whose start is in `content`, and whose `rest` can be read only once."""

    rest: IO[bytes]

    def open(self, sequential: bool = False) -> IO[bytes]:
        return io.BufferedReader(RangedFile(self._read, self.size), 2**16)

    def _read(self, start: int, stop: int) -> bytes:
        if self.content and start < _HELD:
            return self.content[start:stop]
        if start != self.rest.tell():
            raise TokenloomError(
                f"{self.location} has to be read twice to find its records. Unpack the archive, "
                "or name their field as the source's format.records."
            )
        try:
            return self.rest.read(stop - start)
        except _DAMAGE as error:
            raise _damaged(self, error) from None
