"""Makes infilling samples from the train files of jobs/stack.yaml. See docs/stack.md."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import fsspec
import numpy as np
from numpy.typing import NDArray

import tokenloom

_OWN_FILE = "infilling.bin"
_DOCUMENTS_PER_SAMPLE = 4
_CHUNKS = 10
_SAMPLES_PER_UNIT = 5000


@dataclass
class Infilling(tokenloom.Source):
    """`path` is a folder of .bin files, in which each document is followed by NUL."""

    path: str
    seed: int = 0

    @cached_property
    def files(self) -> list[str]:  # type: ignore[override]
        store, folder = fsspec.url_to_fs(self.path)
        names = sorted(file.rpartition("/")[2] for file in store.glob(f"{folder}/*.bin"))
        if not (files := [f"{self.path}/{name}" for name in names if name != _OWN_FILE]):
            raise tokenloom.JobError(
                f"{self.path} has no .bin files. Run the job stack first, or set vars.data to "
                "the folder train of its export"
            )
        return files

    def units(self) -> list[str]:
        if not len(self._draws):
            raise tokenloom.JobError(
                f"the first fifths of the files in {self.path} hold fewer than the "
                f"{_DOCUMENTS_PER_SAMPLE} documents that one sample needs"
            )
        return [f"samples from {n}" for n in range(0, len(self._draws), _SAMPLES_PER_UNIT)]

    def read(self, unit: str) -> Iterator[str]:
        first = int(unit.split()[-1])
        with ExitStack() as stack:
            opened = [stack.enter_context(fsspec.open(file)) for file in self.files]
            for number, draw in enumerate(self._draws[first : first + _SAMPLES_PER_UNIT], first):
                rng, sample = np.random.default_rng([self.seed, 1, number]), ""
                for file, start, end in draw.tolist():
                    opened[file].seek(start)
                    sample += _shuffled(opened[file].read(end - start).decode(), rng)
                if sample:
                    yield sample

    @cached_property
    def _draws(self) -> NDArray[np.int64]:
        """For each sample, its documents as file, start and end. None is drawn twice."""
        pool = np.concatenate([_first_fifth(*each) for each in enumerate(self.files)])
        pool = np.random.default_rng([self.seed, 0]).permutation(pool)
        whole = len(pool) - len(pool) % _DOCUMENTS_PER_SAMPLE
        return pool[:whole].reshape(-1, _DOCUMENTS_PER_SAMPLE, 3)


def _first_fifth(number: int, path: str) -> NDArray[np.int64]:
    found, at = [np.array([-1])], 0
    with fsspec.open(path) as file:
        while block := file.read(2**24):
            found.append(at + np.flatnonzero(np.frombuffer(block, np.uint8) == 0))
            at += len(block)
    nuls = np.concatenate(found)
    count = (len(nuls) - 1) // 5
    return np.column_stack([np.full(count, number), nuls[:count] + 1, nuls[1 : count + 1]])


def _shuffled(text: str, rng: Any) -> str:
    size = max(32, min(len(text) // 10, 128))
    starts = np.arange(0, len(text), size)
    if len(starts) < _CHUNKS:
        return ""
    return "\x7f".join(text[at : at + size] for at in rng.choice(starts, _CHUNKS, replace=False))
