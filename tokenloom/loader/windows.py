"""A stream as training sequences: its own rows, or windows of any length."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.arrays import Ints
from tokenloom.dataset.manifest import IGNORED, LOSS_MASK
from tokenloom.dataset.reader import Stream
from tokenloom.errors import JobError
from tokenloom.loader.order import Order

_REQUESTS = 16


class Windows:
    def __init__(self, stream: Stream, seq_len: int | None) -> None:
        self._shards = shards = stream._shards
        manifest, entry = shards.manifest, shards.manifest["streams"][stream.name]
        own = manifest["seq_len"]
        if not (seq_len := own if seq_len is None else seq_len) or seq_len < 1:
            raise JobError(
                f"{stream.name} is one long stream, with no rows. "
                "Give the length of a window as seq_len (--seq-len)."
            )
        if seq_len != own and not shards.end_to_end:
            raise JobError(
                f"{stream.name} is packed in rows of {own:,}, which other windows would cut apart. "
                "Leave out seq_len, or pack it again."
            )
        self.seq_len: int = seq_len
        self._size = entry["tokens"] if shards.end_to_end else shards.positions[-1]
        self._pad = manifest["tokenizer"]["pad"] or 0
        arrays = manifest["arrays"]
        self._widths = {name: array.get("width", seq_len) for name, array in arrays.items()}
        self._types = {
            name: "int64" if "int" in array["dtype"] and name != LOSS_MASK else array["dtype"]
            for name, array in arrays.items()
        }

    def __len__(self) -> int:
        return -(-self._size // self.seq_len)

    def order(self, seed: int) -> Order:
        shard = self._shards.positions[min(1, len(self._shards.positions) - 1)]
        return Order(len(self), max(-(-shard // self.seq_len), 1), seed)

    def batch(self, rows: Ints) -> dict[str, NDArray[Any]]:
        """These rows as a model takes them. Given none, it is one row of padding."""
        shape = max(len(rows), 1), self.seq_len
        arrays = {
            name: np.empty((shape[0], self._widths[name]), dtype)
            for name, dtype in self._types.items()
        }
        tokens = next(iter(arrays.values()))
        counting, positions = np.arange(self.seq_len), np.empty(shape, np.int64)
        padding: list[tuple[int, slice]] = []

        def fill(line: int, row: int) -> None:
            start = row * self.seq_len
            size = max(min(self.seq_len, self._size - start), 0)
            for name, array in arrays.items():
                width = self._widths[name]
                have = size * width // self.seq_len
                array[line, :have] = self._shards.read(name, row * width, row * width + have)
                if have < width:
                    array[line, have:] = self._pad if array is tokens else 0
            # Padding counts from 0 too, so that a model takes it for a sequence of its own.
            done = 0
            for begin, end in (*self._shards.extents(start, start + size), (self.seq_len,) * 2):
                if done < begin:
                    padding.append((line, slice(done, begin)))
                    positions[line, done:begin] = counting[: begin - done]
                if begin < end:
                    positions[line, begin:end] = counting[: end - begin]
                done = end

        numbers = rows.tolist() or [len(self)]
        if self._shards.is_local:
            list(map(fill, range(len(numbers)), numbers))
        else:
            with ThreadPoolExecutor(_REQUESTS) as threads:
                list(threads.map(fill, range(len(numbers)), numbers))
        mask = arrays.pop(LOSS_MASK, None)
        labels = tokens.copy() if mask is None else np.where(mask, tokens, IGNORED)
        for place in padding:
            labels[place] = IGNORED
        others = dict(list(arrays.items())[1:])
        return {"input_ids": tokens, "labels": labels, "position_ids": positions, **others}
