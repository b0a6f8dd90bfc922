"""Cuts a byte range of a file into lines. A line feed ends a line, or a CR in a file with none."""

from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import LARGEST_RECORD, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.streams import is_plain
from tokenloom.terminal import size


def blocks_of_lines(
    stream: IO[bytes], byte_range: Range, request: Request, start: bytes = b""
) -> Iterator[tuple[bytes, int]]:
    """Yield blocks of whole lines, each with the number of lines that it covers.

    `start` is what has already been read, for a range at the start of the file. Blank lines are
    counted, but a block that has only blank lines leaves them out.
    """
    plain, step = is_plain(byte_range.head, request.format.encoding), request.block_bytes
    if byte_range.start:
        stream.seek(byte_range.start - 1)
        while stream.tell() < byte_range.stop and (piece := stream.readline(step)):
            if piece.endswith(b"\n"):
                break
    number = 0
    while True:
        left = byte_range.stop - stream.tell() if plain else step
        if not (block := start + stream.read(max(min(left, step), 0))):
            return
        start = b""
        count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        end = block.rfind(b"\n") + 1
        lines = [] if block.isspace() else [memoryview(block)[:end]]
        if unfinished := block[end:]:
            line = unfinished + stream.readline(LARGEST_RECORD + 2 - len(unfinished))
            is_whole_file = not (byte_range.start or number or count or line.endswith(b"\n"))
            if is_whole_file and b"\r" in line.strip():
                yield from _ended_by_returns(line, stream, byte_range.file, step)
                return
            if len(line.removesuffix(b"\n")) > LARGEST_RECORD:
                raise too_large(
                    byte_range.file, f"line {lines_before(byte_range) + number + count + 1}"
                )
            lines += [memoryview(line.removesuffix(b"\n")), memoryview(b"\n")]
            count += 1
        number += count
        yield b"".join(lines), count


def _ended_by_returns(
    start: bytes, stream: IO[bytes], file: InputFile, step: int
) -> Iterator[tuple[bytes, int]]:
    """`blocks_of_lines` for all of a file whose lines end in carriage returns alone."""
    held, unfinished, number = (start[n : n + step] for n in range(0, len(start), step)), b"", 0
    for block in chain(held, iter(lambda: stream.read(step), b"")):
        if b"\n" in block:  # Then another range would read what follows it.
            raise too_large(file, "line 1")
        lines, end, unfinished = (unfinished + block).rpartition(b"\r")
        if max(len(unfinished), len(lines.partition(b"\r")[0])) > LARGEST_RECORD:
            raise too_large(file, f"line {number + 1}")
        if end:
            number += (count := lines.count(b"\r") + 1)
            yield lines.replace(b"\r", b"\n") + b"\n", count
    if unfinished:
        yield unfinished + b"\n", 1


def split(lines: bytes) -> list[bytes]:
    return lines.split(b"\n")[:-1]


def lines_before(byte_range: Range) -> int:
    """The number of lines that begin before the range."""
    if not byte_range.start:
        return 0
    cuts = [*range(0, byte_range.start - 1, 2**24), byte_range.start - 1]
    return 1 + sum(
        block.count(b"\n") for block in map(byte_range.file.location.read, cuts, cuts[1:])
    )


def too_large(file: InputFile, place: str) -> TokenloomError:
    """The error for a record over the size limit. It is never skipped, as it may have no end."""
    return TokenloomError(
        f"{file.location}, {place}: the record is larger than the limit of {size(LARGEST_RECORD)}. "
        "Check the file's format, or split the record."
    )
