"""Puts text into one of Unicode's normal forms."""

import unicodedata
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic.dataclasses import dataclass

from tokenloom.document import Batch
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT


@dataclass(config=STRICT)
class Normalize(Map):
    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFC"
    """The form, as Python's `unicodedata` applies it."""

    batch = True
    version = unicodedata.unidata_version

    def __call__(self, text: pa.LargeStringArray) -> Batch:
        # Not Arrow's utf8_normalize: in pyarrow 21 its NFC decomposes, and never composes again.
        normalized: list[str | None] = [None] * len(text)
        rows = np.flatnonzero(~np.asarray(pc.string_is_ascii(text)))
        for row, before in zip(rows.tolist(), text.take(rows).to_pylist(), strict=True):
            if (after := unicodedata.normalize(self.form, before)) != before:
                normalized[row] = after
        return Batch(normalized, notes={"changed": [new is not None for new in normalized]})
