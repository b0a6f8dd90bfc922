"""`<stream>/00000.ds`, with its `.index` and `.metadata`, as datatrove writes them for Nanotron."""

from dataclasses import dataclass

import numpy as np

from tokenloom.dataset.reader import Dataset
from tokenloom.sinks.exporters.format import Format, at_least_uint16, shard_tasks
from tokenloom.sinks.exporters.walk import Walk
from tokenloom.storage.checksums import SummedFolder


@dataclass
class Nanotron(Format):
    def tasks(self, data: Dataset) -> list[tuple[str, int]]:
        return shard_tasks(data)

    def write_task(self, data: Dataset, task: tuple[str, int], folder: SummedFolder) -> None:
        stream, shard = task
        walk, dtype = Walk(data, stream), at_least_uint16(data)
        name = f"{self.name(stream)}/{shard:05d}.ds"
        with folder.create(name) as file:
            for batch in walk.documents(shard):
                file.write(batch.tokens.astype(dtype, copy=False))
        ends = np.cumsum(next(walk.lengths(shard)), dtype="<u8")
        folder.write(f"{name}.index", ends)
        tokenizer = data.manifest["tokenizer"]["name"]
        metadata = f"{tokenizer}|{dtype.itemsize}\n{ends[-1]}\n{ends[-1]:,} T"
        folder.write(f"{name}.metadata", metadata.encode())
