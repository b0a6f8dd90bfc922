"""Names the range that a column's number falls in, such as a grade of quality."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from tokenloom.document import Batch
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Column, as_list, kind_of
from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, Text
from tokenloom.steps.scores import as_floats, is_number


def _as_name(name: Any) -> Any:
    if isinstance(name, bool):
        raise ValueError("YAML reads a name such as yes, no, on or off as a switch, so quote it")
    return str(name) if isinstance(name, int | float) else name


def _as_numbers(bounds: Any) -> Any:
    """The bounds with numbers for keys, since JSON and `--set` give them as strings."""
    if not isinstance(bounds, dict):
        return bounds
    names: dict[float, Any] = {}
    for bound, name in bounds.items():
        try:
            number = np.nan if isinstance(bound, bool) else float(bound)
        except (TypeError, ValueError):
            number = np.nan
        if np.isnan(number):
            raise ValueError(f"{bound!r} is no number. Write the bound first, as in {{0.9: high}}")
        if number in names:
            raise ValueError(f"the bound {bound} is given twice")
        names[number] = name
    return names


TierName = Annotated[Text, BeforeValidator(_as_name)]


@dataclass(config=STRICT)
class Tier(Map):
    by: Text
    """The column of numbers."""
    bounds: Annotated[dict[float, TierName], BeforeValidator(_as_numbers), Field(min_length=1)]
    """Maps lower bounds to names, as in `{0: low, 0.9: high}`. A number below them all gets null."""
    column: Text = "tier"
    """The column to set."""

    batch = True
    only_labels = True

    def __post_init__(self) -> None:
        if self.column == "text":
            raise ValueError('column: "text" is the document itself. Name another column')
        self.columns = self.scores = (self.by,)
        self.sets = {self.column: str}
        self._bounds = sorted(self.bounds)
        self._names = pa.array([None, *map(self.bounds.get, self._bounds)], pa.large_string())

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> Batch:
        scores = as_floats(columns[self.by])
        is_unknown = np.isnan(scores)
        if is_unknown.any():
            self._check_numbers(columns[self.by])
        reached = np.searchsorted(self._bounds, scores, "right") * ~is_unknown
        return Batch(columns={self.column: self._names.take(reached)})

    def _check_numbers(self, column: Column) -> None:
        for value in as_list(column):
            if value is not None and not is_number(value):
                raise TokenloomError(
                    f'"{self.by}" is {kind_of(value)}, {value!r:.40}, and tier needs a number. '
                    "Make it a number or null in a map before that step, or name another column"
                )
