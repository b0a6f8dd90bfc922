"""`<stream>.bin`: the tokens and nothing else, for `np.memmap`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tokenloom.api import Dataset
from tokenloom.exports.base import BuiltInExporter, check_fits
from tokenloom.storage.checksums import SummedFolder


@dataclass
class BinExporter(BuiltInExporter):
    dtype: Literal["uint8", "uint16", "uint32"] | None = None
    """Widens the dataset's own type."""

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        check_fits(arrays, self.dtype)

    def tasks(self, data: Dataset) -> list[str]:
        return list(data)

    def write_task(self, data: Dataset, task: str, folder: SummedFolder) -> None:
        with folder.create(f"{self.name(task)}.bin") as file:
            for batch in self._walk(data, task).documents():
                file.write(batch.tokens.astype(self.dtype or batch.tokens.dtype, copy=False))
