"""Writes one shard's files: its arrays, and the table of the documents that start in it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.arrays import Array, table_of, to_arrow, to_numpy
from tokenloom.dataset.manifest import (
    ArrayEntry,
    ShardEntry,
    array_file,
    documents_file,
    kept_column,
    sha256_of_ints,
)
from tokenloom.errors import TokenloomError
from tokenloom.stages import kept
from tokenloom.stages.pack import Shard
from tokenloom.stages.part import KEPT
from tokenloom.storage.checksums import FileSum, SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment

_SLICE = 2**20
"""Bytes that are hashed and then written while they are still in the processor's cache."""


@dataclass(frozen=True)
class WrittenShard:
    entry: ShardEntry
    files: dict[str, FileSum]
    tokens: int
    """Counted from the pieces that arrived."""


@dataclass(frozen=True)
class ShardWriter:
    output: Location
    arrays: Mapping[str, ArrayEntry]
    kept: Mapping[str, str]
    seq_len: int | None
    pad: int | None
    files: Segment
    """The source and the name of each input file."""

    def blank(self, shard: Shard) -> dict[str, Array]:
        """The shard's arrays, padded wherever no document will be."""
        try:
            arrays = {
                name: np.zeros(shard.size, array["dtype"]) for name, array in self.arrays.items()
            }
        except MemoryError:
            raise TokenloomError(
                f"A shard of {shard.size:,} tokens does not fit in memory. Lower shard_tokens."
            ) from None
        if self.seq_len:
            next(iter(arrays.values()))[-self.seq_len :] = self.pad
        return arrays

    def write(self, shard: Shard, arrays: Mapping[str, Array], pieces: pa.Table) -> WrittenShard:
        folder, name = SummedFolder(self.output), shard_name(shard)
        for array, values in arrays.items():
            with folder.create(array_file(name, self.arrays[array])) as file:
                shaped = values.reshape(-1, self.seq_len) if self.seq_len else values
                np.lib.format.write_array_header_1_0(
                    file, np.lib.format.header_data_from_array_1_0(shaped)
                )
                data = values.view(np.uint8)
                for start in range(0, len(data), _SLICE):
                    file.write(data[start : start + _SLICE])

        documents, buffer = self._documents(pieces), io.BytesIO()
        pq.write_table(
            documents,
            buffer,
            compression="zstd",
            use_dictionary=["source", "file"],
            store_schema=False,
        )
        folder.write(documents_file(name), buffer.getbuffer())
        entry = ShardEntry(
            name=name,
            position=shard.position,
            size=shard.size,
            documents=len(documents),
            starts=sha256_of_ints(to_numpy(documents["position"])),
            lengths=sha256_of_ints(to_numpy(documents["length"])),
        )
        return WrittenShard(entry, folder.sums, int(to_numpy(pieces["count"]).sum()))

    def _documents(self, pieces: pa.Table) -> pa.Table:
        rows = np.flatnonzero(to_numpy(pieces["skip"]) == 0)
        rows = rows[np.argsort(to_numpy(pieces["position"])[rows])]
        pieces = pieces.combine_chunks().take(to_arrow(rows))
        halves = [to_numpy(pieces[name]) for name in ("content_high", "content_low")]
        hashes = pa.py_buffer(np.stack(halves, axis=1).astype(">u8"))
        files = self.files.read().take(pieces["file"])
        columns = {
            "position": pieces["position"],
            "length": pieces["length"],
            "content_hash": pa.Array.from_buffers(pa.binary(16), len(rows), [None, hashes]),
            "source": files["source"],
            "file": files["file"],
            "record": pieces["record"],
        }
        if "epoch" in pieces.column_names:
            columns["epoch"] = pieces["epoch"]
        for name, kind in self.kept.items():
            columns[kept_column(name)] = kept.from_text(pieces[KEPT + name], kind)
        return table_of(columns)


def shard_name(shard: Shard) -> str:
    return f"{shard.stream}/{shard.number:05d}"
