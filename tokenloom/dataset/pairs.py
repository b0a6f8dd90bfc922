"""Reads preference pairs: documents whose tokens are a prompt, a chosen side and a rejected side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.document import PAIR_PART, PAIR_PARTS

if TYPE_CHECKING:
    import pyarrow as pa

PAIR_ARRAYS = tuple(f"{part}_ids" for part in PAIR_PARTS)
Arrays = Mapping[str, NDArray[Any]]


def array_types(manifest: Mapping[str, Any]) -> dict[str, str]:
    """The NumPy type of each array that a dataset's documents have, by the array's name."""
    types = {name: array["dtype"] for name, array in manifest["arrays"].items()}
    return dict.fromkeys(PAIR_ARRAYS, types["input_ids"]) if manifest.get("pairs") else types


def split_pair(stored: Arrays) -> dict[str, NDArray[Any]]:
    """One pair's three arrays, as views of its `stored` tokens."""
    cuts = np.searchsorted(stored[PAIR_PART], [1, 2])
    return dict(zip(PAIR_ARRAYS, np.split(stored["input_ids"], cuts), strict=True))


def pair_table(stored: Arrays, lengths: NDArray[np.int64]) -> "pa.Table":
    """A row of three lists for each pair, from the `stored` arrays of pairs of these `lengths`."""
    import pyarrow as pa

    from tokenloom.arrays import offsets_of, to_arrow

    tokens, ends, columns = stored["input_ids"].astype(np.int32), offsets_of(lengths), {}
    for number, name in enumerate(PAIR_ARRAYS):
        own = np.flatnonzero(stored[PAIR_PART] == number)
        offsets = np.searchsorted(own, ends).astype(np.int32)
        columns[name] = pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(tokens[own]))
    return pa.table(columns)
