"""Detects a file's format, and dispatches to the reader for that format."""

from collections.abc import Callable, Iterator

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import Range
from tokenloom.readers.formats import arrow, delimited, json_file, lines, parquet, streams, text

HEAD_BYTES = 1024
_READERS: dict[str, Callable[[Range, Request], Iterator[Records]]] = {
    "json": json_file.read,
    "parquet": parquet.read,
    "arrow": arrow.read,
    "csv": delimited.read,
    "text": text.read,
}
_SUFFIXES = {
    **dict.fromkeys(["jsonl", "ndjson", "json"], "json"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["csv", "tsv"], "csv"),
    "txt": "text",
}
_MAGIC = {parquet.MAGIC: "parquet", arrow.FILE_MAGIC: "arrow", arrow.STREAM_MAGIC: "arrow"}
_NOT_DATA = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` to get that",
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
}


def is_compressed(name: str) -> bool:
    return name.lower().endswith(streams.SUFFIXES)


def kind_by_name(name: str) -> str | None:
    """The format that a file's extension implies, ignoring a compression suffix."""
    name = name.lower().rpartition(".")[0] if is_compressed(name) else name.lower()
    return _SUFFIXES.get(name.rpartition(".")[2])


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    """Yield the records in a byte range of a file, in any supported format."""
    for magic, what in _NOT_DATA.items():
        if byte_range.head.startswith(magic):
            raise TokenloomError(f"{byte_range.file.location} is {what}.")
    return _READERS[kind_of_file(byte_range, request)](byte_range, request)


def positions_before(byte_range: Range, request: Request) -> int:
    """The offset that makes a range's record positions count from the start of the file."""
    kind = kind_of_file(byte_range, request)
    if not byte_range.start or kind == "parquet":
        return 0
    return arrow.rows_before(byte_range) if kind == "arrow" else lines.lines_before(byte_range)


def kind_of_file(byte_range: Range, request: Request) -> str:
    """A file's format: the job's `format` if given, and otherwise by extension and magic bytes.

    Magic bytes override any extension but those of CSV and text. The fallback is JSON.
    """
    if request.format.kind != "auto":
        return request.format.kind
    kind = kind_by_name(str(byte_range.file.location)) or "json"
    by_magic = next(
        (kind for magic, kind in _MAGIC.items() if byte_range.head.startswith(magic)), None
    )
    return kind if kind in ("csv", "text") else by_magic or kind
