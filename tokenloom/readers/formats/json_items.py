"""Cuts JSON that is not in lines into its items, from blocks of bytes, without parsing it.

An item that is over the size limit is the last one, and may be incomplete.
"""

import json
import re
from collections.abc import Iterable, Iterator

from tokenloom.readers.base import LARGEST_RECORD
from tokenloom.readers.formats.json_structure import Scanner

_KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*")\s*:')


class BrokenError(Exception):
    """The JSON does not have the expected structure. The arguments are the cause and the remedy."""


class CutShortError(Exception):
    """The JSON ends in the middle of what the argument names."""


def of_array(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The items of the one array that a file holds."""
    pieces = _pieces(blocks, 1)
    next(pieces)
    for number, (text, mark, depth) in enumerate(pieces):
        if not mark and len(text) <= LARGEST_RECORD:
            raise CutShortError("array")
        if number or depth or text.strip():
            yield text
        if not depth:
            break
    if any(text.strip() or mark for text, mark, _ in pieces):
        remedy = "A file must hold one array of objects, or one object on each line"
        raise BrokenError("more follows the array", remedy)


def objects(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The objects of a file that holds one after another."""
    item = bytearray()
    for text, mark, depth in _pieces(blocks, 1):
        item += text + mark
        if depth < 0 or (mark == b"," and not depth):
            remedy = "Remove it, or put the objects in an array"
            raise BrokenError(f'there is a stray "{mark.decode()}"', remedy)
        if len(item) > LARGEST_RECORD or (mark and not depth):
            yield bytes(item)
            item.clear()
    if item.strip():
        raise CutShortError("file")


def of_field(blocks: Iterable[bytes], field: str) -> Iterator[bytes]:
    """The items of the list in a field, of each object that a file holds."""
    names, is_found = list[str](), False
    for name, item in fields(blocks, ends=True):
        if name is None:
            if not is_found:
                remedy = f"Its fields are {json.dumps(names[:12])[1:-1]}: see format.records"
                raise BrokenError(f'an object has no list "{field}"', remedy)
            names, is_found = [], False
        elif len(item) > LARGEST_RECORD or (name == field and item not in (b"", b"[")):
            yield item
        elif item in (b"", b"["):
            names.append(name)
            is_found |= name == field and item == b"["


def fields(blocks: Iterable[bytes], ends: bool = False) -> Iterator[tuple[str | None, bytes]]:
    """Yield each top-level field's name: with "[" and then each item if it is a list, or with "".

    A name of None comes between two objects, and with `ends` also after the last.
    """
    name, before, is_list, count = "", 0, False, 0
    for text, mark, depth in _pieces(blocks, 2):
        if len(text) > LARGEST_RECORD:
            yield name, text
        elif not before:
            if text.strip() or mark not in (b"{", b""):
                raise BrokenError("there is something other than an object", "Check format.records")
            if count and (mark or ends):
                yield None, b""
            count += 1
        elif not mark:
            raise CutShortError("file")
        elif before == 1 and text.strip():
            try:
                name, is_list = json.loads((_KEY.match(text) or [b"", b""])[1]), mark == b"["
            except ValueError:
                raise BrokenError("a field has no valid name", "Fix the file") from None
            yield name, b"[" * is_list
        elif before == 2 and is_list and text.strip():
            yield name, text
        before = depth


def _pieces(blocks: Iterable[bytes], level: int) -> Iterator[tuple[bytes, bytes, int]]:
    """Cut at the brackets and commas of the outer `level` levels.

    Yields the text before each, the mark itself, and the depth after it. The last text has no mark.
    """
    scanner, unfinished, depth = Scanner(), bytearray(), 0
    for block in filter(None, blocks):
        positions, marks, depths = scanner.scan(block)
        is_outer, begin = depths + ((marks == ord("]")) | (marks == ord("}"))) <= level, 0
        for at, depth in zip(positions[is_outer].tolist(), depths[is_outer].tolist(), strict=True):
            yield bytes(unfinished + block[begin:at]), block[at : at + 1], depth
            unfinished, begin = bytearray(), at + 1
        unfinished += block[begin:]
        if len(unfinished) > LARGEST_RECORD:
            break
    yield bytes(unfinished), b"", depth
