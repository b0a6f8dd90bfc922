"""Reads Arrow files (Feather), and the Arrow streams that the `datasets` library saves."""

from collections.abc import Iterator

import pyarrow as pa

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.tables import check_schema, explaining, records_of

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_END_OF_STREAM = STREAM_MAGIC + bytes(4)


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    """Yield a range's records. A range owns the same share of the batches as of the bytes."""
    file, is_file = byte_range.file, byte_range.head.startswith(FILE_MAGIC)
    if byte_range.start and not is_file:
        return  # A stream has no index, so the first range reads all of it.
    with explaining(file, "Arrow"), file.open(sequential=True) as raw:
        source = mapped(file) if file.location.is_local else raw
        if is_file:
            reader = pa.ipc.open_file(source)
            count = reader.num_record_batches
            batch_numbers = range(
                -(-count * byte_range.start // file.size), -(-count * byte_range.stop // file.size)
            )
            batches = map(reader.get_batch, batch_numbers)
        else:
            # Without this check, a stream truncated between two batches would look complete.
            if (
                file.location.read(max(file.size - len(_END_OF_STREAM), 0), file.size)
                != _END_OF_STREAM
            ):
                raise pa.ArrowInvalid("it stops halfway")
            batches = reader = pa.ipc.open_stream(source)
        wanted, row = check_schema(file, reader.schema, request), 0
        for batch in filter(len, batches):
            for records in records_of(
                batch.select(wanted), row, file, reader.schema.names, request
            ):
                records.lines = len(records.text)
                yield records
            row += len(batch)


def rows_before(byte_range: Range) -> int:
    """The number of rows in the batches that earlier ranges own."""
    with explaining(byte_range.file, "Arrow"), byte_range.file.open() as raw:
        reader = pa.ipc.open_file(raw)
        first = -(-reader.num_record_batches * byte_range.start // byte_range.file.size)
        return sum(len(reader.get_batch(number)) for number in range(first))


def mapped(file: InputFile) -> pa.BufferReader:
    """Memory-map a local file, so that only the columns that are used take up memory."""
    return pa.BufferReader(pa.py_buffer(file.location.view(0, file.size)))
