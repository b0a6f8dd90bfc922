"""Parquet. A span holds the row groups that begin in it, so planning opens no file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.errors import TokenloomError
from tokenloom.sources.base import Column, Records, Request, Span
from tokenloom.terminal import some

MAGIC = b"PAR1"
# A row group's size says little about its text once repeats are dictionary-encoded.
_MOST_ROWS = 8192
_TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
    pa.null(),
)


def read(span: Span, head: bytes, request: Request) -> Iterator[Records]:
    """Marks are row numbers in the file."""
    location = span.file.location
    try:
        with span.file.open() as raw:
            file = pq.ParquetFile(
                raw,
                buffer_size=2**23,
                pre_buffer=False,
                binary_type=pa.large_binary(),
                page_checksum_verification=True,
            )
            _check_text(span, file.schema_arrow, request.text)
            yield from _read_groups(file, span, request)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TokenloomError(
            f"{location}: not a whole Parquet file ({cause}). Copy or make it again."
        ) from None


def locate(span: Span, mark: int) -> str:
    return f"row {mark + 1}"


def _check_text(span: Span, schema: pa.Schema, text: str) -> None:
    if text not in schema.names:
        problem = f'there is no column "{text}"'
    elif schema.names.count(text) > 1:
        problem = f'several columns are named "{text}"'
    else:
        kind = schema.field(text).type
        if (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES:
            return
        problem = f'the column "{text}" holds {kind}, not text'
    raise TokenloomError(
        f"{span.file.location}: {problem}. The columns are {some(schema.names, 12)}: "
        "choose one with --text, or the source's key `text`."
    )


def _read_groups(file: pq.ParquetFile, span: Span, request: Request) -> Iterator[Records]:
    wanted = [name for name in file.schema_arrow.names if name in (request.text, *request.columns)]
    total = 0
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        row, total = total, total + group.num_rows
        begins = min(max(group.column(0).data_page_offset, 0), span.file.size - 1)
        if not group.num_rows or not span.start <= begins < span.stop:
            continue
        rows = request.block_bytes * group.num_rows // max(group.total_byte_size, 1)
        for batch in file.iter_batches(min(max(rows, 1), _MOST_ROWS), [number], wanted, False):
            text, bad = _text(batch[request.text], request.text)
            columns: dict[str, Column] = {
                name: _simple(batch[name]) if name in wanted else [None] * len(batch)
                for name in request.columns
            }
            yield Records(text, columns, np.arange(row, row + len(batch)), bad)
            row += len(batch)
        if row != total:
            raise pa.ArrowInvalid(f"row group {number} does not hold the rows that it declares")


def _simple(column: pa.Array) -> pa.Array:
    """The same values in a layout that every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        values = _simple(column.dictionary)
        return values.take(column.indices)
    if column.type in (pa.string(), pa.string_view()):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if column.type == pa.binary_view() else column


def _text(column: pa.Array, name: str) -> tuple[pa.LargeStringArray, dict[int, str]]:
    # Parquet does not promise that a string column is UTF-8; a cast from binary checks it.
    raw = _simple(column).cast(pa.large_binary())
    try:
        if not raw.null_count:
            return raw.cast(pa.large_string()), {}
    except pa.ArrowInvalid:
        pass
    texts, bad = [], {}
    for row, value in enumerate(raw.to_pylist()):
        try:
            texts.append(value.decode())
        except (AttributeError, UnicodeDecodeError):
            texts.append("")
            bad[row] = f'"{name}" is ' + ("null" if value is None else "not valid UTF-8")
    return pa.array(texts, pa.large_string()), bad
