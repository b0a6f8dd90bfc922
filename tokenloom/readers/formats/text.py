"""Plain text, with a record for each file, line or paragraph."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from tokenloom.errors import JobError
from tokenloom.readers.base import LARGEST_RECORD, Bad, Column, Records, Request
from tokenloom.readers.file import Range
from tokenloom.readers.formats.lines import blocks_of_lines, split, too_large
from tokenloom.readers.formats.streams import is_plain, open_text

_FIELD = "text"


def read(where: Range, request: Request) -> Iterator[Records]:
    if request.text not in (_FIELD, None):
        raise JobError(f'{where.file.location} is plain text, whose only field is "{_FIELD}".')
    per, encoding = request.format.per or "file", request.format.encoding
    if where.start and (per != "line" or not is_plain(where.head, encoding)):
        return  # The first range reads the whole file.
    with open_text(where.file, where.head, encoding) as stream:
        if per == "line":
            yield from _lines(stream, where, request)
        elif per == "paragraph":
            yield from _paragraphs(
                stream, Range(where.file, 0, where.file.size, where.head), request
            )
        elif len(content := _whole(stream)) > LARGEST_RECORD:
            raise too_large(where.file, "as one record (see format.per)")
        else:
            yield _records([content], [0], request, "file")


def _whole(stream: IO[bytes]) -> bytes:
    # Asking for the limit at once would reserve that much for every small file.
    start = stream.read(2**16)
    return start if len(start) < 2**16 else start + stream.read(LARGEST_RECORD + 1 - len(start))


def _lines(stream: IO[bytes], where: Range, request: Request) -> Iterator[Records]:
    number = 0
    for block, count in blocks_of_lines(stream, where, request):
        lines, number = split(block), number + count
        marks = [n for n, line in enumerate(lines, number - len(lines)) if line.strip()]
        records = _records(
            [line.removesuffix(b"\r") for line in lines if line.strip()], marks, request
        )
        records.lines = count
        yield records


def _paragraphs(stream: IO[bytes], where: Range, request: Request) -> Iterator[Records]:
    number, first, size = 0, 0, 0
    paragraph: list[bytes] = []
    for block, count in blocks_of_lines(stream, where, request):
        lines, number = split(block), number + count
        done, marks = [], []
        # Lines that were only counted are blank, and come first.
        for mark, line in enumerate(
            [b""] * (count > len(lines)) + lines, number - len(lines) - (count > len(lines))
        ):
            if line.strip():
                first, size = (first, size + len(line)) if paragraph else (mark, len(line))
                paragraph.append(line.removesuffix(b"\r"))
                if size + 32 * len(paragraph) > 2 * LARGEST_RECORD or size > LARGEST_RECORD:
                    raise too_large(where.file, f"line {first + 1}")
            elif paragraph:
                done.append(b"\n".join(paragraph))
                marks.append(first)
                paragraph = []
        yield _records(done, marks, request)
    if paragraph:
        yield _records([b"\n".join(paragraph)], [first], request)


def _records(items: list[bytes], marks: list[int], request: Request, noun: str = "line") -> Records:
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
        text, columns, np.array(marks, np.int64), bad, noun=noun, fields=lambda row: [_FIELD]
    )


def _problem(item: bytes) -> str | None:
    if b"\0" in item:
        return "it holds a NUL byte, as binary files and UTF-16 do"
    try:
        item.decode()
    except UnicodeDecodeError as error:
        return f"byte {error.start + 1} of the record is not valid UTF-8"
    return None
