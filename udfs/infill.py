"""Makes infilling samples from the files of jobs/stack.yaml. See jobs/README.md.

A sample joins four documents, and no document is drawn twice. Each gives ten of its chunks, of 32 to
128 characters, in random order and separated by U+007F. Train draws from the first fifth of each file.
"""

import posixpath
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
    """`path` is the folder of train's .bin files, in which each document is followed by NUL.

    Test samples are made of the files in the folder `test` beside it, and of no others.
    """

    path: str
    seed: int = 0

    @property
    def files(self) -> list[str]:  # type: ignore[override]
        return [file for files in self._files.values() for file in files]

    def units(self) -> list[str]:
        if not len(self._draws["train"]):
            raise tokenloom.JobError(
                f"the first fifths of the files in {self.path} hold fewer than the "
                f"{_DOCUMENTS_PER_SAMPLE} documents that one sample needs"
            )
        return [
            f"{split} samples from {first}"
            for split, draws in self._draws.items()
            for first in range(0, len(draws), _SAMPLES_PER_UNIT)
        ]

    def read(self, unit: str) -> Iterator[tokenloom.Document]:
        split = unit.split()[0]
        first = int(unit.split()[-1])
        draws = self._draws[split][first : first + _SAMPLES_PER_UNIT]
        with ExitStack() as stack:
            opened = [stack.enter_context(fsspec.open(file)) for file in self._files[split]]
            for number, draw in enumerate(draws, first):
                rng = np.random.default_rng([self.seed, 1, number])
                sample = ""
                for file, start, end in draw.tolist():
                    opened[file].seek(start)
                    sample += _shuffled(opened[file].read(end - start).decode(), rng)
                if sample:
                    yield tokenloom.Document(sample, split=split)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        if not (train := _bin_files(self.path)):
            raise tokenloom.JobError(
                f"{self.path} has no .bin files. Run the job stack first, or set vars.data to "
                "the folder train of its export"
            )
        parent, name = posixpath.split(self.path.rstrip("/"))
        test = _bin_files(posixpath.join(parent, "test")) if name != "test" else []
        return {"test": test, "train": train}

    @cached_property
    def _draws(self) -> dict[str, NDArray[np.int64]]:
        """For each split and sample, its documents as file, start and end. None is drawn twice."""
        draws = {}
        for split, files in self._files.items():
            pools = [_documents(number, path) for number, path in enumerate(files)]
            if split == "train":  # The test files are small, so all of them are the pool.
                pools = [documents[: len(documents) // 5] for documents in pools]
            pool = np.concatenate([np.empty((0, 3), np.int64), *pools])
            pool = np.random.default_rng([self.seed, 0]).permutation(pool)
            whole = len(pool) - len(pool) % _DOCUMENTS_PER_SAMPLE
            draws[split] = pool[:whole].reshape(-1, _DOCUMENTS_PER_SAMPLE, 3)
        return draws


def _bin_files(path: str) -> list[str]:
    store, folder = fsspec.url_to_fs(path)
    names = sorted(file.rpartition("/")[2] for file in store.glob(f"{folder}/*.bin"))
    return [f"{path}/{name}" for name in names if name != _OWN_FILE]


def _documents(number: int, path: str) -> NDArray[np.int64]:
    found = [np.array([-1])]
    at = 0
    with fsspec.open(path) as file:
        while block := file.read(2**24):
            found.append(at + np.flatnonzero(np.frombuffer(block, np.uint8) == 0))
            at += len(block)
    nuls = np.concatenate(found)
    return np.column_stack([np.full(len(nuls) - 1, number), nuls[:-1] + 1, nuls[1:]])


def _shuffled(text: str, rng: Any) -> str:
    size = max(32, min(len(text) // 10, 128))
    starts = np.arange(0, len(text), size)
    if len(starts) < _CHUNKS:
        return ""
    return "\x7f".join(text[at : at + size] for at in rng.choice(starts, _CHUNKS, replace=False))
