"""Cuts a range of a file into lines. Only a newline ends one."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import LARGEST_RECORD, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.streams import is_plain
from tokenloom.terminal import size


def blocks_of_lines(
    stream: IO[bytes], where: Range, request: Request, start: bytes = b""
) -> Iterator[tuple[bytes, int]]:
    """Yields whole lines, each ended by a newline, and how many lines they stand for.

    `start` is what has already been read from a range that begins the file. A block that is blank
    throughout is only counted.
    """
    plain, step = is_plain(where.head, request.format.encoding), request.block_bytes
    if where.start:
        stream.seek(where.start - 1)
        while stream.tell() < where.stop and (piece := stream.readline(step)):
            if piece.endswith(b"\n"):
                break
    number = 0
    while True:
        left = where.stop - stream.tell() if plain else step
        if not (block := start + stream.read(max(min(left, step), 0))):
            return
        start = b""
        count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        end = block.rfind(b"\n") + 1
        lines = [] if block.isspace() else [memoryview(block)[:end]]
        if unfinished := block[end:]:
            line = unfinished + stream.readline(LARGEST_RECORD + 2 - len(unfinished))
            if len(line.removesuffix(b"\n")) > LARGEST_RECORD:
                raise too_large(where.file, f"line {lines_before(where) + number + count + 1}")
            is_whole_file = not (where.start or number or count or line.endswith(b"\n"))
            if is_whole_file and b"\r" in line.strip():
                raise TokenloomError(
                    f"{where.file.location}: its lines end in carriage returns alone. "
                    "Convert them to newlines, as `tr '\\r' '\\n'` does."
                )
            lines += [memoryview(line.removesuffix(b"\n")), memoryview(b"\n")]
            count += 1
        number += count
        yield b"".join(lines), count


def split(lines: bytes) -> list[bytes]:
    return lines.split(b"\n")[:-1]


def lines_before(where: Range) -> int:
    if not where.start:
        return 0
    cuts = [*range(0, where.start - 1, 2**24), where.start - 1]
    return 1 + sum(block.count(b"\n") for block in map(where.file.location.read, cuts, cuts[1:]))


def too_large(file: InputFile, place: str) -> TokenloomError:
    """Never skipped: the record may have no end."""
    return TokenloomError(
        f"{file.location}, {place}: the record is larger than the limit of {size(LARGEST_RECORD)}. "
        "Check the file's format, or split the record."
    )
