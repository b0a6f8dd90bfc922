"""`<stream>/00000.parquet`, for `datasets` and TRL: rows without their padding, or documents, as
`input_ids`, `labels` and `seq_lengths`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.api import Dataset
from tokenloom.arrays import Array, Ints, covered, offsets_of
from tokenloom.dataset.tokens import pair_table
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError
from tokenloom.exports.base import Arrays, BuiltInExporter, Sizes, formats_holding
from tokenloom.exports.walk import Holes, Walk
from tokenloom.loader.tables import labelled_table, list_column
from tokenloom.storage.checksums import SummedFolder, parquet_file

_TRL_MAX_LENGTH = 1024


@dataclass
class ParquetExporter(BuiltInExporter):
    holds = Arrays.EQUALLY_WIDE
    own_columns = ("input_ids", "labels", "seq_lengths")
    takes_pairs = True
    _has_rows = True
    bytes_per_second = 20e6

    def check_data(self, data: Dataset) -> None:
        if any("width" in array for array in data.manifest["arrays"].values()):
            raise JobError(f"its arrays must be equally wide. Use {formats_holding(Arrays.ANY)}.")

    def _has_masks(self, data: Dataset) -> bool:
        return True

    def _walk(self, data: Dataset, stream: str) -> Walk:
        """A pair has no labels, and no place to keep."""
        return Walk(data, stream, Holes.CLOSED if data.reader.has_pairs else Holes.MASKED)

    def write_task(self, data: Dataset, task: tuple[str, int], folder: SummedFolder) -> None:
        stream, shard = task
        walk = self._walk(data, stream)
        tables = (_pair_tables if data.reader.has_pairs else _tables)(walk, shard)
        name = f"{self.name(stream)}/{shard:05d}.parquet"
        with parquet_file(folder, name, use_dictionary=False, write_statistics=False) as write:
            for table in tables:
                write(table)

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        if data.reader.has_pairs:
            return
        width = data.manifest["seq_len"]
        yield "TRL's SFTTrainer needs:"
        yield "  SFTConfig(max_length=None, packing=False)"
        if not width or width > _TRL_MAX_LENGTH:
            rows = f"these rows of up to {width:,} tokens" if width else "longer documents"
            yield f"Its default max_length of {_TRL_MAX_LENGTH} cuts {rows}, and then it fails."


def _pair_tables(walk: Walk, shard: int) -> Iterator[pa.Table]:
    return (pair_table(batch.arrays, batch.lengths) for batch in walk.documents([shard]))


def _tables(walk: Walk, shard: int) -> Iterator[pa.Table]:
    if not walk.seq_len:
        for batch in walk.documents([shard]):
            yield _table(batch.arrays, batch.lengths, np.arange(len(batch.lengths) + 1))
        return
    for rows in walk.row_batches(walk.rows_of(shard)):
        starts, lengths = walk.pieces(rows, with_holes=True)
        size = len(rows) * walk.seq_len
        real = covered(starts, lengths, size)
        arrays = {name: walk.read_rows(rows, name).ravel()[real] for name in walk.widths}
        is_present = covered(*walk.pieces(rows), size)[real]
        if not is_present.all():
            next(iter(arrays.values()))[~is_present] = walk.eos
            arrays.setdefault(LOSS_MASK, is_present)
        firsts = np.searchsorted(starts, np.arange(len(rows) + 1) * walk.seq_len)
        yield _table(arrays, lengths, firsts)


def _table(arrays: dict[str, Array], lengths: Ints, firsts: Ints) -> pa.Table:
    """Build the output table from pieces of documents laid end to end.

    `lengths` has each piece's length, and `firsts` the index of each row's first piece.
    """
    table = labelled_table(arrays, offsets_of(lengths)[firsts])
    return table.add_column(2, "seq_lengths", list_column(lengths.astype(np.int32), firsts))
