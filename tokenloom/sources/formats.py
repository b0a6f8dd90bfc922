"""Which reader a file gets."""

from tokenloom.errors import TokenloomError
from tokenloom.sources import compression, jsonl, parquet
from tokenloom.sources.base import InputFile, Reader

HEAD_BYTES = 64
_READERS: dict[str, Reader] = {
    ".jsonl": jsonl,
    ".ndjson": jsonl,
    ".json": jsonl,
    ".parquet": parquet,
    ".pq": parquet,
}
KNOWN = "JSON Lines or Parquet"


def is_compressed(name: str) -> bool:
    return name.lower().endswith(compression.SUFFIXES)


def by_name(name: str) -> Reader | None:
    name = name.lower().rpartition(".")[0] if is_compressed(name) else name.lower()
    return _READERS.get("." + name.rpartition(".")[2])


def reader_for(file: InputFile, head: bytes) -> Reader:
    """The content has the last word over the name."""
    if head.startswith(b"version https://git-lfs"):
        raise TokenloomError(
            f"{file.location} is a Git LFS pointer, not the data. Run `git lfs pull` to get that."
        )
    return parquet if head.startswith(parquet.MAGIC) else by_name(str(file.location)) or jsonl
