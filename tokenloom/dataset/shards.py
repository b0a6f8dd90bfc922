"""Reads a stream's shards: through memory maps on a local disk, by ranged requests from a URL."""

import bisect
import functools
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset.manifest import (
    FINAL_TEXT,
    JOINED,
    Manifest,
    array_file,
    damaged,
    holes_file,
    kept_column,
    shard_files,
)
from tokenloom.storage.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

_OPEN_MAPS = 256
"""The most memory maps kept for a stream, besides those that the caller has views of."""
_OPEN_TABLES = 16
_OWN_MAP = 2**16
"""Without `keeps_maps`, a read of this many values has a map to itself."""
REQUESTS = 16
"""The number of concurrent requests when reading from a URL."""


@contextmanager
def open_table(folder: Location, manifest: Manifest, name: str, **options: Any) -> Iterator[Any]:
    """Open one of a dataset's tables as a `ParquetFile` with these `options`.

    A large table is read by ranges, since one of its columns may hold all the text. Read it
    without Arrow's threads: one that lets go of the file while Python exits aborts the process.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = folder / name
    size = manifest["files"][name]["size"]
    try:
        with file.open(size) if size > 2**20 else pa.BufferReader(file.read()) as data:
            yield pq.ParquetFile(data, pre_buffer=False, **options)
    except (pa.ArrowException, OSError):
        raise damaged(file) from None


class Shards:
    """Reads one stream's arrays and document tables, as if its shards were a single file."""

    def __init__(
        self, folder: Location, manifest: Manifest, stream: str, keeps_maps: bool = True
    ) -> None:
        """Without `keeps_maps`, a file's pages are released once nothing refers to them."""
        self.folder = folder
        self.manifest = manifest
        self._stream = stream
        self._keeps_maps = keeps_maps
        entry = manifest["streams"][stream]
        self._shards = entry["shards"]
        self.count = len(self._shards)
        self.end = entry["tokens"] + entry.get("removed", 0)
        """Where the last padding begins, if documents lie end to end."""
        self.positions = [0, *itertools.accumulate(shard["size"] for shard in self._shards)]
        self.first_documents = [0, *itertools.accumulate(s["documents"] for s in self._shards)]
        seq_len = manifest["seq_len"] or 1
        self.widths = {name: a.get("width", seq_len) for name, a in manifest["arrays"].items()}
        """The row length of each array, or 1 if the dataset has no rows."""
        self._positions = {
            name: [position // seq_len * width for position in self.positions]
            for name, width in self.widths.items()
        }
        self._types = {name: np.dtype(a["dtype"]) for name, a in manifest["arrays"].items()}
        self.is_local = folder.is_local
        self.end_to_end = not manifest["seq_len"] or manifest["job"]["pack"]["kind"] == "concat"
        """Whether documents run on across rows and shards, padded only after the last and in holes."""
        self._in_use: WeakValueDictionary[tuple[str, int], NDArray[Any]] = WeakValueDictionary()
        self._mapped = functools.lru_cache(_OPEN_MAPS if keeps_maps else 0)(self._map)
        self.holes = functools.lru_cache(_OPEN_TABLES)(self._read_holes)
        self._bounds = functools.lru_cache(_OPEN_TABLES)(self._read_bounds)
        self.group_starts = functools.cache(self._read_group_starts)
        self._row_group = functools.lru_cache(_OPEN_TABLES)(self.row_group)

    def __reduce__(self) -> tuple[Any, ...]:
        # A loader's worker opens the files itself, rather than being sent their content.
        return type(self), (self.folder, self.manifest, self._stream, self._keeps_maps)

    def read(self, array: str, start: int, stop: int) -> NDArray[Any]:
        """Values `start` to `stop` of an array: a view if in one local shard, otherwise a copy."""
        positions = self._positions[array]
        pieces = []
        while start < stop:
            shard = bisect.bisect_right(positions, start) - 1
            first = positions[shard]
            end = min(stop, positions[shard + 1])
            if self.is_local and (self._keeps_maps or end - start < _OWN_MAP):
                pieces.append(np.asarray(self._mapped(array, shard)[start - first : end - first]))
            else:
                pieces.append(self._range(array, shard, start - first, end - first))
            start = end
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate(pieces or [np.empty(0, self._types[array])])

    def rows(self, array: str, start: int, stop: int) -> NDArray[Any]:
        """Rows `start` to `stop` of an array, as a two-dimensional array."""
        width = self.widths[array]
        return self.read(array, start * width, stop * width).reshape(-1, width)

    def view(self, array: str, start: int, stop: int) -> memoryview:
        """What `read` returns, as a memoryview. This is the loader's hot path, so it does little."""
        positions = self._positions[array]
        shard = bisect.bisect_right(positions, start) - 1
        if self.is_local and stop <= positions[shard + 1]:
            first = positions[shard]
            return self._mapped(array, shard)[start - first : stop - first]
        return self.read(array, start, stop).data

    def limit_maps(self, most: int) -> None:
        """Keep no more than this many memory maps, for a reader of many streams."""
        if most < _OPEN_MAPS:
            self._mapped = functools.lru_cache(most)(self._map)

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        """The starts and ends of the documents that overlap a token range, as a (2, n) array.

        They are clipped to the range, and count from `start`.
        """
        bounds = self._overlapping(self._bounds, start, stop)
        if self.end_to_end and start < stop:
            # The first document may be listed in an earlier shard, which need not be read for this.
            holes = self.holes_in(start, stop)
            head = min([*bounds[0, :1], *holes[0, :1], min(stop, self.end) - start])
            if head > 0:
                return np.hstack([[[0], [head]], bounds])
        return bounds

    def holes_in(self, start: int, stop: int) -> NDArray[np.int64]:
        """Like `bounds`, for the entries that were removed. One that spans shards comes once."""
        if "removals" not in self.manifest:
            return np.empty((2, 0), np.int64)
        return np.unique(self._overlapping(self.holes, start, stop), axis=1)

    def _overlapping(
        self, of_shard: Callable[[int], NDArray[np.int64]], start: int, stop: int
    ) -> NDArray[np.int64]:
        found = [np.empty((2, 0), np.int64)]
        first = bisect.bisect_right(self.positions, start) - 1
        for shard in range(first, bisect.bisect_left(self.positions, stop) if start < stop else 0):
            ranges = of_shard(shard)
            starts, ends = ranges
            found.append(ranges[:, ends.searchsorted(start, "right") : starts.searchsorted(stop)])
        return np.hstack(found).clip(start, stop) - start

    def _read_holes(self, shard: int) -> NDArray[np.int64]:
        """The starts and ends of the removed entries that overlap a shard, as a (2, n) array."""
        if (name := holes_file(self._shards[shard]["name"])) not in self.manifest["files"]:
            return np.empty((2, 0), np.int64)
        try:
            return np.load(io.BytesIO((self.folder / name).read()))
        except (ValueError, EOFError):
            raise damaged(self.folder / name) from None

    def _read_bounds(self, shard: int) -> NDArray[np.int64]:
        from tokenloom.arrays import to_numpy

        with self.table_file(shard) as file:
            table = file.read(["position", "length"], use_threads=False)
        starts = to_numpy(table["position"])
        return np.stack([starts, starts + to_numpy(table["length"])])

    def _map(self, array: str, shard: int) -> memoryview:
        # A process may have only about 65,000 maps, so views of one file share one.
        if (values := self._in_use.get((array, shard))) is None:
            values = self._range(array, shard, 0, self._size(array, shard))
            self._in_use[array, shard] = values
        return values.data

    def _size(self, array: str, shard: int) -> int:
        return self._positions[array][shard + 1] - self._positions[array][shard]

    def _range(self, array: str, shard: int, start: int, stop: int) -> NDArray[Any]:
        """Values `start` to `stop` of an array within one shard, skipping the .npy header."""
        name = array_file(self._shards[shard]["name"], self.manifest["arrays"][array])
        dtype = self._types[array]
        header = self.manifest["files"][name]["size"] - self._size(array, shard) * dtype.itemsize
        first = header + start * dtype.itemsize
        data = (self.folder / name).view(first, header + stop * dtype.itemsize)
        if len(data) != (stop - start) * dtype.itemsize:
            raise damaged(self.folder / name)
        return np.frombuffer(data, dtype)

    def table_name(self, shard: int) -> str:
        """The name of a shard's document table among the dataset's files."""
        return shard_files(self._shards[shard]["name"], self.manifest["arrays"])[-1]

    def table_file(self, shard: int) -> AbstractContextManager[Any]:
        """Open a shard's document table, as `open_table` does."""
        return open_table(self.folder, self.manifest, self.table_name(shard))

    def _read_group_starts(self, shard: int) -> list[int]:
        """The first row of each row group of a shard's table, and then its number of rows."""
        with self.table_file(shard) as file:
            rows = (file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            return list(itertools.accumulate(rows, initial=0))

    def row_group(self, shard: int, group: int, columns: Sequence[str] | None = None) -> "pa.Table":
        with self.table_file(shard) as file:
            return file.read_row_group(group, columns, use_threads=False)

    def row_groups(self, shard: int, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """Yield a shard's document table a row group at a time, with those `columns` that it has."""
        with self.table_file(shard) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)

    def table(self, shard: int, columns: Sequence[str]) -> "pa.Table":
        """A shard's whole document table, with those `columns` that it has."""
        with self.table_file(shard) as file:
            return file.read(columns, use_threads=False)

    def batches(self, shard: int, columns: Sequence[str], size: int) -> Iterator["pa.Table"]:
        """Like `row_groups`, but at most `size` rows at a time."""
        import pyarrow as pa

        with self.table_file(shard) as file:
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(size, [group], columns, use_threads=False):
                    yield pa.Table.from_batches([batch])

    def entries(self, shard: int) -> "pa.Table":
        """A shard's document table without its kept columns, which may be of any size."""
        left_out = {FINAL_TEXT, JOINED, *map(kept_column, self.manifest["columns"])}
        with self.table_file(shard) as file:
            columns = [name for name in file.schema_arrow.names if name not in left_out]
            return file.read(columns, use_threads=False).combine_chunks()

    def row(self, shard: int, row: int, columns: tuple[str, ...] | None) -> "pa.Table":
        """One row of a shard's table. Only its row group is read, and the last few are kept."""
        starts = self.group_starts(shard)
        group = bisect.bisect_right(starts, row) - 1
        return self._row_group(shard, group, columns).slice(row - starts[group], 1)
