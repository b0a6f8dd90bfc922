"""Reads Parquet. A range owns the row groups that begin in it, so planning opens no file."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import InputFile, Range
from tokenloom.readers.formats.tables import check_schema, explaining, records_of
from tokenloom.storage.remote import RangedFile

MAGIC = b"PAR1"
_MAX_BATCH_ROWS = 8192
_SMALL_CHUNK = 2**26
_BUFFER = 2**23
_SMALL_GAP = 2**12
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read(byte_range: Range, request: Request) -> Iterator[Records]:
    with explaining(byte_range.file, "Parquet"), _open(byte_range.file) as raw:
        open_as = partial(
            pq.ParquetFile,
            raw,
            buffer_size=_BUFFER,
            pre_buffer=False,
            binary_type=pa.large_binary(),
            page_checksum_verification=True,
        )
        is_cacheable = isinstance(raw, RangedFile) and byte_range.file.version
        file = open_as(metadata=_footer(byte_range.file) if is_cacheable else None)
        names = file.schema_arrow.names
        wanted = check_schema(byte_range.file, file.schema_arrow, request)
        paths = [file.schema.column(n).path for n in range(len(file.schema))]
        inner = tuple(f"{name}." for name in wanted)
        leaves = [n for n, path in enumerate(paths) if f"{path}.".startswith(inner)]
        strings = {request.text, *(f.name for f in file.schema_arrow if f.type in _STRINGS)}
        # With large strings, Arrow ignores `read_dictionary` unless the file has an Arrow schema.
        reopen = cache(partial(open_as, metadata=file.metadata, binary_type=pa.binary()))
        if isinstance(raw, RangedFile):
            raw.planned = _requests(file.metadata, byte_range, wanted)

        total = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            row, total = total, total + group.num_rows
            offset = start_of(group, byte_range.file)
            if not group.num_rows or not byte_range.start <= offset < byte_range.stop:
                continue
            # A small dictionary-encoded chunk can expand to any amount of text, so it is read
            # still encoded. For other chunks, the stored size predicts the size in memory.
            encoded, size = [], 1
            for chunk in map(group.column, leaves):
                is_small = chunk.total_uncompressed_size < _SMALL_CHUNK
                if chunk.path_in_schema in strings and chunk.has_dictionary_page and is_small:
                    encoded.append(chunk.path_in_schema)
                else:
                    size += chunk.total_uncompressed_size
            rows = min(max(request.block_bytes * group.num_rows // size, 1), _MAX_BATCH_ROWS)
            reader = reopen(read_dictionary=tuple(encoded)) if encoded else file
            for batch in reader.iter_batches(rows, [number], wanted, False):
                yield from records_of(batch, row, byte_range.file, names, request)
                row += len(batch)
            if row != total:
                raise pa.ArrowInvalid(f"row group {number} does not hold the rows that it declares")


def _open(file: InputFile) -> IO[bytes] | RangedFile:
    """Open a file with no read-ahead, which would download columns that are not wanted."""
    if file.location.is_local or file.content is not None or not file.has_ranges:
        return file.open()
    return RangedFile(file.location.read, file.size)


@lru_cache(maxsize=1)
def _footer(file: InputFile) -> pq.FileMetaData:
    """A remote file's footer. It may be megabytes, and a worker reads several ranges in a row."""
    return pq.read_metadata(_open(file))


def _requests(
    metadata: pq.FileMetaData, byte_range: Range, wanted: list[str]
) -> list[tuple[int, int]]:
    """The byte ranges of the small column chunks that will be read, with near neighbours joined.

    Stores charge for requests or limit them, so one may also fetch a small gap between two chunks.
    """
    chunks, prefixes = [], tuple(f"{name}." for name in wanted)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if (
            group.num_rows
            and byte_range.start <= start_of(group, byte_range.file) < byte_range.stop
        ):
            for chunk in map(group.column, range(group.num_columns)):
                if f"{chunk.path_in_schema}.".startswith(prefixes):
                    start = chunk.dictionary_page_offset or chunk.data_page_offset
                    chunks.append((start, start + chunk.total_compressed_size))
    requests: list[tuple[int, int]] = []
    for start, stop in sorted(chunks):
        low, high = requests[-1] if requests else (start, start)
        gap = max((stop - start) // 4, _SMALL_GAP)
        if requests and start - high <= gap and stop - low <= 2 * _BUFFER:
            requests[-1] = low, stop
        elif stop - start <= _BUFFER:
            requests.append((start, stop))
    return requests


def start_of(group: pq.RowGroupMetaData, file: InputFile) -> int:
    """The byte offset that decides which range owns a row group. It is always inside the file."""
    return min(max(group.column(0).data_page_offset, 0), file.size - 1)
