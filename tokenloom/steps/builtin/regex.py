"""Drops documents by patterns in RE2's syntax, which runs in linear time and has no lookaround.
`\\w`, `\\d`, `\\s` and `\\b` are ASCII.
"""

from dataclasses import field
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator
from pydantic.dataclasses import dataclass

from tokenloom.config.values import Name
from tokenloom.readers.base import Column
from tokenloom.steps.base import Filter
from tokenloom.steps.builtin.parameters import STRICT, OneOrMany, Text, strings_of


def _under(reason: str) -> BeforeValidator:
    """Expands bare patterns to a mapping from `reason` to them."""
    return BeforeValidator(lambda given: given if isinstance(given, dict) else {reason: given})


Patterns = dict[Name, OneOrMany[Text]]


@dataclass(config=STRICT)
class Regex(Filter):
    drop: Annotated[Patterns, _under("matched")] = field(default_factory=dict)
    """Patterns that must not occur: one, a list, or a mapping from reasons to either. The default
    reason is `matched`."""
    require: Annotated[Patterns, _under("unmatched")] = field(default_factory=dict)
    """Patterns that must all occur, written likewise. The default reason is `unmatched`."""
    column: Text = "text"
    """The column to search."""
    ignore_case: bool = False
    """Matches in any case."""

    batch = True
    libraries = ("pyarrow",)

    @staticmethod
    def quotes_text(parameter: str, value: object) -> bool:
        return parameter in ("drop", "require")

    def __post_init__(self) -> None:
        self.columns = () if self.column == "text" else (self.column,)
        self._rules = [
            (reason, pattern, wanted)
            for wanted, rules in ((False, self.drop), (True, self.require))
            for reason, patterns in rules.items()
            for pattern in patterns
        ]
        if not self._rules:
            raise ValueError("give a pattern under drop or require")
        for _, pattern, _ in self._rules:
            try:
                self._matches(pa.array([""]), pattern)
            except pa.ArrowInvalid as error:
                cause = str(error).removeprefix("Invalid regular expression: ")
                raise ValueError(
                    f"{pattern!r:.80} is not an RE2 pattern ({cause:.80}). "
                    "RE2 has no lookaround and no backreferences"
                ) from None

    def __call__(self, text: pa.LargeStringArray, columns: dict[str, Column]) -> Any:
        values = strings_of(self.column, columns.get(self.column, text))
        reasons = np.full(len(text), None)
        for reason, pattern, wanted in reversed(self._rules):
            reasons[self._matches(values, pattern) != wanted] = reason
        return reasons

    def _matches(self, values: pa.Array, pattern: str) -> Any:
        found = pc.match_substring_regex(values, pattern, ignore_case=self.ignore_case)
        return np.asarray(found.fill_null(False))
