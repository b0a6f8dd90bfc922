"""Parquet. A range holds the row groups that begin in it, so planning opens no file."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.tables import check_schema, explaining, records_of

MAGIC = b"PAR1"
_MOST_ROWS = 8192
_SMALL_CHUNK = 2**26


def read(where: Range, request: Request) -> Iterator[Records]:
    with explaining(where.file, "Parquet"), where.file.open() as raw:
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
        wanted = check_schema(where.file, file.schema_arrow, request)
        paths = [file.schema.column(n).path for n in range(len(file.schema))]
        text = paths.index(request.text) if request.text in paths else None
        coded = open_as(
            metadata=file.metadata, read_dictionary=None if text is None else [request.text]
        )

        total = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            row, total = total, total + group.num_rows
            begins = start_of(group, where.file)
            if not group.num_rows or not where.start <= begins < where.stop:
                continue
            # A small chunk may stand for any amount of text by repeating its dictionary's
            # entries, so it is read as it is stored. A large one's size is a fair guide.
            chunk = group.column(text or 0)
            if (
                text is not None
                and chunk.has_dictionary_page
                and chunk.total_uncompressed_size < _SMALL_CHUNK
            ):
                reader, rows = coded, _MOST_ROWS
            else:
                reader, rows = (
                    file,
                    request.block_bytes * group.num_rows // max(group.total_byte_size, 1),
                )
            for batch in reader.iter_batches(
                min(max(rows, 1), _MOST_ROWS), [number], wanted, False
            ):
                yield from records_of(batch, row, where.file, names, request)
                row += len(batch)
            if row != total:
                raise pa.ArrowInvalid(f"row group {number} does not hold the rows that it declares")


def start_of(group: pq.RowGroupMetaData, file: InputFile) -> int:
    """The byte that decides which range holds a row group. It is always inside the file."""
    return min(max(group.column(0).data_page_offset, 0), file.size - 1)
