"""Limits what is passed over on a guess: it must be small beside what is read."""

from collections.abc import Iterable

from tokenloom.readers import detect
from tokenloom.readers.file import InputFile

SHARE, UNNAMED_SHARE = 1 / 4, 1 / 10
"""The most bytes to pass over for each that is read, and the most if no name speaks for that."""
_FEW = 3
"""So few documents are taken for notes, however little is read."""
_DOCUMENT_BYTES, _EXPANSION = 2**12, 4


def is_bulk(
    passed: Iterable[InputFile], documents: int, read: Iterable[InputFile], share: float = SHARE
) -> bool:
    """Whether the files `passed`, which may hold so many `documents`, are too much to pass over."""
    return documents > _FEW and _text_bytes(passed) > share * _text_bytes(read)


def documents_by_size(files: Iterable[InputFile]) -> int:
    """A guess at the documents in files that may each hold many."""
    return sum(1 + _text_bytes([file]) // _DOCUMENT_BYTES for file in files)


def _text_bytes(files: Iterable[InputFile]) -> int:
    return sum(file.size * _expansion(file.location.url) for file in files)


def _expansion(url: str) -> int:
    return _EXPANSION if detect.is_compressed(url) or detect.kind_by_name(url) == "parquet" else 1
