"""Detects a file's format, and dispatches to the reader for that format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.config.source import FormatConfig
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Bad, Column, Records, Request
from tokenloom.readers.bulk import is_bulk, text_bytes
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats import (
    archive,
    arrow,
    delimited,
    html,
    json_file,
    lines,
    parquet,
    streams,
    text,
    warc,
    warc_entries,
)
from tokenloom.readers.not_data import count_texts, is_description, is_leftover
from tokenloom.terminal import one_line

HEAD_BYTES = 1024
_READERS: dict[str, Callable[[Range, Request], Iterator[Records]]] = {
    "json": json_file.read,
    "parquet": parquet.read,
    "arrow": arrow.read,
    "csv": delimited.read,
    "text": text.read,
    "warc": warc.read,
    "html": html.read,
}
CRAWLS = ("warc", "html")
_SUFFIXES = {
    **dict.fromkeys(["jsonl", "ndjson", "json"], "json"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["csv", "tsv"], "csv"),
    "txt": "text",
    **dict.fromkeys(["warc", "wet"], "warc"),
    **dict.fromkeys(["html", "htm", "xhtml"], "html"),
}
_MAGIC = {parquet.MAGIC: "parquet", arrow.FILE_MAGIC: "arrow", arrow.STREAM_MAGIC: "arrow"}
_MAGIC[warc_entries.MAGIC] = "warc"
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_IN_ARCHIVES = {"json": "records", "csv": "records", "text": "plain text"}
_IN_ARCHIVES |= dict.fromkeys(CRAWLS, "web pages")
_NOT_DATA = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` to get that",
    archive.ZIP_MAGIC: "a zip archive or a workbook. Name it .zip, or save it as CSV",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive. Unpack it first",
    b"Rar!\x1a\x07": "a RAR archive. Unpack it first",
    b"\x02\x21\x4c\x18": "in lz4's legacy format. Decompress it first, with `lz4 -d`",
}


def is_compressed(name: str) -> bool:
    return name.lower().endswith(streams.SUFFIXES) or bool(archive.NAME.search(name))


def can_be_entered(name: str) -> bool:
    """Whether a file may be read from an offset. WARC is compressed record by record so that it can."""
    is_gzip = name.lower().endswith((".gz", ".gzip"))
    return not is_compressed(name) or (is_gzip and kind_by_name(name) == "warc")


def kind_by_name(name: str) -> str | None:
    """The format that a file's extension implies, ignoring a compression suffix."""
    if archive.NAME.search(name):
        return "archive"
    name = name.lower().rpartition(".")[0] if is_compressed(name) else name.lower()
    return _SUFFIXES.get(name.rpartition(".")[2])


def kind_by_content(file: InputFile) -> str | None:
    """The format that the start of a file shows, if any."""
    with streams.open_bytes(file, file.head(HEAD_BYTES), FormatConfig()) as stream:
        head = stream.read(HEAD_BYTES)
    if _JSON_START.match(head):
        return "json"
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    """Yield the records in a byte range of a file, in any supported format."""
    kind = kind_of_file(byte_range, request)
    batches = (_read_archive if kind == "archive" else _READERS[kind])(byte_range, request)
    return (with_partitions(records, byte_range.file, request) for records in batches)


def with_partitions(records: Records, file: InputFile, request: Request) -> Records:
    """Fill in the columns that a file's partition gives, where a record has no value of its own."""
    values = request.partitions.of(file.location.url) if request.partitions.is_integer else {}
    for name, value in (file.partition or {}).items():
        values[name] = str(value) if name in request.needed and value is not None else value
    for name, value in values.items():
        if isinstance(column := records.columns.get(name), list):
            records.columns[name] = [value if own is None else own for own in column]
    return records


def has_lines(byte_range: Range, request: Request) -> bool:
    """Whether each of a file's records is a line that can be found from any offset."""
    kind = kind_of_file(byte_range, request)
    if not streams.is_plain(byte_range.head, request.format.encoding):
        return False
    if kind == "text" and request.format.per == "line":
        with byte_range.file.open() as raw:
            return (line := raw.readline(2**20)).endswith(b"\n") or b"\r" not in line
    return kind == "json" and json_file.layout_of(byte_range, request) == "lines"


def positions_before(byte_range: Range, request: Request) -> int:
    """The offset that makes a range's record positions count from the start of the file."""
    kind = kind_of_file(byte_range, request)
    if not byte_range.start or kind == "parquet":
        return 0
    if kind == "warc":
        return warc.records_before(byte_range, request)
    return arrow.rows_before(byte_range) if kind == "arrow" else lines.lines_before(byte_range)


def kind_of_file(byte_range: Range, request: Request) -> str:
    """A file's format: the job's `format` if given, and otherwise by extension and magic bytes.

    Magic bytes override any extension but those of CSV and text. The fallback is JSON.
    """
    if archive.is_archive(byte_range, request.format):
        return "archive"
    for magic, what in _NOT_DATA.items():
        if byte_range.head.startswith(magic):
            raise TokenloomError(f"{byte_range.file.location} is {what}.")
    if request.format.kind not in ("auto", "archive"):
        return request.format.kind
    kind = kind_by_name(str(byte_range.file.location)) or "json"
    kind = "json" if kind == "archive" else kind
    by_magic = next(
        (kind for magic, kind in _MAGIC.items() if byte_range.head.startswith(magic)), None
    )
    return kind if kind in ("csv", "text") else by_magic or kind


def _read_archive(byte_range: Range, request: Request) -> Iterator[Records]:
    """Yield the records of an archive's members, numbered through the whole archive."""
    location, given = byte_range.file.location, request.format.kind
    count, examples = 0, dict[str, str]()
    crawls: dict[str, str] = {}
    passed, passed_texts, passed_bytes, read_bytes = "", 0, 0, 0
    for name, member in archive.members(byte_range, request.format):
        kind = named = kind_by_name(name)
        if given not in ("auto", "archive"):
            kind = named if named == "archive" else given
        if (
            is_leftover(name)
            or (member and not member.size)
            or (kind != "text" and named not in (kind, None))
            or (kind in CRAWLS and not named)
        ):
            continue
        if member and kind == "json" and is_description(member, request):
            if texts := count_texts(member, request):
                passed = name
                passed_texts += texts
                passed_bytes += text_bytes([member])
            continue
        if named == "warc":
            twin = crawls.setdefault(warc.crawl_stem(name), name)
            if warc.is_wet(twin) != warc.is_wet(name):
                raise TokenloomError(
                    f"{location} holds {one_line(twin)} and {one_line(name)}, so their pages would "
                    "be read twice. Unpack it, and read either the WARC files or the WET files."
                )
        if member and kind in _IN_ARCHIVES:
            examples.setdefault(_IN_ARCHIVES[kind], name)
            if len(examples) > 1:  # One of the two may be notes.
                both = (
                    f"{what} ({one_line(example)})" for what, example in sorted(examples.items())
                )
                raise TokenloomError(
                    f"{location} holds both {' and '.join(both)}. Choose with the source's `format`."
                )
            read_bytes += text_bytes([member])
            whole = Range(member, 0, member.size, member.head(HEAD_BYTES))
            batches = _READERS[kind](whole, request)
        else:
            batches = iter([_unreadable(member is None, kind, request)])
        for records in batches:
            for row, bad in records.bad.items():
                place = (
                    ""
                    if records.noun == "file"
                    else f", {records.noun} {records.positions[row] + 1}"
                )
                records.bad[row] = replace(bad, cause=f"in {name}{place}, {bad.cause}")
            positions = np.arange(count, count := count + len(records.text))
            yield replace(records, positions=positions, lines=0, noun="record")
    if read_bytes and is_bulk(passed_texts, passed_bytes, read_bytes):
        raise TokenloomError(
            f"{location}: {one_line(passed)} lacks the text's field, and has too much text to be "
            "metadata. Unpack the archive, and name the files to read."
        )
    if not count and not examples:
        raise TokenloomError(
            f"{location}: found no data in the archive. Check the source's `format`."
        )


def _unreadable(is_link: bool, kind: str | None, request: Request) -> Records:
    """A bad record that stands for a member of an archive, so that it is counted and listed."""
    bad = Bad("the name is that of no format", remedy="Give the source a `format`, such as text")
    if is_link or kind:
        bad = Bad(
            "only files of JSON, CSV, text, HTML or WARC can be read", remedy="Unpack the archive"
        )
    columns: dict[str, Column] = {name: [None] for name in request.columns}
    return Records(
        pa.array([""], pa.large_string()), columns, np.zeros(1, np.int64), {0: bad}, noun="file"
    )
