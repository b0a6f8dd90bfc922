"""Reads zip and tar archives: each member in its own format, in the order that they are stored."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np
import pyarrow as pa

from tokenloom.config.source import FormatConfig
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Bad, Column, Records, Request
from tokenloom.readers.file import ByteRange, InputFile
from tokenloom.readers.formats.base import Content, InputFormat
from tokenloom.readers.formats.json import Json
from tokenloom.readers.formats.registry import FORMATS, format_by_extension, format_called
from tokenloom.readers.formats.streams import (
    COMPRESSION_SUFFIXES,
    check_expansion,
    open_bytes,
)
from tokenloom.readers.formats.warc import Warc, crawl_stem, is_wet
from tokenloom.readers.not_data import count_texts, is_bulk, is_description, is_leftover, text_bytes
from tokenloom.storage.remote import RangedFile
from tokenloom.terminal import one_line

_SUFFIXES = (".zip", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".wacz")
ARCHIVE_SUFFIXES = (*_SUFFIXES, *(f".tar{each}" for each in ("", *COMPRESSION_SUFFIXES)))
ZIP_MAGIC = b"PK\x03\x04"
_HELD = 2**22
"""How much of a member's start is kept in memory, so that its reader can look at it twice."""
_LIBRARY_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_DAMAGE = (*_LIBRARY_ERRORS, EOFError, OSError, ValueError)
_Entry = tuple[str, int, IO[bytes] | None]
"""A member's name, size and content. A link has no content."""


class Archive(InputFormat):
    """A container of files in the other formats. Its records are numbered through all members."""

    name = "archive"
    extensions = ("zip", "tar", "lz4")
    content = Content.ARCHIVES

    def read(self, byte_range: ByteRange, request: Request) -> Iterator[Records]:
        count = 0
        for name, records in _member_records(byte_range, request):
            for row, bad in records.bad.items():
                place = name
                if records.noun != "file":
                    place += f", {records.noun} {records.positions[row] + 1}"
                records.bad[row] = replace(bad, cause=f"in {place}, {bad.cause}")
            positions = np.arange(count, count + len(records.text))
            count += len(records.text)
            yield replace(records, positions=positions, lines=0, noun="record")


ARCHIVE = Archive()


def _member_records(byte_range: ByteRange, request: Request) -> Iterator[tuple[str, Records]]:
    """Yield the batches of each member that holds data, with the member's name."""
    location = byte_range.file.location
    given = format_called(request.format.kind)
    if location.url.lower().endswith(".wacz"):  # Its other members only list the WARC files' pages.
        given = given or format_called(Warc.name)
    is_empty = True
    examples: dict[Content, str] = {}
    crawls: dict[str, str] = {}
    description = ""
    passed_texts = passed_bytes = read_bytes = 0
    for name, member in _members(byte_range, request.format):
        named = ARCHIVE if has_archive_name(name) else format_by_extension(name)
        if (
            is_leftover(name, request.is_tree)
            or (member and not member.size)
            or _is_ruled_out(named, given)
        ):
            continue
        format = named if named is ARCHIVE else given or named
        if member and isinstance(format, Json) and is_description(member, request):
            if texts := count_texts(member, request):
                description = name
                passed_texts += texts
                passed_bytes += text_bytes([member])
            continue
        if isinstance(named, Warc):
            twin = crawls.setdefault(crawl_stem(name), name)
            if is_wet(twin) != is_wet(name):
                raise TokenloomError(
                    f"{location} holds {one_line(twin)} and {one_line(name)}, so their pages would "
                    "be read twice. Unpack it, and read either the WARC files or the WET files."
                )
        is_empty = False
        if not member or not format or format is ARCHIVE or format.needs_seeking:
            yield name, _unreadable(bool(member and not format), request)
            continue
        examples.setdefault(format.content, name)
        if len(examples) > 1:  # One of the two may be notes.
            both = (f"{what} ({one_line(example)})" for what, example in sorted(examples.items()))
            raise TokenloomError(
                f"{location} holds both {' and '.join(both)}. Choose with the source's `format`."
            )
        read_bytes += text_bytes([member])
        for records in format.read(ByteRange.whole(member), request):
            yield name, records
    if read_bytes and is_bulk(passed_texts, passed_bytes, read_bytes):
        raise TokenloomError(
            f"{location}: {one_line(description)} lacks the text's field, and has too much text to "
            "be metadata. Unpack the archive, and name the files to read."
        )
    if is_empty:
        raise TokenloomError(
            f"{location}: found no data in the archive. Check the source's `format`."
        )


def _is_ruled_out(named: InputFormat | None, given: InputFormat | None) -> bool:
    """Whether the source's format, `given`, excludes a member whose name implies `named`."""
    if given is None or given.content is Content.PLAIN_TEXT or named is ARCHIVE:
        return False
    return named is not given if named else given.content is Content.WEB_PAGES


def _unreadable(lacks_format: bool, request: Request) -> Records:
    """A bad record that stands for a member of an archive, so that it is counted and listed."""
    if lacks_format:
        remedy = "Give the source a `format`, such as text"
        bad = Bad("the name is that of no format", remedy=remedy)
    else:
        readable = ", ".join(format.name for format in FORMATS if not format.needs_seeking)
        bad = Bad(f"only these formats can be read: {readable}", remedy="Unpack the archive")
    text = pa.array([""], pa.large_string())
    columns: dict[str, Column] = {name: [None] for name in request.columns}
    return Records(text, columns, np.zeros(1, np.int64), {0: bad}, noun="file")


def has_archive_name(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def is_archive(byte_range: ByteRange, config: FormatConfig) -> bool:
    """Whether a file is named as an archive and is one. A workbook is a zip by another name."""
    if not has_archive_name(byte_range.file.url):
        return False
    if byte_range.head.startswith(ZIP_MAGIC):
        return True
    with open_bytes(byte_range, config) as stream:
        return stream.read(262)[257:] == b"ustar"


def _members(byte_range: ByteRange, config: FormatConfig) -> Iterator[tuple[str, InputFile | None]]:
    """Yield each member's name, and its file, which is valid until the next. A link has no file."""
    archive = byte_range.file
    total = 0
    entries = _zip(archive) if byte_range.head.startswith(ZIP_MAGIC) else _tar(byte_range, config)
    try:
        for stored_name, size, stream in entries:
            total += size
            check_expansion(archive, total, config)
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


def stored_bytes(byte_range: ByteRange) -> int:
    """The size of a file, without the list of members that ends it if it is a zip archive."""
    if not byte_range.head.startswith(ZIP_MAGIC):
        return byte_range.file.size
    with byte_range.file.open() as raw, zipfile.ZipFile(raw) as archive:
        return archive.start_dir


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
        except RuntimeError:  # This includes NotImplementedError.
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


def _tar(byte_range: ByteRange, config: FormatConfig) -> Iterator[_Entry]:
    with (
        open_bytes(byte_range, config) as stream,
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
