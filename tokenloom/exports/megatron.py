"""`<stream>.bin` and `<stream>.idx`: Megatron's indexed dataset, a sequence to a document.

Tokens are uint16 for a vocabulary under 65,500, and otherwise int32, as Megatron chooses.
"""

import shlex
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from tokenloom.api import Dataset
from tokenloom.arrays import offsets_of
from tokenloom.errors import JobError, TokenloomError
from tokenloom.exports.base import BuiltInExporter, Sizes, numbered_files, streams_of
from tokenloom.exports.walk import BATCH
from tokenloom.storage.checksums import SummedFolder

_TYPE_CODES = {"int32": 4, "uint16": 8}
_SMALL_VOCABULARY = 65_500
_FILES_OPEN_PER_DATASET = 5
_USUAL_OPEN_FILES = 1024
_Task = tuple[str, range]
"""A stream, and the shards of it that go into one pair of files."""


@dataclass
class MegatronExporter(BuiltInExporter):
    per_shard: bool = False
    """Writes a pair of files for each shard, in parallel, and lists them in `<stream>.blend`."""
    root: str = ""
    """The export's folder as the trainer sees it, for the paths in that list."""
    min_tokens: Annotated[int, Meta(ge=1)] | None = None
    """With `per_shard`, a shorter shard joins a neighbour. By default half a shard."""
    max_files: Annotated[int, Meta(ge=1, le=32_766)] = 4096
    """With `per_shard`, the most pairs of files for a stream. Megatron blends at most 32,766."""

    @property
    def layout_version(self) -> int:  # type: ignore[override]
        return int(self.per_shard)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(map(str.isspace, self.root)):
            raise JobError("root cannot contain a space, since Megatron splits its list at them")

    def tasks(self, data: Dataset) -> list[_Task]:
        if not self.per_shard:
            return [(name, range(len(s["shards"]))) for name, s in data.manifest["streams"].items()]
        return [
            (stream, group.shards)
            for stream in data
            for group in self._walk(data, stream).shard_groups(self.min_tokens, self.max_files)
        ]

    def write_task(self, data: Dataset, task: _Task, folder: SummedFolder) -> None:
        stream, shards = task
        prefix = self.name(stream) + (f"_{shards.start:05d}" if self.per_shard else "")
        walk = self._walk(data, stream)
        # Count table entries, not documents: each piece of a split document is a sequence.
        count = sum(map(walk.sequences_in, shards))
        dtype = _token_type(data)
        with folder.create(f"{prefix}.idx") as file:
            file.write(b"MMIDIDX\0\0")
            file.write(struct.pack("<QBQQ", 1, _TYPE_CODES[dtype.name], count, count + 1))
            for lengths in map(walk.lengths, shards):
                if lengths.max(initial=0) >= 2**31:
                    raise TokenloomError("a document has 2³¹ tokens or more. Cut it with a step.")
                file.write(lengths.astype("<i4"))
            before = 0
            for lengths in map(walk.lengths, shards):
                offsets = before + offsets_of(lengths)
                file.write(offsets[:-1] * dtype.itemsize)
                before = offsets[-1]
            for first in range(0, count + 1, BATCH):
                file.write(np.arange(first, min(first + BATCH, count + 1), dtype="<i8"))
        with folder.create(f"{prefix}.bin") as file:
            for batch in walk.documents(shards):
                file.write(batch.tokens.astype(dtype, copy=False))

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        if not self.per_shard:
            return
        root = self.root and self.root.rstrip("/") + "/"
        itemsize = _token_type(data).itemsize
        tokens = {name: file["size"] // itemsize for name, file in folder.written().items()}
        for stream in data:
            # Megatron ends a blend that has no weights after one epoch, however many are asked for.
            files = numbered_files(tokens, f"{self.name(stream)}_", ".bin")
            lines = (f"{tokens[name]} {root}{name.removesuffix('.bin')}\n" for name in files)
            folder.write(f"{self.name(stream)}.blend", "".join(lines).encode())

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        splits = {split: streams_of(data, split) for split in ("train", "valid", "test")}
        if not any(splits.values()):
            return
        yield "Megatron takes these in place of --data-path and --split:"
        for split, streams in splits.items():
            if streams:
                yield f"  --{split}-data-path {self._paths(data, folder, streams)}"
        if self.per_shard and not self.root:
            yield (
                f"These paths are relative, so start Megatron in {folder}. To start it elsewhere, "
                "export with the option root, set to that folder as Megatron will see it."
            )
        needed = _FILES_OPEN_PER_DATASET * sum(name.endswith(".idx") for name in sizes)
        if needed > _USUAL_OPEN_FILES // 2:
            yield f"It keeps every file open, so first run: ulimit -n {needed + _USUAL_OPEN_FILES}"

    def _paths(self, data: Dataset, folder: str, streams: list[str]) -> str:
        """The arguments that name a split's files to Megatron, as text for a shell."""
        paths = [f"{folder}/{self.name(stream)}" for stream in streams]
        if self.per_shard:
            lists = paths if self.root else map(self.name, streams)
            return f"$(cat {shlex.join(f'{path}.blend' for path in lists)})"
        if len(streams) == 1:
            return shlex.join(paths)
        weights = (data.manifest["streams"][stream]["tokens"] for stream in streams)
        return " ".join(f"{n} {shlex.quote(path)}" for n, path in zip(weights, paths, strict=True))


def _token_type(data: Dataset) -> np.dtype[Any]:
    return np.dtype("uint16" if data.vocab_size < _SMALL_VOCABULARY else "int32")
