"""Writes a shard again without some entries. Their tokens become padding, and nothing moves."""

import bisect
import hashlib
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.arrays import column, covered, groups_of, one_chunk, rows_of, sorted_by, to_numpy
from tokenloom.config.sections import PackConfig
from tokenloom.dataset import manifest as format
from tokenloom.dataset.joined import ENTRY, HEADER_BYTES, NOT_JOINED
from tokenloom.dataset.manifest import JOINED, ShardEntry
from tokenloom.dataset.stored import ShardId, StoredDataset
from tokenloom.executors.choose import EngineChoice
from tokenloom.progress import Reporter
from tokenloom.search.parallel import on_each
from tokenloom.search.texts import DatasetTexts
from tokenloom.sinks.base import table_file
from tokenloom.sinks.layout import ArrayLayout
from tokenloom.steps.exclude.hashes import HashSet
from tokenloom.storage.checksums import FileSum, SummedFolder
from tokenloom.storage.location import Location
from tokenloom.tools.remove.choose import Chosen
from tokenloom.tools.remove.joined import Cuts, Cutter, without_members

Count = tuple[str, str, Literal["documents", "pieces", "tokens"]]
"""A stream, a source, and what is counted."""


@dataclass
class ShardChange:
    stream: str
    number: int
    rows: list[int] = field(default_factory=list)
    """The rows of its table that go, and that are not joined documents."""
    cuts: Cuts = field(default_factory=Cuts)
    """Those that concern the shard. A hole may start in an earlier one."""

    def __str__(self) -> str:
        return f"shard {self.number} of {self.stream}"


def shard_changes(
    data: StoredDataset, chosen: Chosen, choice: EngineChoice, report: Reporter
) -> list[ShardChange]:
    """What changes in each shard. A document may run on into shards in which it has no entry."""
    changes: dict[ShardId, ShardChange] = {}

    def change_of(shard: ShardId) -> ShardChange:
        return changes.setdefault(shard, ShardChange(*shard))

    def at(stream: str, position: int) -> Cuts:
        positions = data[stream].shards.positions
        return change_of((stream, bisect.bisect_right(positions, position) - 1)).cuts

    def add_hole(stream: str, hole: range) -> None:
        positions = data[stream].shards.positions
        first = bisect.bisect_right(positions, hole.start) - 1
        for number in range(first, bisect.bisect_left(positions, hole.stop)):
            change_of((stream, number)).cuts.holes.append(hole)

    for shard, entries in chosen.entries.items():
        if ENTRY in entries.column_names:
            entries = rows_of(entries, column(entries, HEADER_BYTES) == NOT_JOINED)
        change_of(shard).rows = entries[
            ENTRY if ENTRY in entries.column_names else "row"
        ].to_pylist()
        if data.reader.has_tokens:
            for start, length in zip(*data.reader.extents(entries), strict=True):
                add_hole(shard[0], range(start, start + length))
    if data.reader.has_tokens and data.manifest.get("joined"):
        # A member may lie in another shard than the piece that lists all of its document's.
        shards = [shard for shard in data.shard_ids() if shard[0] in dict(chosen.entries.keys())]
        cutter = partial(Cutter, DatasetTexts(data).for_workers(), chosen.hashes)
        for (stream, _), cuts in on_each("cutting", cutter, shards, choice, report):
            for position in cuts.replaced:
                at(stream, position).replaced.append(position)
            for entry in cuts.entries:
                at(stream, entry["position"]).entries.append(entry)
            for position, token in cuts.ends.items():
                at(stream, position).ends[position] = token
            for hole in cuts.holes:
                add_hole(stream, hole)
    return list(changes.values())


@dataclass(frozen=True)
class Rewriter:
    data: StoredDataset
    removed: HashSet
    output: Location

    def __call__(
        self, change: ShardChange
    ) -> tuple[ShardEntry, dict[str, FileSum], Counter[Count]]:
        """The shard's new entry in the manifest, the files that it has written, and what it has lost."""
        folder = SummedFolder(self.output)
        entry = self.data.manifest["streams"][change.stream]["shards"][change.number].copy()
        lost = Counter[Count]()
        has_tokens = self.data.reader.has_tokens
        if change.rows or change.cuts.replaced or change.cuts.entries or not has_tokens:
            self._write_table(change, entry, folder, lost)
        if change.cuts.holes or change.cuts.ends:
            self._write_arrays(change, entry, folder)
        return entry, folder.sums, lost

    def _write_table(
        self, change: ShardChange, entry: ShardEntry, folder: SummedFolder, lost: Counter[Count]
    ) -> None:
        reader = self.data.reader
        name = self.data[change.stream].shards.table_name(change.number)
        old = pq.ParquetFile(pa.BufferReader(self._checked(name)), pre_buffer=False)
        sizes = []

        def write_groups() -> Iterator[pa.Table]:
            """Write each row group that is left, and yield it to be hashed."""
            entry["documents"] = 0
            with table_file(folder, name, write_statistics=reader.has_tokens) as write:
                for before, after in self._changed_groups(old, change):
                    lost.update(self._counts(before, change.stream))
                    lost.subtract(self._counts(after, change.stream))
                    entry["documents"] += len(after)
                    if len(after):
                        write(after)
                        sizes.append(int(reader.extents(after)[1].sum()))
                        yield after
                if not sizes:
                    write(after)

        entry.update(cast(ShardEntry, reader.hash_shard(write_groups())))
        if "bytes" in entry:
            entry["bytes"] = sum(sizes)

    def _changed_groups(
        self, old: pq.ParquetFile, change: ShardChange
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each row group of a table, as it was and as it is to be."""
        is_cut = change.cuts.replaced or change.cuts.entries
        added = pa.Table.from_pylist(change.cuts.entries, old.schema_arrow) if is_cut else None
        first = 0
        for group in range(old.num_row_groups):
            before = old.read_row_group(group, use_threads=False)
            after = rows_of(before, ~np.isin(first + np.arange(len(before)), change.rows))
            first += len(before)
            if added is not None:
                after = rows_of(after, ~np.isin(column(after, "position"), change.cuts.replaced))
                is_last = group == old.num_row_groups - 1
                end = sum(extent[-1:].sum() for extent in self.data.reader.extents(before))
                is_due = is_last | (column(added, "position") < end)
                after = sorted_by(pa.concat_tables([after, rows_of(added, is_due)]), "position")
                added = rows_of(added, ~is_due)
            elif JOINED in after.column_names and not self.data.reader.has_tokens:
                after = without_members(after, self.removed)
            yield before, after

    def _counts(self, table: pa.Table, stream: str) -> Counter[Count]:
        counts = Counter[Count]()
        sources = one_chunk(table["source"]).dictionary_encode()
        is_cut = self.data.reader.has_tokens and "offset" in table.column_names
        is_first = column(table, "offset") == 0 if is_cut else np.ones(len(table), bool)
        lengths = self.data.reader.extents(table)[1] * self.data.reader.has_tokens
        for number, rows in groups_of(to_numpy(sources.indices)):
            source = sources.dictionary[number].as_py()
            counts[stream, source, "documents"] = int(is_first[rows].sum())
            counts[stream, source, "pieces"] = len(rows)
            counts[stream, source, "tokens"] = int(lengths[rows].sum())
        return counts

    def _write_arrays(self, change: ShardChange, entry: ShardEntry, folder: SummedFolder) -> None:
        manifest = self.data.manifest
        pack = PackConfig(**manifest["job"]["pack"])
        layout = ArrayLayout(manifest["arrays"], pack, manifest["tokenizer"]["pad"])
        first = entry["position"]
        ranges = sorted((hole.start, hole.stop) for hole in change.cuts.holes)
        new_holes = np.array(ranges, np.int64).reshape(-1, 2).T
        starts, ends = new_holes.clip(first, first + entry["size"]) - first
        for array, described in manifest["arrays"].items():
            name = format.array_file(entry["name"], described)
            data = bytearray(self._checked(name))
            dtype = np.dtype(described["dtype"])
            size = int(layout.at(array, np.array(entry["size"])))
            values = np.frombuffer(data, dtype, offset=len(data) - size * dtype.itemsize)
            in_hole = covered(layout.at(array, starts), layout.counts(array, ends - starts), size)
            values[in_hole] = layout.fill(array)
            if array == next(iter(manifest["arrays"])):
                for position, token in change.cuts.ends.items():
                    values[position - first] = token
            folder.write(name, data)
        earlier = self.data[change.stream].shards.holes(change.number)
        holes = np.sort(np.hstack([earlier, new_holes]))
        stored = io.BytesIO()
        np.save(stored, np.ascontiguousarray(holes, "<i8"))
        folder.write(format.holes_file(entry["name"]), stored.getvalue())
        entry["holes"] = int((holes[0] >= first).sum())

    def _checked(self, name: str) -> bytes:
        """Read a file and check it, since a new checksum would otherwise vouch for damage."""
        data = (self.data.folder / name).read()
        if hashlib.sha256(data).hexdigest() != self.data.manifest["files"][name]["sha256"]:
            raise format.damaged(self.data.folder / name)
        return data
