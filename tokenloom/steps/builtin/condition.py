"""Keeps the documents whose columns meet a condition."""

from typing import Literal

import pyarrow as pa
from pydantic.dataclasses import dataclass

from tokenloom.config.values import Name
from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Column, as_list
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.expression import Expression, WrongTypeError
from tokenloom.steps.builtin.parameters import STRICT, Text


@dataclass(config=STRICT)
class Condition(Filter):
    keep: Text
    reason: Name = "unmet"
    missing: Literal["drop", "keep", "fail"] | None = None
    wrong_type: Literal["drop", "keep", "fail"] = "fail"

    batch = True

    @staticmethod
    def quotes_text(parameter: str, value: object) -> bool:
        return parameter == "keep" and any(quote in str(value) for quote in "'\"")

    def __post_init__(self) -> None:
        self._expression = Expression(self.keep)
        self.columns = sorted(self._expression.names - {"text"})
        self.optional_columns = sorted(self._expression.tested_for_null - {"text"})
        self.alternatives = self._expression.alternatives

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> list[str | None]:
        if "text" in self._expression.names:
            columns = columns | {"text": text}
        rows = zip(*map(as_list, columns.values()), strict=True)
        return [self._verdict(dict(zip(columns, row, strict=True))) for row in rows]

    def _verdict(self, values: dict[str, object]) -> str | None:
        """The reason to drop a document that has these column values, or None to keep it."""
        try:
            truth = self._expression(values)
        except WrongTypeError as error:
            if self.wrong_type == "fail":
                raise TokenloomError(
                    f"in {self.keep!r:.80}, {error}. Read a string as a number with number(...), "
                    "or set wrong_type to drop or keep"
                ) from None
            return "wrong_type" if self.wrong_type == "drop" else None
        if truth is not None:
            return None if truth else self.reason
        if self.missing == "fail":
            raise TokenloomError(
                f"{self.keep!r:.80} needs a value that is null or absent. Set missing to drop or keep"
            )
        return None if self.missing == "keep" else "missing"
