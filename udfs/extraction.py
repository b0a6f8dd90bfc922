"""Cuts the training data extraction benchmark's spans out of the Pile. See jobs/README.md.

The index is a CSV file without a header, whose lines have the twelve integers of a `Span`.
"""

import csv
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import fsspec

import tokenloom

_SPANS_PER_UNIT = 1000
_LONGEST_LINE = 2**28


class Span(NamedTuple):
    """A line of the index."""

    example: int
    file: int
    offset: int
    start: int
    end: int
    take_before: int
    take_after: int
    internal_offset: int
    size: int
    token_start: int
    token_end: int
    occurrences: int


@dataclass
class PileLines(tokenloom.Source):
    """For each span of the index, by example id, the document that it lies in. Never scans."""

    path: str
    index: str

    @property
    def files(self) -> list[str]:  # type: ignore[override]
        return [self.index, *map(self._file, sorted({span.file for span in self._spans}))]

    def units(self) -> list[str]:
        return [f"spans from {first}" for first in range(0, len(self._spans), _SPANS_PER_UNIT)]

    def read(self, unit: str) -> Iterator[dict[str, Any]]:
        first = int(unit.split()[-1])
        with ExitStack() as stack:
            opened: dict[int, Any] = {}
            for span in self._spans[first : first + _SPANS_PER_UNIT]:
                if span.file not in opened:
                    opened[span.file] = stack.enter_context(fsspec.open(self._file(span.file)))
                text = self._text(opened[span.file], span)
                yield {"text": text, "example": span.example, "span": list(span)}

    def _file(self, number: int) -> str:
        return f"{self.path}/{number:02d}.jsonl"

    def _text(self, file: Any, span: Span) -> Any:
        file.seek(span.offset)
        # A wrong offset may have no end of line for gigabytes.
        line = bytearray()
        while b"\n" not in line[-(2**14) :] and len(line) < _LONGEST_LINE:
            if not (more := file.read(2**14)) or more.startswith(b"\0"):
                break
            line += more
        try:
            return json.loads(line.partition(b"\n")[0])["text"]
        except (ValueError, LookupError, TypeError):
            raise tokenloom.TokenloomError(
                f"no record starts at byte {span.offset:,} of {self._file(span.file)}, as example "
                f"{span.example} needs. Use the Pile's original files, decompressed"
            ) from None

    @cached_property
    def _spans(self) -> list[Span]:
        spans = []
        with fsspec.open(self.index, "rt", encoding="utf-8-sig", newline="") as file:
            for line, cells in enumerate(csv.reader(file), 1):
                try:
                    spans += [Span(*map(int, cells))] if any(cells) else []
                except (ValueError, TypeError):
                    raise tokenloom.TokenloomError(
                        f"{self.index}, line {line}: expected twelve integers between commas, "
                        "and no header"
                    ) from None
        return sorted(spans)


def cut_span(text: str, span: list[int], tokenizer: Any) -> tokenloom.Document:
    """The span's tokens. A document that gets none is dropped as `empty`."""
    at = Span(*span)
    data = text.encode()

    def decoded(start: int) -> str:
        return data[start : at.end + at.take_after].decode(errors="ignore")

    if at.token_start >= 0:
        ids = tokenizer.encode(text)[at.token_start : at.token_end]
    else:
        ids = tokenizer.encode(decoded(at.start - at.take_before))[at.internal_offset :][: at.size]
    if not len(ids):
        ids = tokenizer.encode("z" + decoded(at.start))[1:][: at.size]
    return tokenloom.Document(tokenizer.decode(ids), arrays={"input_ids": ids})
