"""Reads Parquet. A range owns the row groups that begin in it, so planning opens no file."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.tables import check_schema, explaining, records_of

MAGIC = b"PAR1"
_MAX_BATCH_ROWS = 8192
_SMALL_CHUNK = 2**26


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    with explaining(byte_range.file, "Parquet"), byte_range.file.open() as raw:
        open_as = partial(
            pq.ParquetFile,
            raw,
            buffer_size=2**23,
            pre_buffer=False,
            binary_type=pa.large_binary(),
            page_checksum_verification=True,
        )
        file = open_as()
        names = file.schema_arrow.names
        wanted = check_schema(byte_range.file, file.schema_arrow, request)
        paths = [file.schema.column(n).path for n in range(len(file.schema))]
        text_index = paths.index(request.text) if request.text in paths else None
        dictionary_file = open_as(
            metadata=file.metadata, read_dictionary=None if text_index is None else [request.text]
        )

        total = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            row, total = total, total + group.num_rows
            offset = start_of(group, byte_range.file)
            if not group.num_rows or not byte_range.start <= offset < byte_range.stop:
                continue
            # A small dictionary-encoded chunk can expand to any amount of text, so it is read
            # still encoded. For other chunks, the stored size predicts the size in memory.
            chunk = group.column(text_index or 0)
            if (
                text_index is not None
                and chunk.has_dictionary_page
                and chunk.total_uncompressed_size < _SMALL_CHUNK
            ):
                reader, rows = dictionary_file, _MAX_BATCH_ROWS
            else:
                reader = file
                rows = request.block_bytes * group.num_rows // max(group.total_byte_size, 1)
            for batch in reader.iter_batches(
                min(max(rows, 1), _MAX_BATCH_ROWS), [number], wanted, False
            ):
                yield from records_of(batch, row, byte_range.file, names, request)
                row += len(batch)
            if row != total:
                raise pa.ArrowInvalid(f"row group {number} does not hold the rows that it declares")


def start_of(group: pq.RowGroupMetaData, file: InputFile) -> int:
    """The byte offset that decides which range owns a row group. It is always inside the file."""
    return min(max(group.column(0).data_page_offset, 0), file.size - 1)
