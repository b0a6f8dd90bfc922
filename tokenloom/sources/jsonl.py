"""JSON Lines. Only a newline ends a record, and only the fields that the job uses are decoded."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.errors import TokenloomError
from tokenloom.sources.base import Column, Records, Request, Span
from tokenloom.sources.compression import is_plain, open_text
from tokenloom.terminal import size, some

LONGEST_LINE = 2**28
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {dict: "an object", list: "an array", bool: "true or false", str: "a string"}


class _BadRecordError(Exception):
    pass


def read(span: Span, head: bytes, request: Request) -> Iterator[Records]:
    """Marks are line numbers, counted from the span's first line."""
    plain = is_plain(head)
    if span.start and not plain:
        return  # The first span reads the whole of a file that cannot be entered halfway.
    with open_text(span.file, head) as stream:
        if span.start:
            _skip_to_line(stream, span, request.block_bytes)
        first_line = 0
        while True:
            left = span.stop - stream.tell() if plain else request.block_bytes
            if left <= 0 or not (block := stream.read(min(left, request.block_bytes))):
                return
            lines = block.split(b"\n")
            if unfinished := lines.pop():
                lines.append(unfinished + stream.readline(LONGEST_LINE))
                if len(lines[-1]) > LONGEST_LINE:
                    raise TokenloomError(
                        f"{span.file.location}, {locate(span, first_line + len(lines) - 1)}: the "
                        f"line is longer than {size(LONGEST_LINE)}. Is this really JSON Lines?"
                    )
            yield _parse(lines, first_line, request)
            first_line += len(lines)


def locate(span: Span, mark: int) -> str:
    # Only an error pays for counting the lines before the span.
    location, before = span.file.location, 0
    if span.start:
        cuts = [*range(0, span.start - 1, 2**24), span.start - 1]
        before = 1 + sum(block.count(b"\n") for block in map(location.read, cuts, cuts[1:]))
    return f"line {before + mark + 1}"


def _skip_to_line(stream: IO[bytes], span: Span, step: int) -> None:
    stream.seek(span.start - 1)
    while stream.tell() < span.stop and (piece := stream.readline(step)):
        if piece.endswith(b"\n"):
            return


@functools.cache
def _decoder(text: str, columns: tuple[str, ...]) -> Callable[[bytes], Any]:
    """Decodes a line to an object with `text`, and `c0`, `c1`, ... for the other columns."""
    names = {"text": text} | {f"c{n}": name for n, name in enumerate(columns)}
    fields: list[Any] = [("text", str), *((f"c{n}", Any, None) for n in range(len(columns)))]
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields, rename=names, gc=False)).decode


def _parse(lines: list[bytes], first_line: int, request: Request) -> Records:
    others = tuple(name for name in request.columns if name != request.text)
    decode = _decoder(request.text, others)
    rows: list[Any] = []
    blank, bad, repaired = [], {}, []
    for number, line in enumerate(lines):
        try:
            rows.append(decode(line))
        except (ValueError, RecursionError):
            if not line.strip():
                blank.append(number)
                continue
            row = decode(msgspec.json.encode({request.text: ""}))
            try:
                record = _parse_leniently(line, request.text)
                row.text, surrogates = _SURROGATE.subn("\ufffd", record[request.text])
                if surrogates:
                    repaired.append(len(rows))
                for n, name in enumerate(others):
                    setattr(row, f"c{n}", _without_surrogates(record.get(name)))
            except (_BadRecordError, RecursionError) as error:
                deep = isinstance(error, RecursionError)
                bad[len(rows)] = "the record is nested too deeply" if deep else str(error)
            rows.append(row)

    text = pa.array([row.text for row in rows], pa.large_string())
    columns: dict[str, Column] = {
        name: [getattr(row, f"c{n}") for row in rows] for n, name in enumerate(others)
    }
    if request.text in request.columns:
        columns[request.text] = text
    marks = np.delete(np.arange(first_line, first_line + len(lines)), blank)
    return Records(text, columns, marks, bad, repaired)


def _parse_leniently(line: bytes, text: str) -> dict[str, Any]:
    """Accepts what Python writes (NaN, huge integers, lone surrogates), or says what is wrong."""
    try:
        # Files joined by `cat` have their byte order marks in the middle.
        record = json.loads(line.decode("utf-8-sig"), parse_int=_integer)
    except UnicodeDecodeError as error:
        raise _BadRecordError(f"byte {error.start + 1} of the line is not valid UTF-8") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise _BadRecordError(f"not valid JSON ({cause} at column {error.pos + 1})") from None
    if not isinstance(record, dict):
        raise _BadRecordError(f"the line holds {_kind(record)}, not an object")
    if text not in record:
        fields = some([json.dumps(name) for name in record], 12) or "no fields"
        raise _BadRecordError(f'there is no "{text}"; the record has {fields}')
    if record[text] is None:
        raise _BadRecordError(f'"{text}" is null')
    if not isinstance(record[text], str):
        raise _BadRecordError(f'"{text}" is {_kind(record[text])}, not a string')
    return record


def _integer(digits: str) -> int | float:
    # Python refuses to convert more digits than this, because it takes quadratic time.
    return int(digits) if len(digits) <= 4300 else float(digits)


def _kind(value: Any) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(v) for key, v in value.items()}
    if isinstance(value, list):
        return list(map(_without_surrogates, value))
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
