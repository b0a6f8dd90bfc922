"""Reads plain text, with one record for each file, line or paragraph."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from tokenloom.errors import JobError
from tokenloom.readers.base import LARGEST_RECORD, Bad, Column, Records, Request
from tokenloom.readers.file import Range
from tokenloom.readers.formats.lines import blocks_of_lines, split, too_large
from tokenloom.readers.formats.streams import is_plain, open_text, read_at_most

_FIELD = "text"


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    if request.text not in (_FIELD, None):
        raise JobError(f'{byte_range.file.location} is plain text, whose only field is "{_FIELD}".')
    per, encoding = request.format.per or "file", request.format.encoding
    if byte_range.start and (per != "line" or not is_plain(byte_range.head, encoding)):
        return  # The first range reads the whole file.
    with open_text(byte_range.file, byte_range.head, request.format) as stream:
        if per == "line":
            yield from _lines(stream, byte_range, request)
        elif per == "paragraph":
            yield from _paragraphs(
                stream, Range(byte_range.file, 0, byte_range.file.size, byte_range.head), request
            )
        elif len(content := read_at_most(stream, LARGEST_RECORD + 1)) > LARGEST_RECORD:
            raise too_large(byte_range.file, "as one record (see format.per)")
        else:
            yield _records([content], [0], request, "file")


def _lines(stream: IO[bytes], byte_range: Range, request: Request) -> Iterator[Records]:
    number = 0
    for block, count in blocks_of_lines(stream, byte_range, request):
        lines, number = split(block), number + count
        positions = [n for n, line in enumerate(lines, number - len(lines)) if line.strip()]
        records = _records(
            [line.removesuffix(b"\r") for line in lines if line.strip()], positions, request
        )
        records.lines = count
        yield records


def _paragraphs(stream: IO[bytes], byte_range: Range, request: Request) -> Iterator[Records]:
    number, first, size = 0, 0, 0
    paragraph: list[bytes] = []
    for block, count in blocks_of_lines(stream, byte_range, request):
        lines, number = split(block), number + count
        paragraphs, positions = [], []
        # Lines that were counted but left out are blank, and come first.
        for position, line in enumerate(
            [b""] * (count > len(lines)) + lines, number - len(lines) - (count > len(lines))
        ):
            if line.strip():
                first, size = (first, size + len(line)) if paragraph else (position, len(line))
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
            bad[row], items[row] = Bad.of(problem, item, remedy), b""
    text = pa.array(items, pa.large_binary()).view(pa.large_string())
    columns: dict[str, Column] = {
        name: text if name == _FIELD else [None] * len(items) for name in request.columns
    }
    return Records(
        text, columns, np.array(positions, np.int64), bad, noun=noun, fields=lambda row: [_FIELD]
    )


def _problem(item: bytes) -> str | None:
    """Why these bytes are not text, or None if they are."""
    if b"\0" in item:
        return "it holds a NUL byte, as binary files and UTF-16 do"
    try:
        item.decode()
    except UnicodeDecodeError as error:
        return f"byte {error.start + 1} of the record is not valid UTF-8"
    return None
