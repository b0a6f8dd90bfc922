"""Reads plain text, with one record for each file, line or paragraph."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from tokenloom.arrays import Ints, to_strings
from tokenloom.config.source import FormatConfig
from tokenloom.errors import JobError
from tokenloom.readers.base import LARGEST_RECORD, Bad, Column, Records, Request
from tokenloom.readers.file import ByteRange, too_large
from tokenloom.readers.formats.base import Content, InputFormat, Region
from tokenloom.readers.formats.lines import LineRegion, blocks_of_lines, lines_before, split_lines
from tokenloom.readers.formats.streams import is_plain, open_text, read_at_most

_FIELD = "text"


class Text(InputFormat):
    name = "text"
    extensions = ("txt",)
    content = Content.PLAIN_TEXT
    begins_with_anything = True

    def read(self, byte_range: ByteRange, request: Request) -> Iterator[Records]:
        file = byte_range.file
        if request.text not in (_FIELD, None):
            raise JobError(f'{file.location} is plain text, whose only field is "{_FIELD}".')
        if byte_range.start and not _has_plain_lines(byte_range, request.format):
            return
        with open_text(byte_range, request.format) as stream:
            if request.format.per == "line":
                yield from _lines(stream, byte_range, request)
            elif request.format.per == "paragraph":
                yield from _paragraphs(stream, replace(byte_range, stop=file.size), request)
            elif len(content := read_at_most(stream, LARGEST_RECORD + 1)) > LARGEST_RECORD:
                if not request.is_tree:
                    raise too_large(file, "as one record (see format.per)")
                yield bad_file("it is too large to be a source file", request)
            else:
                yield _records([content], [0], request, "file")

    def sample(self, whole: ByteRange, request: Request) -> list[Region[ByteRange]]:
        if not _has_plain_lines(whole, request.format):
            return []
        with whole.file.open() as raw:
            line = raw.readline(2**20)
        if b"\r" in line and not line.endswith(b"\n"):  # Its lines end in carriage returns alone.
            return []
        return [LineRegion(whole, self.read, "lines", whole.file.size)]

    def positions_before(self, byte_range: ByteRange, request: Request) -> int:
        return lines_before(byte_range)

    def is_one_record(self, config: FormatConfig) -> bool:
        return config.per in (None, "file")


def _has_plain_lines(byte_range: ByteRange, config: FormatConfig) -> bool:
    return config.per == "line" and is_plain(byte_range.head, config.encoding)


def _lines(stream: IO[bytes], byte_range: ByteRange, request: Request) -> Iterator[Records]:
    number = 0
    for block, count in blocks_of_lines(stream, byte_range, request):
        lines = split_lines(block)
        number += count
        positions = [n for n, line in enumerate(lines, number - len(lines)) if line.strip()]
        texts = [line.removesuffix(b"\r") for line in lines if line.strip()]
        yield replace(_records(texts, positions, request), lines=count)


def _paragraphs(stream: IO[bytes], byte_range: ByteRange, request: Request) -> Iterator[Records]:
    number = first = size = 0
    paragraph: list[bytes] = []
    for block, count in blocks_of_lines(stream, byte_range, request):
        lines = split_lines(block)
        number += count
        if count > len(lines):  # Lines that were counted but left out are blank, and come first.
            lines.insert(0, b"")
        paragraphs = []
        positions = []
        for position, line in enumerate(lines, number - len(lines)):
            if line.strip():
                if not paragraph:
                    first = position
                    size = 0
                size += len(line)
                paragraph.append(line.removesuffix(b"\r"))
                if size + 32 * len(paragraph) > 2 * LARGEST_RECORD or size > LARGEST_RECORD:
                    raise too_large(byte_range.file, f"line {first + 1}")
            elif paragraph:
                paragraphs.append(b"\n".join(paragraph))
                positions.append(first)
                paragraph = []
        yield _records(paragraphs, positions, request)
    if paragraph:
        yield _records([b"\n".join(paragraph)], [first], request)


def _records(
    items: list[bytes], positions: list[int], request: Request, noun: str = "line"
) -> Records:
    bad = {}
    for row, item in enumerate(items):
        if problem := _problem(item):
            remedy = "Save the file as UTF-8 text, give the source's format.encoding"
            bad[row] = Bad.of(problem, item, remedy)
            items[row] = b""
    return text_records(items, np.array(positions, np.int64), request, noun, bad)


def text_records(
    items: list[bytes],
    positions: Ints,
    request: Request,
    noun: str,
    bad: dict[int, Bad] | None = None,
) -> Records:
    """`items` must be UTF-8."""
    text = to_strings(items)
    columns: dict[str, Column] = {
        name: text if name == _FIELD else [None] * len(items) for name in request.columns
    }
    return Records(text, columns, positions, bad or {}, noun=noun, fields=lambda row: [_FIELD])


def bad_file(cause: str, request: Request) -> Records:
    """The one record of a file that has no text to give."""
    bad = {0: Bad(cause, remedy="Remove the file")}
    return text_records([b""], np.zeros(1, np.int64), request, "file", bad)


def is_text(item: bytes) -> bool:
    return _problem(item) is None


def _problem(item: bytes) -> str | None:
    """Why these bytes are not text, or None if they are."""
    if b"\0" in item:
        return "it holds a NUL byte, as binary files and UTF-16 do"
    if item.isascii():
        return None
    try:
        item.decode()
    except UnicodeDecodeError as error:
        return f"byte {error.start + 1} of the record is not valid UTF-8"
    return None
