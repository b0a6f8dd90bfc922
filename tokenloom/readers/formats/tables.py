"""Turns Arrow batches, from Parquet or from Arrow files, into records."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import LARGEST_RECORD, Bad, Column, Records, Request, not_text
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats.lines import too_large
from tokenloom.terminal import some

_TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
    pa.null(),
)


@contextmanager
def explaining(file: InputFile, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TokenloomError(
            f"{file.location}: not a whole {kind} file ({cause}). Copy or make it again."
        ) from None


def check_schema(file: InputFile, schema: pa.Schema, request: Request) -> list[str]:
    """The wanted columns that the file has."""
    text = request.text
    if twice := [name for name in request.wanted if schema.names.count(name) > 1]:
        problem = f'several columns are named "{twice[0]}"'
    elif text and text not in schema.names:
        problem = f'there is no column "{text}"'
    elif text and _value_type(schema.field(text).type) not in _TEXT_TYPES:
        problem = f'the column "{text}" holds {schema.field(text).type}, not text'
    else:
        return [name for name in schema.names if name in request.wanted]
    raise TokenloomError(
        f"{file.location}: {problem}. The columns are {some(schema.names, 12)}: "
        "choose one with --text, or the source's key `text`."
    )


def records_of(
    batch: pa.RecordBatch, first: int, file: InputFile, names: list[str], request: Request
) -> Iterator[Records]:
    """In blocks, so that text which a dictionary holds once is never all spelt out at a time."""
    for name in batch.schema.names:
        column = batch[name]
        # Text is checked below, where a bad record can be told from its neighbours.
        (_as_binary(column) if name == request.text else column).validate(full=True)
    sizes = (
        _sizes(batch[request.text])
        if request.text
        else np.full(len(batch), batch.nbytes // len(batch))
    )
    if sizes.max() > LARGEST_RECORD:
        raise too_large(file, f"row {first + sizes.argmax() + 1}")
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // request.block_bytes)) + 1
    for start, stop in zip([0, *cuts], [*cuts, len(batch)], strict=True):
        block, count = batch.slice(start, stop - start), stop - start
        text, bad = _text(block[request.text] if request.text else pa.repeat("", count), request)
        columns: dict[str, Column] = {
            name: _simple(block[name]) if name in block.schema.names else [None] * count
            for name in request.columns
        }
        if request.text in columns:
            columns[request.text] = text
        marks = np.arange(first + start, first + stop)
        yield Records(text, columns, marks, bad, noun="row", fields=lambda row: names)


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _as_binary(column: pa.Array) -> pa.Array:
    """The same buffers, with no claim to be UTF-8."""
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _as_binary(column.dictionary))
    binary = dict(zip(_TEXT_TYPES[:3], _TEXT_TYPES[3:], strict=False)).get(column.type)
    return column.view(binary) if binary else column


def _sizes(column: pa.Array) -> Ints:
    if pa.types.is_dictionary(column.type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_binary())).take(column.indices)
    else:
        lengths = pc.binary_length(column.cast(pa.large_binary()))
    return np.asarray(lengths.fill_null(0))


def _simple(column: pa.Array) -> pa.Array:
    """The same values in a layout that every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        return _simple(column.dictionary).take(column.indices)
    if column.type in (pa.string(), pa.string_view()):
        return column.cast(pa.large_string())
    return (
        column.cast(pa.large_binary()) if column.type in (pa.binary(), pa.binary_view()) else column
    )


def _text(column: pa.Array, request: Request) -> tuple[pa.LargeStringArray, dict[int, Bad]]:
    # Neither format promises that a string column is UTF-8; a cast from binary checks it.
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
        except AttributeError:
            texts.append("")
            bad[row] = Bad(not_text(str(request.text), None))
        except UnicodeDecodeError:
            texts.append("")
            bad[row] = Bad.of(f'"{request.text}" is not valid UTF-8', value)
    return pa.array(texts, pa.large_string()), bad
