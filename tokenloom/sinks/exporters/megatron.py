"""`<stream>.bin` and `<stream>.idx`: Megatron's indexed dataset, a sequence to a document."""

import struct
from dataclasses import dataclass

import numpy as np

from tokenloom.arrays import offsets_of
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError, TokenloomError
from tokenloom.sinks.exporters.format import Format, shard_tasks
from tokenloom.sinks.exporters.walk import BATCH, Walk
from tokenloom.storage.checksums import SummedFolder

_TYPE_CODES = {"int32": 4, "uint16": 8}
_SMALL_VOCABULARY = 65_500
Task = tuple[str, int | None]


@dataclass
class Megatron(Format):
    per_shard: bool = False
    """Whether to write a pair of files for each shard, and `<stream>.blend` to list them."""
    root: str = ""
    """The export's folder as the trainer will see it, for the paths in `<stream>.blend`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(map(str.isspace, self.root)):
            raise JobError("root cannot contain a space, since Megatron splits its list at them")

    def tasks(self, data: Dataset) -> list[Task]:
        return [*shard_tasks(data)] if self.per_shard else [(stream, None) for stream in data]

    def write_task(self, data: Dataset, task: Task, folder: SummedFolder) -> None:
        (stream, shard), prefix = task, self._prefix(task)
        walk, shards = Walk(data, stream), data.manifest["streams"][stream]["shards"]
        # Count table entries, not documents: each piece of a split document is a sequence.
        count = sum(entry["documents"] for entry in (shards if shard is None else [shards[shard]]))
        dtype = np.dtype("uint16" if data.vocab_size < _SMALL_VOCABULARY else "int32")
        with folder.create(f"{prefix}.idx") as file:
            file.write(
                b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _TYPE_CODES[dtype.name], count, count + 1)
            )
            for lengths in walk.lengths(shard):
                if lengths.max(initial=0) >= 2**31:
                    raise TokenloomError("a document has 2³¹ tokens or more. Cut it with a step.")
                file.write(lengths.astype("<i4"))
            before = 0
            for lengths in walk.lengths(shard):
                offsets = before + offsets_of(lengths)
                file.write(offsets[:-1] * dtype.itemsize)
                before = offsets[-1]
            for first in range(0, count + 1, BATCH):
                file.write(np.arange(first, min(first + BATCH, count + 1), dtype="<i8"))
        with folder.create(f"{prefix}.bin") as file:
            for batch in walk.documents(shard):
                file.write(batch.tokens.astype(dtype, copy=False))

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        if self.per_shard:
            # Without weights, Megatron takes from each in proportion to its size.
            root, tasks = self.root and self.root.rstrip("/") + "/", self.tasks(data)
            for stream in data:
                lines = (f"{root}{self._prefix(task)}\n" for task in tasks if task[0] == stream)
                folder.write(f"{self.name(stream)}.blend", "".join(lines).encode())

    def _prefix(self, task: Task) -> str:
        stream, shard = task
        return self.name(stream) + ("" if shard is None else f"_{shard:05d}")
