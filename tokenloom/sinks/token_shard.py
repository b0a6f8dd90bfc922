"""Writes one shard's files: its arrays, and the table of the documents that start in it."""

import io
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.arrays import Array, rows_of, table_of, to_numpy
from tokenloom.corpus.tables import CONTENT
from tokenloom.dataset.manifest import (
    LENGTH_OF,
    ShardEntry,
    array_file,
    documents_file,
    kept_column,
    sha256_of_ints,
)
from tokenloom.parts import kept
from tokenloom.parts.part import KEPT
from tokenloom.sinks.base import Shard, ShardWriter, WrittenShard
from tokenloom.storage.checksums import SummedFolder


@dataclass(frozen=True)
class TokenShardWriter(ShardWriter):
    def write(self, shard: Shard, arrays: Mapping[str, Array], pieces: pa.Table) -> WrittenShard:
        folder, name = SummedFolder(self.output), shard.name
        seq_len = self.layout.pack.seq_len
        for array, values in arrays.items():
            with folder.create(array_file(name, self.layout.arrays[array])) as file:
                shaped = values.reshape(shard.size // seq_len, -1) if seq_len else values
                header = np.lib.format.header_data_from_array_1_0(shaped)
                np.lib.format.write_array_header_1_0(file, header)
                file.write_bulk(values.view(np.uint8).data)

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
        return WrittenShard(entry, folder.sums, self._counts(pieces))

    def _counts(self, pieces: pa.Table) -> Counter[str]:
        firsts = to_numpy(pieces["skip"]) == 0
        position, length = (to_numpy(pieces[name])[firsts] for name in ("position", "length"))
        lost = to_numpy(pieces["lost"])[firsts] if "lost" in pieces.column_names else length * 0
        row = self.layout.pack.seq_len or 2**62
        return Counter(
            tokens=int(to_numpy(pieces["count"]).sum()),
            documents=len(length),
            cut=int(((position % row + length > row) | (lost > 0)).sum()),
            truncated=int((lost > 0).sum()),
            truncated_tokens=int(lost.sum()),
        )

    def _documents(self, pieces: pa.Table) -> pa.Table:
        """Each piece is an entry, unless a document's pieces lie end to end."""
        whole = self.layout.pack.end_to_end
        rows = np.flatnonzero((to_numpy(pieces["skip"]) == 0) | (not whole))
        rows = rows[np.argsort(to_numpy(pieces["position"])[rows])]
        pieces = rows_of(pieces, rows)
        halves = [to_numpy(pieces[name]) for name in CONTENT]
        hashes = pa.py_buffer(np.stack(halves, axis=1).astype(">u8"))
        files = self.files.read().take(pieces["file"])
        columns = {
            "position": pieces["position"],
            "length": pieces["length" if whole else "count"],
            "content_hash": pa.Array.from_buffers(pa.binary(16), len(rows), [None, hashes]),
            "source": files["source"],
            "file": files["file"],
            "record": pieces["record"],
        }
        if not whole:
            columns["offset"] = pieces["skip"]
        columns |= {n: pieces[n] for n in pieces.column_names if n.startswith(("epoch", LENGTH_OF))}
        for name, kind in self.kept.items():
            columns[kept_column(name)] = kept.from_text(pieces[KEPT + name], kind)
        return table_of(columns)
