"""Which reader a file gets."""

from collections.abc import Callable, Iterator

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Records, Request
from tokenloom.readers.file import Range
from tokenloom.readers.formats import arrow, delimited, json_file, lines, parquet, streams, text

HEAD_BYTES = 1024
_READERS: dict[str, Callable[[Range, Request], Iterator[Records]]] = {
    "json": json_file.read,
    "parquet": parquet.read,
    "arrow": arrow.read,
    "csv": delimited.read,
    "text": text.read,
}
_SUFFIXES = {
    **dict.fromkeys(["jsonl", "ndjson", "json"], "json"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["csv", "tsv"], "csv"),
    "txt": "text",
}
_MAGIC = {parquet.MAGIC: "parquet", arrow.FILE_MAGIC: "arrow", arrow.STREAM_MAGIC: "arrow"}
_NOT_DATA = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` to get that",
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
}


def is_compressed(name: str) -> bool:
    return name.lower().endswith(streams.SUFFIXES)


def kind_by_name(name: str) -> str | None:
    name = name.lower().rpartition(".")[0] if is_compressed(name) else name.lower()
    return _SUFFIXES.get(name.rpartition(".")[2])


def read(where: Range, request: Request) -> Iterator[Records]:
    for magic, what in _NOT_DATA.items():
        if where.head.startswith(magic):
            raise TokenloomError(f"{where.file.location} is {what}.")
    return _READERS[kind_of_file(where, request)](where, request)


def marks_before(where: Range, request: Request) -> int:
    """What to add to a range's marks to count from the start of the file."""
    kind = kind_of_file(where, request)
    if not where.start or kind == "parquet":
        return 0
    return arrow.rows_before(where) if kind == "arrow" else lines.lines_before(where)


def kind_of_file(where: Range, request: Request) -> str:
    """The job has the first word, then the name. Only JSON's place is taken by what a file holds."""
    if request.format.kind != "auto":
        return request.format.kind
    kind = kind_by_name(str(where.file.location)) or "json"
    found = next((kind for magic, kind in _MAGIC.items() if where.head.startswith(magic)), None)
    return kind if kind in ("csv", "text") else found or kind
