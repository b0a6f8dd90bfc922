"""Reads JSON Lines, or a single JSON array of objects. The first character tells them apart."""

import codecs
import itertools
from collections.abc import Iterator
from typing import IO

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import LARGEST_RECORD, Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.json_records import parse, parse_lines
from tokenloom.readers.formats.json_structure import Scanner
from tokenloom.readers.formats.lines import blocks_of_lines, too_large
from tokenloom.readers.formats.streams import is_plain, open_text


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    plain = is_plain(byte_range.head, request.format.encoding)
    if byte_range.start and not (plain and not is_array(byte_range.head)):
        return  # An array or a compressed file cannot be read from an offset: its first range reads it all.
    with open_text(byte_range.file, byte_range.head, request.format.encoding) as stream:
        start = b"" if plain else stream.read(len(byte_range.head) + 64)
        if is_array(byte_range.head if plain else start):
            yield from _array(stream, start, byte_range.file, request)
            return
        number = 0
        for lines, count in blocks_of_lines(stream, byte_range, request, start):
            number += count
            records = parse_lines(lines, count, number, request)
            records.lines = count
            yield records


def is_array(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def _array(stream: IO[bytes], start: bytes, file: InputFile, request: Request) -> Iterator[Records]:
    """Yield the items of a top-level array as records, without loading the whole array.

    `start` is what has already been read from `stream`.
    """
    scanner, number = Scanner(), 0
    unfinished, opened = bytearray(), False
    blocks = itertools.chain([start], iter(lambda: stream.read(request.block_bytes), b""))
    for block in filter(None, blocks):
        positions, characters, depths = scanner.scan(block)
        # The array's own brackets, and the commas between its items.
        top_level = (depths < 1) | (
            (depths == 1) & (characters != ord("]")) & (characters != ord("}"))
        )
        items, begin, closed = [], 0, False
        for position, depth in zip(
            positions[top_level].tolist(), depths[top_level].tolist(), strict=True
        ):
            if opened:
                items.append(bytes(unfinished + block[begin:position]))
            unfinished, opened, begin = bytearray(), True, position + 1
            if closed := depth < 1:
                break
        unfinished += block[begin:]
        if max(len(unfinished), *map(len, items), 0) > LARGEST_RECORD:
            raise too_large(file, f"item {number + 1}")
        if closed and any(rest.strip() for rest in itertools.chain([bytes(unfinished)], blocks)):
            raise TokenloomError(
                f"{file.location}: more follows the array, after item {number + len(items)}. "
                "A file must hold one array of objects, or one object on each line."
            )
        if closed and not number and len(items) == 1 and not items[0].strip():
            return
        yield parse(items, number, request, "item")
        number += len(items)
        if closed:
            return
    raise TokenloomError(
        f"{file.location}: the array stops halfway, in item {number + 1}. Copy or make it again."
    )
