"""Reads many small local text files, each one record, without the cost of detecting what each is.

A file in which anything is out of the ordinary is left to the usual reader, so both give the same records.
"""

import os
import re
from collections.abc import Sequence

import numpy as np

from tokenloom.readers.base import Records, Request, Span
from tokenloom.readers.detect import NOT_DATA
from tokenloom.readers.file import version_of
from tokenloom.readers.formats.streams import OTHER_BEGINNINGS
from tokenloom.readers.formats.text import Text, is_text, text_records
from tokenloom.readers.spans import FileSpan

_UNUSUAL_BEGINNING = re.compile(b"|".join([*OTHER_BEGINNINGS, *map(re.escape, NOT_DATA)]))


def may_read_whole(request: Request) -> bool:
    """Whether a source's keys allow it."""
    format = request.format
    is_plain = format.per in (None, "file") and not format.encoding
    is_only_text = request.text in ("text", None) and not request.partitions.is_integer
    return is_plain and is_only_text and format.kind in ("auto", Text.name)


def read_whole(spans: Sequence[Span], first: int, request: Request) -> Records | None:
    """A record for each of the ordinary files from `spans[first]` on, up to a block of them."""
    contents = []
    room = request.block_bytes // 2
    for number in range(first, len(spans)):
        content = _content(spans[number], request) if room > 0 else None
        if content is None:
            break
        contents.append(content)
        room -= len(content) + 64
    if not contents:
        return None
    return text_records(contents, np.zeros(len(contents), np.int64), request, "file")


def _content(span: Span, request: Request) -> bytes | None:
    if not isinstance(span, FileSpan):
        return None
    file = span.file
    is_small = span.size == file.size <= request.block_bytes
    is_named = request.format.kind == Text.name or file.url.endswith(".txt")
    if not (is_small and is_named and file.location.is_local) or file.format or file.partition:
        return None
    try:
        with open(file.url, "rb", buffering=0) as opened:
            content = opened.read(file.size + 1)
            version = version_of(os.fstat(opened.fileno()))
    except OSError:
        return None
    is_unchanged = version == file.version and len(content) == file.size
    if not is_unchanged or _UNUSUAL_BEGINNING.match(content) or not is_text(content):
        return None
    return content
