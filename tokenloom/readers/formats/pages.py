"""What the readers of crawls share: decoding a page, and making records of pages."""

import codecs
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.arrays import to_strings
from tokenloom.errors import JobError, needs_extra
from tokenloom.readers.base import Column, Records, Request
from tokenloom.readers.file import InputFile

LARGEST_PAGE = 2**25
"""In bytes. A larger one is counted and left out, so that no worker has to hold it."""
HTML = ("text/html", "application/xhtml+xml")
_TEXT = "text"


class Page(NamedTuple):
    text: bytes
    """In UTF-8. For an unwanted record, a line that says what it is."""
    columns: Mapping[str, str | None]
    unwanted: str | None = None
    """The reason to drop the record."""


def check_request(file: InputFile, request: Request) -> None:
    needs_extra("crawl", "resiliparse", f"To read {file.location}")
    if request.text not in (_TEXT, None):
        raise JobError(f'{file.location} holds web pages, whose text is the field "{_TEXT}".')


def as_utf8(body: bytes, charset: str | None) -> bytes:
    """A page in UTF-8, given the character set that its server or the job names, if any.

    A page that is saved or served as UTF-8 often still declares the character set that it once had.
    So beyond ASCII, valid UTF-8 is taken as that, which text in other character sets almost never is.
    """
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    if not body.isascii():
        with suppress(pa.ArrowInvalid):
            to_strings([body]).validate(full=True)
            return body.removeprefix(codecs.BOM_UTF8)
    charset = charset or detect_encoding(body, from_html_meta=True) or "utf-8"
    return bytes_to_str(body, charset, "replace", fallback_encodings=()).encode()


def records_of(pages: Sequence[Page], first: int, request: Request, noun: str) -> Records:
    """`first` is the position of the first page."""
    text = to_strings([page.text for page in pages])
    columns: dict[str, Column] = {
        name: text if name == _TEXT else [page.columns.get(name) for page in pages]
        for name in request.columns
    }
    return Records(
        text,
        columns,
        np.arange(first, first + len(pages)),
        lines=len(pages),
        noun=noun,
        fields=lambda row: [_TEXT, *pages[row].columns],
        unwanted={row: page.unwanted for row, page in enumerate(pages) if page.unwanted},
    )
