"""`<stream>/index.json` and `.mds` files, for Mosaic Streaming: padded rows, or documents.

A file is the number of its samples, their offsets, a description in JSON, and the samples. A sample
is its columns in the order of their names. If their lengths vary, their sizes in bytes come first,
and each column begins with its shape.
"""

import itertools
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenloom.api import Dataset
from tokenloom.arrays import Array, Ints, covered, offsets_of, rank_in_group, runs_of
from tokenloom.dataset.manifest import IGNORED
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError
from tokenloom.exports.base import Arrays, BuiltInExporter, Sizes, pads_rows, training_streams
from tokenloom.exports.walk import Walk
from tokenloom.storage.checksums import SummedFolder

_FILE_BYTES = 2**26
"""About the most bytes in a file. The reader downloads, caches and shuffles whole files."""


class _Column(NamedTuple):
    """The type of a column's values, and their number in a sample unless that varies."""

    dtype: np.dtype[Any]
    width: int | None


@dataclass
class MdsExporter(BuiltInExporter):
    labels: bool | None = None
    """Writes `input_ids` and `labels` in place of `tokens`. By default true with a loss mask or
    padded rows."""
    holds = Arrays.ANY
    own_columns = ("tokens", "input_ids", "labels", "position_ids")
    _has_rows = True
    bytes_per_second = 100e6
    layout_version = 1

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        if self.labels is False and LOSS_MASK in arrays:
            raise JobError(
                f"labels: without them the {LOSS_MASK} would be lost. Remove the option."
            )

    def check_data(self, data: Dataset) -> None:
        if self.labels is False and pads_rows(data) and self._has_padding(data):
            raise JobError(
                "labels: without them the rows' padding would be trained on. Remove the option, or "
                "make the dataset with pack.kind: concat."
            )

    def _has_masks(self, data: Dataset) -> bool:
        return "labels" in self._columns(data)

    def write_task(self, data: Dataset, task: tuple[str, int], folder: SummedFolder) -> None:
        stream, shard = task
        walk = self._walk(data, stream)
        columns = self._columns(data)
        description = json.dumps(_description(columns), sort_keys=True).encode()
        samples = (_rows if walk.seq_len else _documents)(walk, shard, columns)
        for name, sizes in _files(walk, shard, columns).items():
            offsets = 4 * (len(sizes) + 2) + len(description) + offsets_of(sizes)
            if offsets[-1] >= 2**32:
                raise JobError("a sample has 4 GiB or more. Cut documents with a pack.seq_len.")
            with folder.create(f"{self.name(stream)}/{name}") as file:
                file.write(np.append(len(sizes), offsets).astype("<u4"))
                file.write(description)
                file.write(b"".join(itertools.islice(samples, len(sizes))))

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        columns = self._columns(data)
        written = folder.written()
        for stream, tasks in itertools.groupby(self.tasks(data), key=lambda task: task[0]):
            walk = self._walk(data, stream)
            entries = []
            for _, shard in tasks:
                for name, sizes in _files(walk, shard, columns).items():
                    file = written[f"{self.name(stream)}/{name}"]
                    hashes = {"sha256": file["sha256"]}
                    raw = {"basename": name, "bytes": file["size"], "hashes": hashes}
                    entry = {"samples": len(sizes), "raw_data": raw, "zip_data": None}
                    entries.append(entry | _description(columns))
            index = json.dumps({"version": 2, "shards": entries}, sort_keys=True)
            folder.write(f"{self.name(stream)}/index.json", index.encode())

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        columns = self._columns(data)
        key = "remote" if "://" in folder else "local"
        places = [f"{key}={f'{folder}/{self.name(stream)}'!r}" for stream in training_streams(data)]
        if len(places) > 1:
            places = [f"streams=[{', '.join(f'Stream({place})' for place in places)}]"]
        yield f"Mosaic Streaming gives samples of {', '.join(columns)}:"
        yield f"  StreamingDataset({places[0]}, batch_size=1, shuffle=True)"
        if not (width := data.manifest["seq_len"]):
            yield (
                "Each is a document of any length, and LLM Foundry drops what is over max_seq_len. "
                "For samples of one length, make the dataset with a pack.seq_len."
            )
        elif "tokens" in columns:
            yield f"LLM Foundry's text loader needs max_seq_len: {width}, and drops what is over it."
        elif LOSS_MASK not in data.manifest["arrays"]:
            yield "LLM Foundry's text loader needs tokens: for it, use pack.kind: concat."
        else:
            yield (
                "Use Mosaic's StreamingDataLoader. LLM Foundry's fine-tuning loader would append "
                "the labels to the input_ids."
            )

    def _columns(self, data: Dataset) -> dict[str, _Column]:
        """The columns of a sample, in the order of their names."""
        (_, tokens), *others = data.manifest["arrays"].items()
        types = {name: array["dtype"] for name, array in others}
        width = data.manifest["seq_len"]
        is_masked = bool(types.pop(LOSS_MASK, None))
        if self.labels or (self.labels is None and (is_masked or pads_rows(data))):
            # These are the narrowest types that PyTorch's embeddings and its loss take.
            types |= {"input_ids": "int32", "labels": "int64"}
            if width:
                types["position_ids"] = "int32"
        else:
            types["tokens"] = tokens["dtype"]
        widths = {name: array.get("width", width) for name, array in others}
        return {n: _Column(np.dtype(types[n]), widths.get(n, width)) for n in sorted(types)}


def _description(columns: Mapping[str, _Column]) -> dict[str, Any]:
    """What a file's header and its entry in the index both say."""
    return {
        "version": 2,
        "format": "mds",
        "compression": None,
        "hashes": ["sha256"],
        "size_limit": None,
        "column_names": list(columns),
        "column_encodings": [
            f"ndarray:{dtype.name}" + (f":{width}" if width else "")
            for dtype, width in columns.values()
        ],
        "column_sizes": [width and width * dtype.itemsize for dtype, width in columns.values()],
    }


def _files(walk: Walk, shard: int, columns: Mapping[str, _Column]) -> dict[str, Ints]:
    """Divide a shard's samples among files of like size: each name, with its samples' bytes."""
    if walk.seq_len:
        size = sum((width or 0) * dtype.itemsize for dtype, width in columns.values())
        sizes = np.full(len(walk.rows_of(shard)), size)
    else:
        lengths = walk.lengths(shard)
        # Each column has four bytes for its size, and then a shape as `_shape` writes it.
        overhead = 4 + 1 + np.select([lengths < 2**8, lengths < 2**16], [1, 2], 4)
        sizes = len(columns) * overhead + lengths * sum(c.dtype.itemsize for c in columns.values())
    offsets = offsets_of(sizes)
    numbers = offsets[:-1] * -(-offsets[-1] // _FILE_BYTES) // offsets[-1]
    files = np.split(sizes, np.flatnonzero(np.diff(numbers)) + 1)
    return {f"shard.{shard:05d}.{number:03d}.mds": own for number, own in enumerate(files)}


def _rows(walk: Walk, shard: int, columns: Mapping[str, _Column]) -> Iterator[Any]:
    """Yield the bytes of each of a shard's rows."""
    read = walk.read_rows if "labels" in columns else walk.full_rows
    for rows in walk.row_batches(walk.rows_of(shard)):
        arrays = {name: read(rows, name).ravel() for name in walk.widths}
        size = len(rows) * walk.seq_len
        if "labels" in columns:
            starts, lengths = walk.pieces(rows)
            arrays[LOSS_MASK] = covered(starts, lengths, size) & (arrays.get(LOSS_MASK, 1) != 0)
            # Positions start again at each row, each document, and the padding after one.
            firsts = np.zeros(size + 1, bool)
            firsts[:: walk.seq_len] = firsts[starts] = firsts[starts + lengths] = True
            arrays["position_ids"] = rank_in_group(firsts[:-1])
        values = _values(arrays, columns)
        yield from np.hstack([column.view(np.uint8).reshape(len(rows), -1) for column in values])


def _documents(walk: Walk, shard: int, columns: Mapping[str, _Column]) -> Iterator[Any]:
    """Yield the bytes of each document that starts in a shard."""
    for batch in walk.documents([shard]):
        cuts = offsets_of(batch.lengths)
        runs = (runs_of(column, cuts) for column in _values(batch.arrays, columns))
        for sample in zip(*runs, strict=True):
            shape = _shape(len(sample[0]))
            parts = [shape + run.tobytes() for run in sample]
            yield struct.pack(f"<{len(parts)}I", *map(len, parts)) + b"".join(parts)


def _values(arrays: Mapping[str, Array], columns: Mapping[str, _Column]) -> list[Array]:
    """Each column's values for a batch of samples, from the batch's arrays with the tokens first."""
    tokens = next(iter(arrays.values()))
    values = {**arrays, "tokens": tokens, "input_ids": tokens}
    if "labels" in columns:
        values["labels"] = np.where(arrays.get(LOSS_MASK, True), tokens, np.int64(IGNORED))
    return [np.ascontiguousarray(values[name], dtype) for name, (dtype, _) in columns.items()]


def _shape(length: int) -> bytes:
    """A byte for the one dimension and the size of its length, and the length in that size."""
    power = (length >= 2**8) + (length >= 2**16)
    return bytes([1 << 2 | power]) + length.to_bytes(2**power, "little")
