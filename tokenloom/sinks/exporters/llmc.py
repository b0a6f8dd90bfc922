"""`<stream>_000000.bin`, for llm.c and modded-nanogpt: a header of 256 int32, then tokens."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tokenloom.arrays import Array, offsets_of
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError
from tokenloom.sinks.exporters.format import Format, at_least_uint16, check_fits, shard_tasks
from tokenloom.sinks.exporters.walk import DocumentBatch, Walk
from tokenloom.storage.checksums import SummedFolder

_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
_MAX_TOKENS = 2**31 - 1


@dataclass
class Llmc(Format):
    dtype: Literal["uint16", "uint32"] | None = None
    eos: Literal["end", "start"] = "end"
    """Where in a document its end-of-text token is."""

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        super().check(arrays, streams)
        check_fits(arrays, self.dtype)

    def check_data(self, data: Dataset) -> None:
        if self.eos == "start" and data.manifest["tokenizer"]["eos"] is None:
            raise JobError("eos: the dataset has no end-of-text token. Set tokenizer.eos.")

    def tasks(self, data: Dataset) -> list[tuple[str, int]]:
        return shard_tasks(data)

    def write_task(self, data: Dataset, task: tuple[str, int], folder: SummedFolder) -> None:
        stream, shard = task
        walk, dtype = Walk(data, stream), self.dtype or at_least_uint16(data).name

        def batches() -> Iterator[Array]:
            for batch in walk.documents(shard):
                eos = data.manifest["tokenizer"]["eos"]
                yield _with_eos_first(batch, eos) if self.eos == "start" else batch.tokens

        # The file is hashed as it is written, so its header cannot be filled in afterwards.
        count = sum(map(len, batches())) if self.eos == "start" else walk.tokens_in(shard)
        if count > _MAX_TOKENS:
            raise JobError(f"a file holds under 2³¹ tokens, not {count:,}. Lower shard_tokens.")
        header = np.zeros(256, "<i4")
        header[:3] = (*_MAGIC_AND_VERSION[dtype], count)
        with folder.create(f"{self.name(stream)}_{shard:06d}.bin") as file:
            file.write(header)
            for tokens in batches():
                file.write(tokens.astype(dtype, copy=False))


def _with_eos_first(batch: DocumentBatch, eos: int) -> Array:
    """The batch's tokens with EOS moved to each document's start, unless its BOS is that token."""
    tokens, cuts = batch.tokens, offsets_of(batch.lengths)
    firsts, lasts = cuts[:-1], cuts[1:] - 1
    ending = tokens[lasts] == eos
    lacking = (tokens[firsts] != eos) | (ending & (firsts == lasts))
    firsts = firsts - offsets_of(ending)[:-1]
    return np.insert(np.delete(tokens, lasts[ending]), firsts[lacking], eos)
