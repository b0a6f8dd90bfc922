"""Detects a file's format, and reads the file with it."""

from collections.abc import Iterator

from tokenloom.config.source import FormatConfig
from tokenloom.errors import ContentError
from tokenloom.readers.archives import (
    ARCHIVE,
    ARCHIVE_SUFFIXES,
    ZIP_MAGIC,
    has_archive_name,
    is_archive,
)
from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import ByteRange
from tokenloom.readers.formats import registry
from tokenloom.readers.formats.base import Content, InputFormat, with_partitions
from tokenloom.readers.formats.html import Html
from tokenloom.readers.formats.streams import COMPRESSION_SUFFIXES
from tokenloom.readers.formats.text import bad_file

_PACKED = (*COMPRESSION_SUFFIXES, *ARCHIVE_SUFFIXES)
_LFS_MAGIC = b"version https://git-lfs"
NOT_DATA = {
    _LFS_MAGIC: "a Git LFS pointer, not the data. Run `git lfs pull` to get that",
    ZIP_MAGIC: "a zip archive or a workbook. Name it .zip, or save it as CSV",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive. Unpack it first",
    b"Rar!\x1a\x07": "a RAR archive. Unpack it first",
    b"\x02\x21\x4c\x18": "in lz4's legacy format. Decompress it first, with `lz4 -d`",
}


def format_names() -> dict[str, str]:
    """Maps each value that a source's `format` may have to the name of the format."""
    names = {"auto": "auto"}
    for format in (*registry.FORMATS, ARCHIVE):
        names |= dict.fromkeys([format.name, *format.extensions], format.name)
    return names


def format_by_name(path: str) -> InputFormat | None:
    """The format that a file's name implies, if any."""
    return ARCHIVE if has_archive_name(path) else registry.format_by_extension(path)


def content_by_name(path: str) -> Content | None:
    format = format_by_name(path)
    return format.content if format else None


def format_of(byte_range: ByteRange, config: FormatConfig) -> InputFormat:
    """A file's format: the source's `format` if given, and otherwise by magic bytes and extension."""
    if byte_range.file.format:
        return byte_range.file.format
    if is_archive(byte_range, config):
        return ARCHIVE
    # A download that a crawler saved as a page is dropped and counted, like any other binary file.
    is_page = isinstance(registry.format_by_extension(byte_range.file.url), Html)
    for magic, what in NOT_DATA.items():
        if byte_range.head.startswith(magic) and (magic == _LFS_MAGIC or not is_page):
            raise ContentError(f"{byte_range.file.location} is {what}.", f"it is {what}")
    if given := registry.format_called(config.kind):
        return given
    named = registry.format_by_extension(str(byte_range.file.location)) or registry.DEFAULT_FORMAT
    if named.begins_with_anything:
        return named
    by_magic = (format for format in registry.FORMATS if byte_range.head.startswith(format.magic))
    return next(by_magic, named)


def is_compressed(path: str) -> bool:
    return path.lower().endswith(_PACKED)


def is_splittable(path: str) -> bool:
    """Whether a file's name allows that it can be read from an offset."""
    if path.lower().endswith((".gz", ".gzip")) and (format := format_by_name(path)):
        return format.is_splittable_when_gzipped
    return not is_compressed(path)


def read_range(byte_range: ByteRange, request: Request) -> Iterator[Records]:
    """Yield the records that begin in a byte range of a file, in any format."""
    try:
        batches = format_of(byte_range, request.format).read(byte_range, request)
        yield from with_partitions(batches, byte_range.file, request)
    except ContentError as error:
        # A repository may hold any file, such as a jar, or an archive that is damaged for a test.
        if not request.is_tree or has_archive_name(byte_range.file.url):
            raise
        if not byte_range.start:
            yield bad_file(error.cause, request)
