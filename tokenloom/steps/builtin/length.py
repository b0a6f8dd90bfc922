"""Drops documents that are too short or too long, as `too_few_words`, `too_many_bytes` and so on."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from tokenloom.arrays import from_strings
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, bounds_of


def _lines(text: pa.LargeStringArray) -> Any:
    return np.asarray(pc.count_substring(text, "\n")) + ~np.asarray(pc.ends_with(text, "\n"))


def _words(text: pa.LargeStringArray) -> Any:
    """The number of words in each text, as `str.split` counts them."""
    data, offsets = from_strings(pc.replace_substring_regex(text, r"[^\x00-\x7f\PZ]|\x85", " "))
    space = ((data >= 9) & (data <= 13)) | ((data >= 28) & (data <= 32))
    follows_space = np.append(True, space)
    follows_space[offsets] = True
    return np.diff(np.searchsorted(np.flatnonzero(follows_space[:-1] & ~space), offsets))


_MEASURES = {"bytes": pc.binary_length, "chars": pc.utf8_length, "words": _words, "lines": _lines}
_Bound = Annotated[
    NonNegativeInt | None,
    Field(description="Inclusive bounds. Words are counted as by `str.split`."),
]


@dataclass(config=STRICT)
class Length(Filter):
    min_bytes: _Bound = None
    max_bytes: _Bound = None
    min_chars: _Bound = None
    max_chars: _Bound = None
    min_words: _Bound = None
    max_words: _Bound = None
    min_lines: _Bound = None
    max_lines: _Bound = None

    batch = True

    def __post_init__(self) -> None:
        self._bounds = {}
        for unit in _MEASURES:
            least, most = bounds_of(self, unit)
            if least is not None or most is not None:
                self._bounds[unit] = least or 0, np.inf if most is None else most
        if not self._bounds:
            raise ValueError("give a bound, such as min_chars or max_words")

    def __call__(self, text: pa.LargeStringArray) -> Any:
        reasons = np.full(len(text), None)
        for unit, (least, most) in reversed(self._bounds.items()):
            count = np.asarray(_MEASURES[unit](text))
            reasons[count < least] = f"too_few_{unit}"
            reasons[count > most] = f"too_many_{unit}"
        return reasons
