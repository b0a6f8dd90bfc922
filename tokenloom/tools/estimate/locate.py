"""Lays a source's input along a line, and finds the stretch that holds a point of it."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.arrays import offsets_of
from tokenloom.readers import detect
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats import arrow, json_file, parquet, streams
from tokenloom.readers.formats.tables import explaining
from tokenloom.readers.plan import Inputs
from tokenloom.readers.spans import FileSpan
from tokenloom.tools.estimate.stretches import Batch, Lines, OwnUnit, RowGroup, Stretch, WholeFile

Locator = Callable[[float], Stretch]
"""Given a position in one file."""


class Line:
    """Files follow one another, each as long as its size. A user's units are each 1 long."""

    def __init__(self, inputs: Inputs, tile: int) -> None:
        self._inputs, self.tile = inputs, tile
        """The bytes in a stretch of a file that can be entered anywhere."""
        self._edges = offsets_of([file.size for file in inputs.files] or [1] * len(inputs.units))
        self._locator = cache(self._open)
        self.length = int(self._edges[-1])

    def at(self, point: float) -> Stretch:
        point = min(point, np.nextafter(self.length, 0))
        number = int(np.searchsorted(self._edges, point, "right")) - 1
        if not self._inputs.files:
            return OwnUnit(self._inputs.units[number].spans[0], number)
        return self._locator(number)(point - self._edges[number])

    def _open(self, number: int) -> Locator:
        file, request = self._inputs.files[number], self._inputs.request
        where = Range(file, 0, file.size, file.head(detect.HEAD_BYTES))
        kind, per = detect.kind_of_file(where, request), request.format.per or "file"
        if kind == "parquet":
            return _row_groups(file)
        if kind == "arrow" and where.head.startswith(arrow.FILE_MAGIC):
            return _batches_of_file(file)
        if kind == "arrow" and file.location.is_local:
            return _batches_of_stream(file)
        has_lines = {"json": not json_file.is_array(where.head), "text": per == "line"}.get(kind)
        if has_lines and streams.is_plain(where.head, request.format.encoding):
            return partial(self._lines, where)
        return lambda position: WholeFile(where, kind == "text" and per == "file")

    def _lines(self, where: Range, position: float) -> Stretch:
        size = where.file.size
        count = -(-size // self.tile)
        number = (int(position) * count + count - 1) // size
        start, stop = size * number // count, size * (number + 1) // count
        return Lines(replace(where, start=start, stop=stop))


def _row_groups(file: InputFile) -> Locator:
    """They share the file by their size before compression, which is nearer to their text's."""
    with explaining(file, "Parquet"), file.open() as raw:
        metadata = pq.read_metadata(raw)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        total = sum(group.total_byte_size + 1 for group in groups if group.num_rows)
        found = [
            RowGroup(
                FileSpan(file, begins, begins + 1),
                file.size * (group.total_byte_size + 1) / total,
                group.num_rows,
                group.total_byte_size,
            )
            for group in groups
            if group.num_rows
            for begins in [parquet.start_of(group, file)]
        ] or [_without_rows(file)]
    ends = np.cumsum([group.size for group in found])[:-1]
    return lambda position: found[np.searchsorted(ends, position, "right")]


def _batches_of_file(file: InputFile) -> Locator:
    """Nothing tells their sizes, so they share the file equally."""

    def opened(use: Callable[[Any], Any]) -> Any:
        with explaining(file, "Arrow"), file.open() as raw:
            return use(pa.ipc.open_file(arrow.mapped(file) if file.location.is_local else raw))

    def find(position: float) -> Stretch:
        number = int(position * count / file.size)
        span = FileSpan(file, file.size * number // count, file.size * (number + 1) // count)
        load = partial(opened, lambda reader: reader.get_batch(number))
        return Batch(span, number, file.size / count, 0, load)

    count = opened(lambda reader: reader.num_record_batches)
    return find if count else lambda position: _without_rows(file)


def _batches_of_stream(file: InputFile) -> Locator:
    """A stream has no index, but to skip through a mapped one touches little of it."""

    def load(number: int) -> pa.RecordBatch:
        return next(itertools.islice(pa.ipc.open_stream(arrow.mapped(file)), number, None))

    def find(position: float) -> Stretch:
        number = int(np.searchsorted(edges[1:-1], position, "right"))
        span, size = FileSpan(file, 0, file.size), float(edges[number + 1] - edges[number])
        return Batch(span, number, size, int(rows[number]), partial(load, number))

    with explaining(file, "Arrow"):
        found = [(len(batch), batch.nbytes + 1) for batch in pa.ipc.open_stream(arrow.mapped(file))]
    if not found:
        return lambda position: _without_rows(file)
    rows, ends = map(offsets_of, zip(*found, strict=True))
    edges = ends * (file.size / ends[-1])
    return find


def _without_rows(file: InputFile) -> RowGroup:
    return RowGroup(FileSpan(file, 0, file.size), file.size, 0, 0)
