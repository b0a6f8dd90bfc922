"""Arrow files (Feather), and the Arrow streams that `datasets` saves."""

from collections.abc import Iterator

import pyarrow as pa

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.tables import check_schema, explaining, records_of

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_END_OF_STREAM = STREAM_MAGIC + bytes(4)


def read(where: Range, request: Request) -> Iterator[Records]:
    """A range holds the batches whose turn it is, by their share of the file."""
    file, is_file = where.file, where.head.startswith(FILE_MAGIC)
    if where.start and not is_file:
        return  # A stream has no index, so the first range reads all of it.
    with explaining(file, "Arrow"), file.open(sequential=True) as raw:
        source = mapped(file) if file.location.is_local else raw
        if is_file:
            reader = pa.ipc.open_file(source)
            count = reader.num_record_batches
            own = range(-(-count * where.start // file.size), -(-count * where.stop // file.size))
            batches = map(reader.get_batch, own)
        else:
            # A stream that is cut between two batches would otherwise look whole.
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


def rows_before(where: Range) -> int:
    with explaining(where.file, "Arrow"), where.file.open() as raw:
        reader = pa.ipc.open_file(raw)
        first = -(-reader.num_record_batches * where.start // where.file.size)
        return sum(len(reader.get_batch(number)) for number in range(first))


def mapped(file: InputFile) -> pa.BufferReader:
    """A local file, of which a batch then takes no more memory than the columns that are used."""
    return pa.BufferReader(pa.py_buffer(file.location.view(0, file.size)))
