"""`<stream>.mindrecord` and its `.db`, for MindSpore: padded rows, or documents. Needs the extra
`mindrecord`.

The `.db` holds its file's name, so the two can be renamed only with `names`.

`loss_mask` and arrays of floats are float32, and the other arrays int64.
"""

import importlib.util
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenloom.api import Dataset
from tokenloom.arrays import Array
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError
from tokenloom.exports.base import Arrays, BuiltInExporter
from tokenloom.exports.walk import Walk
from tokenloom.storage.checksums import SummedFolder


@dataclass
class MindrecordExporter(BuiltInExporter):
    holds = Arrays.ANY
    bytes_per_second = 20e6
    layout_version = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not importlib.util.find_spec("mindspore"):
            raise JobError("it needs MindSpore. Install tokenloom with its [mindrecord] extra")

    def tasks(self, data: Dataset) -> list[str]:
        # MindSpore cannot open a file with no records.
        return [name for name, stream in data.items() if stream.documents]

    def write_task(self, data: Dataset, task: str, folder: SummedFolder) -> None:
        types = {
            name: "float32" if name == LOSS_MASK or np.dtype(a["dtype"]).kind == "f" else "int64"
            for name, a in data.manifest["arrays"].items()
        }
        if self._lacks_padding_mask(data):
            types[LOSS_MASK] = "float32"
        name = f"{self.name(task)}.mindrecord"
        with tempfile.TemporaryDirectory(prefix="tokenloom-") as temporary:
            # The index holds the file's name, so only its folder may differ from the final one.
            path = f"{temporary}/{Path(name).name}"
            writer = importlib.import_module("mindspore.mindrecord").FileWriter(path)
            schema = {column: {"type": dtype, "shape": [-1]} for column, dtype in types.items()}
            writer.add_schema(schema, "tokenloom")
            for columns in _batches(self._walk(data, task), types):
                records = zip(*columns, strict=True)
                writer.write_raw_data([dict(zip(types, record, strict=True)) for record in records])
            writer.commit()
            for suffix in ("", ".db"):
                with open(path + suffix, "rb") as written, folder.create(name + suffix) as file:
                    shutil.copyfileobj(written, file)


def _batches(walk: Walk, types: dict[str, str]) -> Iterator[list[Iterable[Array]]]:
    """Yield batches of records by column: for each array, its value in each record."""
    if walk.seq_len:
        for rows in walk.row_batches():
            arrays = {name: walk.read_rows(rows, name) for name in walk.widths}
            if LOSS_MASK in types and LOSS_MASK not in arrays:
                arrays[LOSS_MASK] = walk.are_tokens(rows)
            yield [arrays[name].astype(dtype) for name, dtype in types.items()]
    else:
        for batch in walk.documents():
            cuts = np.cumsum(batch.lengths)[:-1]
            columns = (batch.arrays[name].astype(dtype) for name, dtype in types.items())
            yield [np.split(values, cuts) for values in columns]
