"""`<stream>_000000.bin`, for llm.c and modded-nanogpt: a header of 256 int32, then tokens."""

import glob
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from tokenloom.api import Dataset
from tokenloom.arrays import Array, offsets_of
from tokenloom.errors import JobError
from tokenloom.exports.base import (
    BuiltInExporter,
    Sizes,
    at_least_uint16,
    check_fits,
    numbered_files,
)
from tokenloom.exports.walk import DocumentBatch
from tokenloom.storage.checksums import SummedFolder

_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
_READERS = {"uint16": "train_gpt2.cu and train_gpt2.py read", "uint32": "train_llama3.py reads"}
_HEADER_BYTES = 1024
_MAX_TOKENS = {"uint16": (2**31 - _HEADER_BYTES) // 2, "uint32": 2**31 - 1}
"""The C loader, which reads only uint16, seeks by an int32 of bytes. The header counts in one too."""


class _Task(NamedTuple):
    """Shards of a stream, their tokens, and the numbers of the files that share those equally."""

    stream: str
    shards: range
    tokens: int
    files: range


@dataclass
class LlmcExporter(BuiltInExporter):
    dtype: Literal["uint16", "uint32"] | None = None
    """`uint16` has GPT-2's header and `uint32` Llama 3's. By default the smaller that fits."""
    eos: Literal["end", "start"] = "end"
    """Where a document's EOS goes. modded-nanogpt needs `start`."""
    min_tokens: Annotated[int, Meta(ge=1, le=2**28)] | None = None
    """A shorter shard joins a neighbour's file. By default half a shard."""
    layout_version = 1

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        check_fits(arrays, self.dtype)

    def check_data(self, data: Dataset) -> None:
        if self.eos == "start" and data.manifest["tokenizer"]["eos"] is None:
            raise JobError("eos: the dataset has no end-of-text token. Set tokenizer.eos.")

    def tasks(self, data: Dataset) -> list[_Task]:
        tasks = []
        for stream in data:
            walk = self._walk(data, stream)
            number = 0
            for shards, tokens in walk.shard_groups(self.min_tokens):
                # Moving EOS to the front adds a token to each document that had none.
                added = sum(map(walk.sequences_in, shards)) if self.eos == "start" else 0
                files = -(-(tokens + added) // _MAX_TOKENS[self._token_type(data)])
                number = max(number, shards.start)
                tasks.append(_Task(stream, shards, tokens, range(number, number + files)))
                number += files
        return tasks

    def write_task(self, data: Dataset, task: _Task, folder: SummedFolder) -> None:
        walk = self._walk(data, task.stream)
        dtype = self._token_type(data)

        def batches() -> Iterator[Array]:
            for batch in walk.documents(task.shards):
                yield _with_eos_first(batch, walk.eos) if self.eos == "start" else batch.tokens

        # The file is hashed as it is written, so its header cannot be filled in afterwards.
        total = sum(map(len, batches())) if self.eos == "start" else task.tokens
        unread = batches()
        batch = np.empty(0, dtype)
        for place, number in enumerate(task.files):
            left = (total + place) // len(task.files)
            header = np.zeros(_HEADER_BYTES // 4, "<i4")
            header[:3] = (*_MAGIC_AND_VERSION[dtype], left)
            with folder.create(f"{self.name(task.stream)}_{number:06d}.bin") as file:
                file.write(header)
                while left:
                    batch = batch if len(batch) else next(unread)
                    tokens, batch = batch[:left], batch[left:]
                    file.write(tokens.astype(dtype, copy=False))
                    left -= len(tokens)

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        dtype = self._token_type(data)
        yield f"In llm.c, {_READERS[dtype]} these files:"
        for stream in data:
            prefix = f"{self.name(stream)}_"
            if files := numbered_files(sizes, prefix, ".bin"):
                smallest = min(sizes[name] for name in files)
                least = (smallest - _HEADER_BYTES) // np.dtype(dtype).itemsize
                pattern = shlex.quote(f"{glob.escape(f'{folder}/{prefix}')}[0-9]*.bin")
                yield f"  {pattern}, with processes × batch size × sequence length under {least:,}"
        yield "It skips the end of each file that does not fill such a batch."

    def _token_type(self, data: Dataset) -> str:
        return self.dtype or at_least_uint16(data).name


def _with_eos_first(batch: DocumentBatch, eos: int) -> Array:
    """The batch's tokens with EOS moved to each document's start, unless its BOS is that token."""
    tokens = batch.tokens
    cuts = offsets_of(batch.lengths)
    firsts, lasts = cuts[:-1], cuts[1:] - 1
    ending = tokens[lasts] == eos
    lacking = (tokens[firsts] != eos) | (ending & (firsts == lasts))
    firsts = firsts - offsets_of(ending)[:-1]
    return np.insert(np.delete(tokens, lasts[ending]), firsts[lacking], eos)
