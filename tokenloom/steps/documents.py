"""The documents of one block on their way through the steps, held column by column."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.arrays import Ints
from tokenloom.readers.base import Column, taker


@dataclass
class Documents:
    text: pa.LargeStringArray
    records: Ints
    """The position in the block of the record that each came from. Never falls."""
    columns: dict[str, Column]
    arrays: dict[str, pa.LargeListArray] = field(default_factory=dict)
    """Null for a document that no step has given this array."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """`split` and `stream`, where a step has set them."""
    notes: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    scores: frozenset[str] = frozenset()
    """The columns that steps have set."""

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: Ints) -> "Documents":
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(rows))):
            return self
        take = taker(rows)
        return Documents(
            take(self.text),
            self.records[rows],
            {name: take(column) for name, column in self.columns.items()},
            {name: take(array) for name, array in self.arrays.items()},
            {name: take(labels) for name, labels in self.labels.items()},
            {name: have[rows] for name, have in self.notes.items()},
            self.scores,
        )

    def have_arrays(self) -> NDArray[np.bool_]:
        have = np.zeros(len(self), bool)
        for array in self.arrays.values():
            have |= np.asarray(array.is_valid())
        return have
