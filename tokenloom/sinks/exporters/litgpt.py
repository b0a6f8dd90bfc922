"""`<group>_0000000000.bin`, for the `PackedDataset` of older LitGPT: equal files of padded rows."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError
from tokenloom.sinks.exporters.format import Format
from tokenloom.sinks.exporters.walk import Walk, covered
from tokenloom.storage.checksums import SummedFolder

PADDING = -1
_TYPE_CODES = {"int16": 3, "int32": 4}
_TASK_TOKENS = 2**26


@dataclass(frozen=True)
class Layout:
    rows: int
    files: int
    rows_per_file: int

    @property
    def padding_rows(self) -> int:
        return self.files * self.rows_per_file - self.rows


@dataclass
class Litgpt(Format):
    """A subclass may rename a `group`, and `write` files about each `layout`."""

    multiple_of: Annotated[int, Meta(ge=1)] = 8
    """The reader ignores, in silence, files that do not divide among its processes."""
    max_rows: Annotated[int, Meta(ge=1, le=2**16)] = 512
    spare_rows: Annotated[int, Meta(ge=0)] = 0
    """Padding rows beyond the fewest possible that may be added, to have fewer files."""

    def group(self, stream: str) -> str:
        """The name of a stream's group. It may contain `/`."""
        return self.name(stream)

    def prefix(self, stream: str) -> str:
        return self.group(stream).replace("/", "--")

    def layout(self, data: Dataset, stream: str) -> Layout:
        """The fewest files that the allowance of padding rows permits."""
        rows, step = len(data[stream].rows), self.multiple_of
        sizes = range(1, self.max_rows + 1)
        layouts = [Layout(rows, -(-rows // (each * step)) * step, each) for each in sizes]
        allowed = layouts[0].padding_rows + self.spare_rows
        return min((n for n in layouts if n.padding_rows <= allowed), key=lambda n: n.files)

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        if len(set(map(self.prefix, streams))) < len(streams):
            raise JobError("two streams would share a group's files. Rename one with names.")

    def check_data(self, data: Dataset) -> None:
        if not data.manifest["seq_len"]:
            raise JobError("the dataset has no rows. Set pack.seq_len to the block size plus one.")

    def tasks(self, data: Dataset) -> list[tuple[str, range]]:
        tasks = []
        for stream in data:
            layout = self.layout(data, stream)
            file_tokens = layout.rows_per_file * (data.manifest["seq_len"] or 1)
            files, each = range(layout.files), max(_TASK_TOKENS // file_tokens, 1)
            tasks += [(stream, files[n : n + each]) for n in files[::each]]
        return tasks

    def write_task(self, data: Dataset, task: tuple[str, range], folder: SummedFolder) -> None:
        stream, files = task
        walk, layout = Walk(data, stream), self.layout(data, stream)
        dtype, each = "int16" if data.vocab_size < 2**15 else "int32", layout.rows_per_file
        header = b"LITPKDS" + struct.pack("<QBQ", 1, _TYPE_CODES[dtype], each * walk.seq_len)
        for number in files:
            own = range(layout.rows)[number * each : (number + 1) * each]
            with folder.create(f"{self.prefix(stream)}_{number:010d}.bin") as file:
                file.write(header)
                for rows in walk.row_batches(own):
                    tokens = walk.read_rows(rows).astype(dtype).ravel()
                    tokens[~covered(*walk.pieces(rows), len(tokens))] = PADDING
                    file.write(tokens)
                file.write(np.full((each - len(own)) * walk.seq_len, PADDING, dtype))
