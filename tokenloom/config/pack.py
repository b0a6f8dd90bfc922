"""The keys under `pack`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from tokenloom.config.values import (
    Config,
    Count,
    Name,
)


class ArrayConfig(Config):
    length: Count | None = None
    fill: int | float | None = None


class PackConfig(Config):
    kind: Literal["stream", "concat", "best_fit", "pad"] = "stream"
    seq_len: Count | None = None
    overflow: Literal["auto", "split", "truncate", "drop"] = "auto"
    min_tail: Annotated[int, Field(ge=0)] = 0
    side: Literal["right", "left"] = "right"
    arrays: dict[Name, ArrayConfig] = {}

    @property
    def end_to_end(self) -> bool:
        """Whether documents run on from one row into the next."""
        return self.kind in ("stream", "concat")

    @property
    def widths(self) -> dict[str, int]:
        """Of the arrays that have rows of their own length, and so are not cut with the tokens."""
        return {name: keys.length for name, keys in self.arrays.items() if keys.length}

    @model_validator(mode="before")
    @classmethod
    def _rows_by_default_given_a_length(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("seq_len") is not None:
            return {"kind": "concat", **keys}
        return keys

    @model_validator(mode="after")
    def _length_only_with_rows(self) -> Self:
        if self.kind == "stream" and self.seq_len:
            raise ValueError('kind "stream" has no rows: remove seq_len, or use kind "concat"')
        if self.kind != "stream" and not self.seq_len:
            raise ValueError(f'kind "{self.kind}" needs seq_len, the number of tokens in a row')
        if self.end_to_end and (self.overflow != "auto" or self.min_tail):
            raise ValueError('overflow and min_tail are for the kinds "best_fit" and "pad"')
        if self.kind != "pad" and (self.side != "right" or self.arrays):
            raise ValueError('side and arrays are for the kind "pad"')
        if self.min_tail and self.overflow not in ("auto", "split"):
            raise ValueError('min_tail is for "overflow: split"')
        if self.widths and self.overflow == "split":
            raise ValueError("arrays of different lengths cannot be split: truncate or drop them")
        return self
