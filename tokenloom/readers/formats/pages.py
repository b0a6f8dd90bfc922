"""Web pages: making records of them, and telling HTML from text."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.arrays import to_strings
from tokenloom.errors import JobError, needs_extra
from tokenloom.readers.base import Column, Records, Request
from tokenloom.readers.file import InputFile

LARGEST_PAGE = 2**25
"""In bytes. A larger one is counted and left out, so that no worker has to hold it."""
HTML = ("text/html", "application/xhtml+xml")
RAW = "html"
"""A second name of the field `text`, by which a job says that it wants the markup."""
IS_HTML = "is a web page"
"""A column that is True for each record whose text is HTML. No other format has it."""
REMEDY = (
    "For the pages' own text, add the step `extract` (for build, --set 'steps=[extract]'). "
    f"To keep the markup, give the source `text: {RAW}` (for build, --text {RAW})."
)
_TEXTS = ("text", RAW)
_MARKUP = (
    r"(?is)<script\b(?:[^<]|<+[^<s]|<+s[^<c])*?</script>|<style\b[^<]*</style>"
    r"|<!--(?:[^<]|<+[^<!]|<+![^<-])*?-->|</?[a-z!][^<>]*>"
)
"""The search for an element's end stops at the next such element, which keeps the time linear."""
_DENSITY = 0.4
"""The share of a text's bytes that makes it HTML if they are markup."""
_WHOLE_PAGE = "(?is)" + "|".join(
    [
        r"^\s*(<\?xml.*?>\s*|<!--.*?-->\s*|<meta[^>]*>\s*)*<(!doctype html|html|head|body)[^>]*>\s*<",
        r"^\s*<(!doctype|html|head|body|meta|div|p|article|section|h1)[\s>].*</\w+>\s*$",
        r"^[^<]{0,100}<(!doctype html|html).*</html>\s*$",
    ]
)
"""A page with long paragraphs has little markup, but begins or ends with it."""


class Page(NamedTuple):
    text: bytes
    """In UTF-8. For an unwanted record, a line that says what it is."""
    columns: Mapping[str, str | None]
    unwanted: str | None = None
    """The reason to drop the record."""

    @property
    def is_html(self) -> bool:
        return not self.unwanted and self.columns.get("content_type") in HTML


@functools.cache  # Looking for the library takes longer than reading a small file.
def _check_extra() -> None:
    needs_extra("crawl", "turbohtml", "To read web pages")


def check_request(file: InputFile, request: Request) -> None:
    _check_extra()
    if request.text not in (*_TEXTS, None):
        raise JobError(f'{file.location} holds web pages, whose text is the field "text".')


def page_records(
    file: InputFile, pages: Sequence[Page], first: int, request: Request, noun: str
) -> Records:
    """A record for each page. `first` is the position of the first page."""
    if request.refuses_html and any(page.is_html for page in pages):
        raise JobError(f"{file.location} holds web pages, whose text is HTML. {REMEDY}")
    text = to_strings([page.text for page in pages])
    columns: dict[str, Column] = {
        name: text if name in _TEXTS else [page.columns.get(name) for page in pages]
        for name in request.columns
    }
    if IS_HTML in columns:
        columns[IS_HTML] = [page.is_html for page in pages]
    return Records(
        text,
        columns,
        np.arange(first, first + len(pages)),
        lines=len(pages),
        noun=noun,
        fields=lambda row: [*_TEXTS, *pages[row].columns],
        unwanted={row: page.unwanted for row, page in enumerate(pages) if page.unwanted},
    )


def are_html(texts: pa.Array) -> NDArray[np.bool_]:
    """Which texts are HTML. A text that only quotes some HTML is not."""
    sizes = np.asarray(pc.binary_length(texts))
    plain = np.asarray(pc.binary_length(pc.replace_substring_regex(texts, _MARKUP, "")))
    is_dense = sizes - plain > _DENSITY * sizes
    return is_dense | np.asarray(pc.match_substring_regex(texts, _WHOLE_PAGE))
