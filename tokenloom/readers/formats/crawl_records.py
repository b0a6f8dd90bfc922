"""Splits a stream of WARC or ARC into records.

Lines may end in CRLF or LF. Only blank lines may lie between two records: a parser that searches for
the next record instead would lose the pages in a damaged stretch without a word. A stream that stops
inside a record raises `EOFError`, and any other damage `OSError`.

WARC has no end mark, so a file that was cut exactly between two records looks whole.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, NamedTuple

WARC_MAGIC = b"WARC/"
ARC_MAGIC = b"filedesc://"
_BLANK_LINES = (b"\r\n", b"\n")
_LONGEST_HEADER = 2**22
"""Room for the longest URL that a browser follows."""
_SKIPPED_BYTES = 2**20
_FIELD = re.compile(
    r"(?ai)\n(content-(?:length|type)|warc-(?:type|target-uri|date|record-id|identified-payload-type))"
    r"[ \t]*+:(.*+(?:\n[ \t].*+)*+)"
)
_LENGTH = re.compile(r"[0-9]{1,18}")
_ARC_ADDRESS_AND_DATE = re.compile(r" [^ ]*+ (\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?\d*+ ")


class CrawlRecord(NamedTuple):
    fields: dict[str, str]
    """The header's fields that tokenloom uses, by WARC's names in lower case."""
    block: bytes | None
    """The content, or None if it is too large to hold."""


def warc_records(stream: IO[bytes], largest: int) -> Iterator[CrawlRecord]:
    """Yield each record. A block of more than `largest` bytes is skipped."""
    line = _after_blank_lines(stream)[0].removeprefix(BOM_UTF8)
    while line:
        if not WARC_MAGIC.startswith(line[: len(WARC_MAGIC)]):
            raise OSError("no WARC record begins where one should")
        found = _FIELD.findall(_header(stream).decode(errors="replace"))
        fields = {name.lower(): value.strip() for name, value in reversed(found)}
        block = _block(stream, fields.get("content-length", ""), largest)
        line, blank_lines = _after_blank_lines(stream)
        # Two line ends close a record. Some writers count them as a part of its block.
        if not line and blank_lines + (block or b"")[-4:].count(b"\n") < 2:
            raise EOFError
        yield CrawlRecord(fields, block)


def arc_records(stream: IO[bytes], largest: int) -> Iterator[CrawlRecord]:
    """Like `warc_records`. A header is one line: URL, address, date, some more, and the length."""
    while line := _after_blank_lines(stream)[0]:
        header = line.decode(errors="replace")
        found = _ARC_ADDRESS_AND_DATE.search(header)  # A URL may have spaces.
        if not found:
            raise OSError("no ARC record begins where one should")
        if not header.endswith("\n"):
            raise EOFError
        fields = {
            "warc-type": "warcinfo" if line.startswith(ARC_MAGIC) else "response",
            "warc-target-uri": header[: found.start()],
            "warc-date": "{}-{}-{}T{}:{}:{}Z".format(*found.groups("00")),
        }
        yield CrawlRecord(fields, _block(stream, header.split()[-1], largest))


def _after_blank_lines(stream: IO[bytes]) -> tuple[bytes, int]:
    """The next line that is not blank, if any, and the number of blank ones before it."""
    count = 0
    while (line := stream.readline(_LONGEST_HEADER)) and not line.strip():
        count += line.endswith(b"\n")
    return line, count


def _header(stream: IO[bytes]) -> bytearray:
    """The lines up to a blank one, each after a line feed."""
    header = bytearray(b"\n")
    while (line := stream.readline(_LONGEST_HEADER)) not in _BLANK_LINES:
        if not line:
            raise EOFError
        header += line
        if len(header) > _LONGEST_HEADER:
            raise OSError("a record's header has no end")
    return header


def _block(stream: IO[bytes], length: str, largest: int) -> bytes | None:
    if not _LENGTH.fullmatch(length):
        raise OSError("a record has no valid length")
    size = int(length)
    if size <= largest:
        block = stream.read(size)
        if len(block) < size:
            raise EOFError
        return block
    while size:
        skipped = len(stream.read(min(size, _SKIPPED_BYTES)))
        if not skipped:
            raise EOFError
        size -= skipped
    return None
