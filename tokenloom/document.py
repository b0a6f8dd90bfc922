"""What a map or a custom source returns when a string is not enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

LOSS_MASK = "loss_mask"
"""The array that has 0 for each token that is not trained on."""


@dataclass
class Document:
    """What a map returns when a string is not enough. What is left out is inherited."""

    text: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Any] = field(default_factory=dict)
    """Used as they are, in place of tokenizing the text. The first counts as the tokens."""
    split: str | None = None
    stream: str | None = None
    drop: str | None = None
    """A reason to drop it after all, counted as a filter's is."""
    notes: Sequence[str] = ()
    """Things to count, such as "answer_cut". The summary says how many documents had each."""


@dataclass
class Batch:
    """`Document`, for a batch map: each value is an Arrow array or a list, with one per document."""

    text: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Any] = field(default_factory=dict)
    split: Any = None
    stream: Any = None
    rows: Any = None
    """For each document, the position of the one it was made from. By default, one to one."""
    drop: Any = None
    """For each document, a reason or True to drop it."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """For each note, which documents have it."""
