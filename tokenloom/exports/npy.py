"""`<stream>.npy`, for `np.load`: the tokens as stored. Other arrays, and a `loss_mask` for any
padding, are `<stream>.<array>.npy`.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tokenloom.api import Dataset
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError, TokenloomError
from tokenloom.exports.base import Arrays, BuiltInExporter, Sizes, check_names, check_streams
from tokenloom.storage.checksums import SummedFolder


class _File(NamedTuple):
    """One file to write: an array of a stream, or a range of its columns."""

    name: str
    stream: str
    array: str
    columns: tuple[int, int] | None = None


@dataclass
class NpyExporter(BuiltInExporter):
    columns: dict[str, tuple[int, int]] = field(default_factory=dict)
    """`{prefix: [100, 150]}` writes columns 100 to 149 as `<stream>_prefix.npy`, in place of the
    whole."""
    md5: str | dict[str, str] | None = None
    """The expected MD5 of the tokens' bytes, or a mapping of streams to those."""
    holds = Arrays.ANY
    layout_version = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_names("columns", list(self.columns))
        for name, (start, stop) in self.columns.items():
            if not 0 <= start < stop:
                raise JobError(f"columns.{name} should be [start, stop], with 0 <= start < stop")
        md5s = self._expected_md5s("").values()
        if not all(re.fullmatch("[0-9a-fA-F]{32}", md5) for md5 in md5s):
            raise JobError("md5 should be 32 hex digits")

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        if isinstance(self.md5, str) and len(streams) > 1:
            raise JobError(f"md5: there are several streams. Give it as {{{streams[0]}: MD5}}.")
        if isinstance(self.md5, dict):
            check_streams("md5", list(self.md5), streams)

    def check_data(self, data: Dataset) -> None:
        width = data.manifest["seq_len"]
        for name, (_, stop) in self.columns.items():
            if not width:
                raise JobError("columns: the dataset has no rows. Make it with a pack.seq_len.")
            if stop > width:
                raise JobError(f"columns.{name} ends at {stop}, but a row has only {width} tokens.")
        if data.manifest["job"].get("limit"):
            return  # A run with --limit cannot match the MD5 of the full data.
        for stream, expected in self._expected_md5s(next(iter(data), "")).items():
            md5 = hashlib.md5(usedforsecurity=False)
            for batch in self._walk(data, stream).values(next(iter(data.manifest["arrays"]))):
                md5.update(batch.data)
            if md5.hexdigest() != expected.lower():
                raise TokenloomError(
                    f"the MD5 of {stream} is {md5.hexdigest()}, where {expected} is expected, so "
                    "nothing was exported. Check the inputs, the steps and the tokenizer."
                )

    def tasks(self, data: Dataset) -> list[_File]:
        tokens, *others = data.manifest["arrays"]
        if self._lacks_padding_mask(data):
            others.append(LOSS_MASK)
        files = []
        for stream in data:
            name = self.name(stream)
            ranges = [_File(f"{name}_{n}", stream, tokens, c) for n, c in self.columns.items()]
            files += ranges or [_File(name, stream, tokens)]
            files += [_File(f"{name}.{array}", stream, array) for array in others]
        return files

    def write_task(self, data: Dataset, task: _File, folder: SummedFolder) -> None:
        walk = self._walk(data, task.stream)
        if task.array in data.manifest["arrays"]:
            dtype = np.dtype(data.manifest["arrays"][task.array]["dtype"])
            width = walk.widths[task.array]
            batches = walk.values(task.array)
        else:
            dtype = np.dtype(np.uint8)
            width = walk.seq_len
            batches = (walk.are_tokens(rows).astype(dtype) for rows in walk.row_batches())
        start, stop = task.columns or (0, width)
        shape = (walk.row_count, stop - start) if walk.seq_len else (walk.token_count,)
        with folder.create(f"{task.name}.npy") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for batch in batches:
                file.write(np.ascontiguousarray(batch[:, start:stop] if walk.seq_len else batch))

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        if LOSS_MASK in data.manifest["arrays"] or self._lacks_padding_mask(data):
            yield f"npy: leave out of the loss the tokens where STREAM.{LOSS_MASK}.npy is 0."

    def _expected_md5s(self, only_stream: str) -> dict[str, str]:
        return {only_stream: self.md5} if isinstance(self.md5, str) else self.md5 or {}
