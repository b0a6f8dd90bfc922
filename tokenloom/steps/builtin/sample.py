"""Keeps a share of the documents, chosen by the job's seed and their text. The rest is `left_out`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic.dataclasses import dataclass

from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, Share


@dataclass(config=STRICT)
class Sample(Filter):
    share: Share
    """The probability of keeping a text. A larger share includes a smaller one's documents."""

    batch = True

    def __call__(self, text: pa.LargeStringArray, draw: NDArray[np.float64]) -> Any:
        return np.array(["left_out", None])[(draw < self.share).astype(int)]
