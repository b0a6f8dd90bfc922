"""The models of a job's `mix` and `phases`, and how cells are named. `docs/mixing.md` is the manual."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from tokenloom.config.sections import IN_TOKENS
from tokenloom.config.source import Amount
from tokenloom.config.values import ColumnName, Config, Name, Path, listed

NULL = "null"
"""In a cell's name, stands for a value that is null or empty."""
WHOLE_FLOAT = r"^(-?\d+)\.0$"
_Weights = dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]
_WEIGHTS = TypeAdapter(_Weights, config=ConfigDict(defer_build=True))


def spelt(value: Any) -> str:
    """A column's value as it stands in a cell's name. 3 and 3.0 are one value."""
    if value is None or value == "":
        return NULL
    if isinstance(value, bool):
        return str(value).lower()
    return re.sub(WHOLE_FLOAT, r"\1", str(value))


def _weights_or_file(value: Any, either: ValidatorFunctionWrapHandler) -> Any:
    """Validates a mapping alone, so that an error does not also say that it is no path."""
    if value is None:
        return {}
    if isinstance(value, str | os.PathLike):
        return either(value)
    if not isinstance(value, dict):
        raise ValueError("write a weight for each cell, as in {web: 3, books: 1}, or a CSV file")
    names = ("/".join(map(spelt, spelt(name).split("/"))) for name in value)
    weights = _WEIGHTS.validate_python(dict(zip(names, value.values(), strict=True)))
    if weights and not any(weights.values()):
        raise ValueError("every weight is 0")
    return weights


Weights = Annotated[_Weights | Path, WrapValidator(_weights_or_file)]


class MixConfig(Config):
    """The `mix` section: the cells of train, and each one's share."""

    by: Annotated[list[ColumnName], BeforeValidator(listed), Field(min_length=1)] | None = None
    """The columns whose values make a cell, which is named like `science/high`. By default each
    source is a cell."""
    weights: Weights = {}
    """Maps cells, or patterns such as `sport/*`, to weights. Other cells give nothing. Or a CSV
    file with the columns of `by`, and `weight`."""
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In place of `weights`, weighs each cell by its size to the power 1 / temperature."""
    max_epochs: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most epochs of a cell. Other cells make up the rest."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.weights and self.temperature:
            raise ValueError("give either weights or temperature")
        if self.by and len(set(self.by)) < len(self.by):
            raise ValueError("by names a column twice")
        if self.by and "text" in self.by:
            raise ValueError("by takes columns of categories, and the text is none")
        return self


class PhaseConfig(Config):
    """An entry of `phases`: one stretch of training, with its own size and mix."""

    name: Name
    """The phase is written as the stream `train/NAME`."""
    budget: Annotated[Amount, IN_TOKENS]
    """The phase's size, as in `9B tokens`."""
    weights: Weights = {}
    """The phase's weights. By default those of `mix`."""


def in_phase(stream: str, phase: str) -> str:
    """`train` becomes `train/PHASE`, and `train/NAME` becomes `train/PHASE/NAME`."""
    split, slash, name = stream.partition("/")
    return f"train/{phase}{slash}{name}" if split == "train" else stream
