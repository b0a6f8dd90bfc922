"""Reads a file of HTML as one record, in the character set that it declares."""

from collections.abc import Iterator

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import Range
from tokenloom.readers.formats.pages import (
    HTML,
    LARGEST_PAGE,
    Page,
    as_utf8,
    check_request,
    records_of,
)
from tokenloom.readers.formats.streams import open_text, read_at_most


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    check_request(byte_range.file, request)
    if byte_range.start:
        return  # The first range reads the whole file.
    with open_text(byte_range.file, byte_range.head, request.format) as stream:
        body = read_at_most(stream, LARGEST_PAGE + 1)
    if len(body) > LARGEST_PAGE:
        page = Page(b"", {}, "html.too_large")
    else:
        page = Page(as_utf8(body, request.format.encoding and "utf-8"), {"content_type": HTML[0]})
    yield records_of(byte_range.file, [page], 0, request, "file")
