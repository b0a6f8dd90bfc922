"""The job's `exclude`: drops the documents whose content hashes a file lists."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tokenloom.arrays import Array
from tokenloom.errors import JobError
from tokenloom.hashing import Hashes
from tokenloom.steps.documents import Documents
from tokenloom.steps.step import Recipe, Step
from tokenloom.storage.location import Location

EXCLUDED = "excluded"
_HASH = re.compile("[0-9a-fA-F]{32}")


@dataclass(frozen=True)
class HashSet:
    """Content hashes, as sorted strings of 16 bytes."""

    keys: Array

    @classmethod
    def of(cls, *hashes: Hashes) -> Self:
        return cls(np.unique(_as_keys(np.concatenate([np.empty((0, 2), np.uint64), *hashes]))))

    @classmethod
    def read(cls, paths: Iterable[str], options: dict[str, Any] | None = None) -> Self:
        """Each file has a hash in hex on each line, and perhaps comments after `#`."""
        data = bytearray()
        for file in (Location.of(path, options) for path in paths):
            if not file.exists():
                raise JobError(f"{file}: no such file. Name the removed.txt that `remove` wrote.")
            for number, line in enumerate(file.lines(), 1):
                if (entry := line.partition("#")[0].strip()) and not _HASH.fullmatch(entry):
                    raise JobError(
                        f"{file}, line {number}: this is no content hash, of 32 hex digits."
                    )
                data += bytes.fromhex(entry)
        return cls(np.unique(np.frombuffer(data, "S16")))

    @property
    def hashes(self) -> Hashes:
        return self.keys.view(">u8").astype(np.uint64).reshape(-1, 2)

    def has(self, hashes: Hashes) -> Array:
        keys = _as_keys(hashes)
        return self.keys.searchsorted(keys) < self.keys.searchsorted(keys, "right")

    def lines(self) -> bytes:
        """The file that `read` takes."""
        return (self.keys.tobytes().hex("\n", 16) + "\n").encode()


def _as_keys(hashes: Hashes) -> Array:
    return np.ascontiguousarray(hashes, ">u8").view("S16").ravel()


@dataclass(frozen=True)
class Exclude(Step):
    hashes: HashSet

    @cached_property
    def recipe(self) -> Recipe:
        return {"the list to exclude": hashlib.sha256(self.hashes.keys.tobytes()).hexdigest()}

    def __call__(self, documents: Documents) -> Documents:
        is_listed = self.hashes.has(documents.content)
        entries = self.hashes.keys.searchsorted(_as_keys(documents.content[is_listed]))
        documents.ledger.exclusions.update(entries.tolist())
        return documents.drop(is_listed, EXCLUDED)
