"""`<stream>.bin`: the tokens and nothing else, for `np.memmap`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError, suggest
from tokenloom.exporters.base import Exporter
from tokenloom.job.model import check_name
from tokenloom.storage.checksums import SummedFolder

_BATCH = 2**22


@dataclass
class Bin(Exporter):
    names: Mapping[str, str] = field(default_factory=dict)
    """Other file names for streams, such as `{valid: val}`."""
    dtype: str | None = None
    """The type that the trainer will assume. By default, the dataset's own."""

    def __post_init__(self) -> None:
        if not isinstance(self.names, Mapping):
            raise JobError("names maps streams to file names, as in {valid: val}")
        for name in self.names.values():
            check_name(str(name))
        if self.dtype not in (None, "uint8", "uint16", "uint32"):
            raise JobError("dtype is uint8, uint16 or uint32")

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        (_, dtype), *others = arrays.items()
        if others:
            raise JobError(f"it holds only tokens, and would lose {others[0][0]}. Use the shards.")
        if self.dtype and int(self.dtype[4:]) < int(dtype[4:]):
            raise JobError(f"the vocabulary does not fit {self.dtype}. Set its dtype to {dtype}.")
        for name in self.names.keys() - set(streams):
            raise JobError(f'names: there is no stream "{name}". {suggest(name, streams)}')
        if len({self.names.get(stream, stream) for stream in streams}) < len(streams):
            raise JobError("names: two streams would share a file.")

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        for name, stream in data.items():
            # Padding only ever follows the last document.
            tokens = data.manifest["streams"][name]["tokens"]
            with folder.create(f"{self.names.get(name, name)}.bin") as file:
                for start in range(0, tokens, _BATCH):
                    batch = stream.tokens[start : min(start + _BATCH, tokens)]
                    file.write(batch.astype(self.dtype or batch.dtype, copy=False))
