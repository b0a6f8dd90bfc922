"""Limits what is passed over on a guess: it must be small beside what is read."""

from collections.abc import Iterable

from tokenloom.readers.file import InputFile
from tokenloom.readers.formats import streams

SHARE, UNNAMED_SHARE = 1 / 4, 1 / 10
"""The most bytes to pass over for each that is read, and the most if no name speaks for that."""
_FEW = 3
"""So few documents are taken for notes, however little is read."""
_DOCUMENT_BYTES, _EXPANSION = 2**12, 4
_COMPRESSED = (*streams.SUFFIXES, ".zip", ".tgz", ".parquet", ".pq")


def is_bulk(documents: int, passed_bytes: int, read_bytes: int, share: float = SHARE) -> bool:
    """Whether files that may hold so many `documents` are too much to pass over."""
    return documents > _FEW and passed_bytes > share * read_bytes


def documents_by_size(files: Iterable[InputFile]) -> int:
    """A guess at the documents in files that may each hold many."""
    return sum(1 + text_bytes([file]) // _DOCUMENT_BYTES for file in files)


def text_bytes(files: Iterable[InputFile]) -> int:
    """A guess at the files' size without compression."""
    return sum(
        file.size * (_EXPANSION if file.location.url.lower().endswith(_COMPRESSED) else 1)
        for file in files
    )
