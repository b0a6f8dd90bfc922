"""Reads JSON: an object on each line, an array, indented objects, or a list in an object's field."""

import codecs
import functools
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import IO, Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.arrays import to_strings
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import (
    CHAT_FIELDS,
    LARGEST_RECORD,
    Bad,
    Column,
    Records,
    Request,
    advice_on_chats,
    in_batches,
    kind_of,
    not_text,
)
from tokenloom.readers.file import ByteRange, InputFile, too_large
from tokenloom.readers.formats import json_items
from tokenloom.readers.formats.base import InputFormat, Region
from tokenloom.readers.formats.json_items import is_deeper_than
from tokenloom.readers.formats.lines import LineRegion, blocks_of_lines, lines_before, split_lines
from tokenloom.readers.formats.streams import is_plain, open_text
from tokenloom.readers.values import DEEPEST, room_to_recurse, without_surrogates
from tokenloom.terminal import some

_Layout = Literal["lines", "array", "objects", "one line"]
"""`objects` follow each other without regard to lines. `one line` is all that the start of the
file shows: it is read as lines, unless it turns out to be a single object around the records."""

_PEEK = 2**20
"""The most that is read to tell a file's layout."""
# Within one JSON value, a "{" never follows a "}".
_EVIDENT = re.compile(rb"\s*([^{\s]|\{[^\n]*\}[ \t\r]*\n\s*\{)")
_FIRST_FIELD = re.compile(rb'\s*(\[\s*)?\{\s*"')
_INDENTED = re.compile(rb'\{[ \t]*[\r\n]\s*"')


class Json(InputFormat):
    name = "json"
    extensions = ("jsonl", "ndjson", "json")

    def read(self, byte_range: ByteRange, request: Request) -> Iterator[Records]:
        file = byte_range.file
        plain = is_plain(byte_range.head, request.format.encoding)
        layout = _layout_of_plain(byte_range, request) if plain else None
        if byte_range.start:
            if layout not in ("lines", "one line"):
                return  # Only uncompressed lines can be read from an offset.
            layout = "lines"
        with open_text(byte_range, request.format) as stream:
            start = b"" if plain else _peek(stream)
            layout = layout or _layout(start, request)
            field = request.format.records
            if not field and layout in ("objects", "one line"):
                field = _field_of_records(byte_range, request, layout == "one line")
            blocks = chain([start], iter(lambda: stream.read(request.block_bytes), b""))
            if layout == "array":
                yield from _parsed(json_items.of_array(blocks), file, request)
            elif field:
                yield from _parsed(json_items.of_field(blocks, field), file, request)
            elif layout == "objects":
                yield from _parsed(json_items.objects(blocks), file, request)
            else:
                number = 0
                for lines, count in blocks_of_lines(stream, byte_range, request, start):
                    number += count
                    yield replace(parse_lines(lines, count, number, request), lines=count)

    def sample(self, whole: ByteRange, request: Request) -> list[Region[ByteRange]]:
        plain = is_plain(whole.head, request.format.encoding)
        if not plain or _layout_of_plain(whole, request) != "lines":
            return []
        # From this preamble, `read` sees that the layout is lines.
        return [LineRegion(whole, self.read, "lines", whole.file.size, preamble=b"{}\n{}\n")]

    def positions_before(self, byte_range: ByteRange, request: Request) -> int:
        return lines_before(byte_range)

    def recognises(self, head: bytes) -> bool:
        return bool(_FIRST_FIELD.match(head))


def _layout_of_plain(byte_range: ByteRange, request: Request) -> _Layout:
    """The layout of an uncompressed file. All of its ranges find the same."""
    if _EVIDENT.match(byte_range.head.removeprefix(codecs.BOM_UTF8)):
        return _layout(byte_range.head, request)
    file = byte_range.file  # Opening one without ranges would download all of it.
    with file.open() if file.has_ranges else io.BytesIO(file.head(4 * _PEEK)) as raw:
        return _layout(_peek(raw), request)


def _peek(stream: IO[bytes]) -> bytes:
    """Read as much of a stream's start as it takes to tell the layout."""
    start = b""
    while len(start) < _PEEK and not _EVIDENT.match(start.removeprefix(codecs.BOM_UTF8)):
        if not (more := stream.read(max(3 * len(start), 1024))):
            break
        start += more
    return start


def _layout(start: bytes, request: Request) -> _Layout:
    """The layout of a file that begins with `start`. A broken first line is still one of `lines`."""
    text = start.removeprefix(codecs.BOM_UTF8).strip()
    if text.startswith(b"["):
        return "array"
    if request.format.records or _INDENTED.match(text):
        return "objects"
    if not text or _EVIDENT.match(text):
        return "lines"
    try:  # In Latin-1, any bytes can be decoded and keep their offsets.
        first, end = json.JSONDecoder().raw_decode(text.decode("latin-1"))
    except json.JSONDecodeError as error:
        if b"\n" not in text:
            return "one line"
        # A line that was cut short may run on into the next one, but no further.
        is_cut = error.pos >= len(text) or error.msg.startswith("Unterminated string")
        later_lines = len(re.findall(rb"\n[ \t\r]*\S", text[: error.pos]))
        return "objects" if is_cut or later_lines > 1 else "lines"
    except (ValueError, RecursionError):
        return "lines"
    if b"\n" in text:
        return "objects" if b"\n" in text[:end] else "lines"
    if rest := text[end:]:
        has_lines = b"\r" in rest and b"\n" not in start
        return "objects" if rest.lstrip().startswith(b"{") and not has_lines else "one line"
    return "lines" if first.keys() & request.needed else "one line"


def _field_of_records(byte_range: ByteRange, request: Request, is_one_line: bool) -> str | None:
    """The field with the list of records, if the file is one object and no record itself."""
    lists: dict[str, None] = {}
    with open_text(byte_range, request.format) as stream, suppress(json_items.CutShortError):
        blocks = iter(lambda: stream.read(2**16), b"")
        try:
            for name, item in json_items.fields(_first_line(blocks) if is_one_line else blocks):
                if name is None or name in request.needed:
                    return None
                if item.lstrip().startswith(b"{") and name not in CHAT_FIELDS:
                    lists[name] = None
        except json_items.BrokenError:
            return None
    if len(lists) > 1:
        names = some([json.dumps(name, ensure_ascii=False) for name in lists], 12)
        raise TokenloomError(
            f"{byte_range.file.location} has several lists of records: {names}. "
            "Choose one with the source's key format.records."
        )
    return next(iter(lists), None)


def _first_line(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The blocks of a file that has a single line. Raises if it has more."""
    is_ended = False
    for number, block in enumerate(blocks):
        line, newline, rest = (block if number else block.lstrip()).partition(b"\n")
        if rest.strip() or (is_ended and line.strip()):
            raise json_items.BrokenError
        is_ended |= bool(newline)
        yield line


def _parsed(items: Iterable[bytes], file: InputFile, request: Request) -> Iterator[Records]:
    for first, batch in in_batches(_checked(items, file), len, request.block_bytes):
        yield _parse(batch, first, request, "item")


def _checked(items: Iterable[bytes], file: InputFile) -> Iterator[bytes]:
    """The items, with errors that name their place. If the first is a string, each string is a text."""
    count = 0
    has_strings = False
    try:
        for item in items:
            if len(item) > LARGEST_RECORD:
                raise too_large(file, f"item {count + 1}")
            if (has_strings or not count) and item.lstrip().startswith(b'"'):
                item = b'{"text":%b}' % item
                has_strings = True
            yield item
            count += 1
    except json_items.BrokenError as error:
        cause, remedy = error.args
        raise TokenloomError(f"{file.location}: {cause}, after item {count}. {remedy}.") from None
    except json_items.CutShortError as error:
        raise TokenloomError(
            f"{file.location}: the {error} stops halfway, in item {count + 1}. Copy or make it again."
        ) from None


def parse_lines(lines: bytes, count: int, stop: int, request: Request) -> Records:
    """Parse a block of JSON Lines that covers the `count` lines before position `stop`."""
    if records := _parse_fast(lines, count, stop - count, request):
        return records
    items = split_lines(lines)
    return _parse(items, stop - len(items), request, "line")


def _parse_fast(lines: bytes, count: int, first: int, request: Request) -> Records | None:
    """Parse with a compiled kernel, or return None if any line needs the general `_parse`."""
    if not request.is_large or not request.text or request.text in request.columns:
        return None
    from tokenloom.kernels.json_strings import lift

    _, decoder = _decoder(request.wanted, request.text)
    if not decoder or not (lifted := lift(lines, count, request.text.encode())):
        return None
    strings, offsets, rest = lifted
    text = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(strings))
    try:
        text.validate(full=True)
        rows = decoder.decode_lines(rest)
    except (ValueError, RecursionError):
        return None
    columns = _columns(rows, request, request.columns)
    positions = np.arange(first, first + count)
    return Records(text, columns, positions, fields=lambda row: _fields(split_lines(lines)[row]))


def _parse(items: list[bytes], first: int, request: Request, noun: str) -> Records:
    """Parse one JSON object from each item, where the first is at position `first`.

    Blank lines are left out. An item that the fast decoder rejects gets a lenient second try.
    """
    if request.also:
        request = request.including({name for item in items for name in _fields(item)})
    names = request.wanted
    row_type, decoder = _decoder(names, request.text)
    decode = decoder.decode if decoder else _always_fail
    text_of = attrgetter(f"c{names.index(request.text)}") if request.text else lambda row: ""
    rows: list[Any] = []
    blank = []
    bad = {}
    repaired = []
    for number, item in enumerate(items):
        try:
            row = decode(item)
            # From Python 3.12, the decoder itself goes deeper than the limit. Text is not nesting.
            is_long = len(item) > 2 * DEEPEST and len(item) - len(text_of(row)) > 2 * DEEPEST
            if is_long and _is_too_deep(item):
                raise RecursionError
            rows.append(row)
        except (ValueError, RecursionError):
            if noun == "line" and not item.strip():
                blank.append(number)
                continue
            with room_to_recurse():
                record = _parse_leniently(item, request.text)
                if isinstance(record, Bad):
                    bad[len(rows)] = record
                    values = [""] if request.text else []
                else:
                    raw = [record.get(name) for name in names]
                    values = without_surrogates(raw)
                    if values != raw:
                        repaired.append(len(rows))
            rows.append(row_type(*values))

    columns = _columns(rows, request, names)
    text = to_strings(
        list(map(str.encode, columns[request.text] if request.text else [""] * len(rows)))
    )
    positions = np.delete(np.arange(first, first + len(items)), blank)

    def fields(row: int) -> list[str]:
        return _fields(items[positions[row] - first])

    columns = {name: columns[name] for name in request.columns}
    return Records(text, columns, positions, bad, repaired, noun=noun, fields=fields)


def _columns(rows: list[Any], request: Request, names: tuple[str, ...]) -> dict[str, Column]:
    return {name: list(map(attrgetter(f"c{request.wanted.index(name)}"), rows)) for name in names}


def _fields(item: bytes) -> list[str]:
    with suppress(ValueError, RecursionError):
        return list(msgspec.json.decode(item, type=dict[str, msgspec.Raw]))
    with suppress(ValueError, RecursionError, AttributeError):
        return list(json.loads(item).keys())
    return []


@functools.cache
def _decoder(names: tuple[str, ...], text: str | None) -> tuple[Any, Any]:
    """A msgspec struct with the fields `c0`, `c1`, ... for `names`, and its decoder or None."""
    fields: list[Any] = [
        (f"c{n}", str) if name == text else (f"c{n}", Any, None) for n, name in enumerate(names)
    ]
    rename = {f"c{n}": name for n, name in enumerate(names)}
    try:
        row_type = msgspec.defstruct("Record", fields, rename=rename, gc=False)
    except ValueError:  # msgspec takes no name with a quote or a backslash in it.
        return msgspec.defstruct("Record", fields), None
    return row_type, msgspec.json.Decoder(row_type)


def _always_fail(item: bytes) -> Any:
    raise ValueError


def _is_too_deep(item: bytes) -> bool:
    return item.count(b"[") + item.count(b"{") > DEEPEST and is_deeper_than(item, DEEPEST)


def _parse_leniently(item: bytes, text: str | None) -> dict[str, Any] | Bad:
    """Parse with Python's `json`, which allows NaN and lone surrogates, or say what is wrong."""
    if _is_too_deep(item):
        return Bad.of(f"the record is nested deeper than the limit of {DEEPEST:,}", item)
    try:
        # Files joined by `cat` have their byte order marks in the middle.
        record = json.loads(item.decode("utf-8-sig"), parse_int=_integer)
    except UnicodeDecodeError as error:
        remedy = "Save the file as UTF-8, give the source's format.encoding"
        return Bad.of(f"byte {error.start + 1} of the record is not valid UTF-8", item, remedy)
    except json.JSONDecodeError as error:
        if item.strip() == b"{":
            remedy = "Write each object on one line, or all of them in one array (`jq -c` does it)"
            return Bad.of("an object is spread over several lines", item, remedy)
        if b"\0" in item[:2]:
            remedy = "Save the file as UTF-8, give the source's format.encoding"
            return Bad.of("this looks like UTF-16 without a byte order mark", item, remedy)
        cause = error.msg.removesuffix(" at")
        return Bad.of(f"not valid JSON ({cause} at character {error.pos + 1})", item)
    if not isinstance(record, dict):
        return Bad.of(f"the record is {kind_of(record)}, not an object", item)
    if text and text not in record:
        return Bad.lacking(text, list(record), item)
    if text and not isinstance(record[text], str):
        return Bad.of(not_text(text, record[text]), item, advice_on_chats([text]) or Bad.remedy)
    return record


def _integer(digits: str) -> int | float:
    # Python refuses to convert more digits than this, because it takes quadratic time.
    return int(digits) if len(digits) <= 4300 else float(digits)
