"""Sets a column to each document's length in tokens. The job then uses those tokens again."""

from typing import Any

from pydantic.dataclasses import dataclass

from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, Text
from tokenloom.steps.counting import CountingStep


@dataclass(config=STRICT)
class CountTokens(Map):
    column: Text = "tokens"
    """The column to set. The count includes BOS and EOS, and a chat's template."""

    planned_as = CountingStep

    def __post_init__(self) -> None:
        if self.column == "text":
            raise ValueError('column: "text" is the document itself. Name another column')
        self.sets = {self.column: float}

    def __call__(self, text: Any, tokenizer: Any) -> None:
        """Its arguments say what the result depends on."""
