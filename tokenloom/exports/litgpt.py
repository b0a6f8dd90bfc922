"""`<stream>_0000000000.bin`, for the `PackedDataset` of older LitGPT: equal files of rows, padded
with -1. The rows must have the model's block size plus one.

Tokens are int16 for a vocabulary under 32,768, and otherwise int32.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from tokenloom.api import Dataset
from tokenloom.arrays import covered
from tokenloom.errors import JobError
from tokenloom.exports.base import BuiltInExporter
from tokenloom.storage.checksums import SummedFolder

PADDING = -1
_TYPE_CODES = {"int16": 3, "int32": 4}
_TASK_TOKENS = 2**26


@dataclass(frozen=True)
class FileLayout:
    """How a stream's rows are divided among files of equal size."""

    rows: int
    files: int
    rows_per_file: int

    @property
    def padding_rows(self) -> int:
        return self.files * self.rows_per_file - self.rows


@dataclass
class Litgpt(BuiltInExporter):
    """The `litgpt` exporter, as a base class to extend.

    It writes each stream's rows as equally large files, padded with -1, for the `PackedDataset` of
    older LitGPT. A subclass may override `group` to rename the files, and `write` to add others.
    If it is a dataclass too, its fields are further options.

    Example:
        >>> class WithCounts(tokenloom.Litgpt):
        ...     def write(self, data, folder):
        ...         super().write(data, folder)
        ...         folder.write("rows.txt", b"%d" % self.layout(data, "train").rows)
        >>> options = {"multiple_of": 1}
        >>> list(tokenloom.export("out/web", WithCounts, "out/lit", options=options, quiet=True))
        ['rows.txt', 'train_0000000000.bin']
    """

    multiple_of: Annotated[int, Meta(ge=1)] = 8
    """The number of files is a multiple of this. The reader ignores files that do not divide among
    its processes."""
    max_rows: Annotated[int, Meta(ge=1, le=2**16)] = 512
    """The most rows in a file."""
    spare_rows: Annotated[int, Meta(ge=0)] = 0
    """Allows more rows of padding, to have fewer files. Set it for a large stream."""

    def _has_masks(self, data: Dataset) -> bool:
        return True  # It pads with -1, which is no token.

    def group(self, stream: str) -> str:
        """The name of the group of files that holds `stream`. It may contain `/`."""
        return self.name(stream)

    def prefix(self, stream: str) -> str:
        """The start of the names of `stream`'s files: its group, with `--` in place of `/`."""
        return self.group(stream).replace("/", "--")

    def layout(self, data: Dataset, stream: str) -> FileLayout:
        """Divide a stream's rows among the fewest files that the options allow.

        Args:
            data: The dataset.
            stream: The stream's name.

        Returns:
            An object with the counts `rows`, `files`, `rows_per_file` and `padding_rows`.
        """
        rows = len(data[stream].rows)
        layouts = []
        for per_file in range(1, self.max_rows + 1):
            files = -(-rows // (per_file * self.multiple_of)) * self.multiple_of
            layouts.append(FileLayout(rows, files, per_file))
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
            files = range(layout.files)
            files_per_task = max(_TASK_TOKENS // file_tokens, 1)
            tasks += [(stream, files[n : n + files_per_task]) for n in files[::files_per_task]]
        return tasks

    def write_task(self, data: Dataset, task: tuple[str, range], folder: SummedFolder) -> None:
        stream, files = task
        walk = self._walk(data, stream)
        layout = self.layout(data, stream)
        per_file = layout.rows_per_file
        dtype = "int16" if data.vocab_size < 2**15 else "int32"
        header = b"LITPKDS" + struct.pack("<QBQ", 1, _TYPE_CODES[dtype], per_file * walk.seq_len)
        for number in files:
            file_rows = range(layout.rows)[number * per_file : (number + 1) * per_file]
            with folder.create(f"{self.prefix(stream)}_{number:010d}.bin") as file:
                file.write(header)
                for rows in walk.row_batches(file_rows):
                    tokens = walk.read_rows(rows).astype(dtype).ravel()
                    tokens[~covered(*walk.pieces(rows), len(tokens))] = PADDING
                    file.write(tokens)
                file.write(np.full((per_file - len(file_rows)) * walk.seq_len, PADDING, dtype))
