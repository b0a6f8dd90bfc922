"""What users' steps and sources are made of. `docs/steps.md` and `docs/sources.md` are the manual."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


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


class Step:
    """Made once on the driver, to check its parameters, and then once in each actor."""

    batch: bool = False
    """Whether the step is called with Arrow arrays of many documents."""

    files: Sequence[str | os.PathLike[str]] = ()
    """Files and folders that the step reads. When one changes, its work is done again."""

    models: Sequence[str] = ()
    """Likewise, the Hugging Face models that it loads, as `name` or `name@revision`."""

    columns: Sequence[str] = ()
    """Columns that only the step's parameters can name. They arrive in the argument `columns`."""

    optional_columns: Sequence[str] = ()
    """Likewise, but it is no cause for a warning if no record has them."""

    libraries: Sequence[str] = ()
    """Installed distributions whose version may change the step's results."""

    version: str = ""
    """Anything else that its results depend on, such as the release of a service."""

    gpus: float = 0
    """What each actor that runs the step asks Ray for."""

    def setup(self) -> None:
        """Load what is costly. Called once in each actor, before its first document."""


class Filter(Step):
    """Define `__call__(self, text)` to return the reason to drop the document, or None."""


class Map(Step):
    """Define `__call__(self, text)` to return any number of strings or `Document`s."""


class Source:
    """Records from anywhere. Made on the driver and on the workers, so keep the constructor cheap."""

    files: Sequence[str | os.PathLike[str]] | None = None
    """The files, folders or globs that it reads, or `()` for none. Its work is reused while they are
    unchanged; if it does not say, nothing is reused."""

    def units(self) -> Iterable[Any]:
        """JSON values, in order, each naming a few seconds of work. Called on the driver."""
        raise NotImplementedError

    def read(self, unit: Any) -> Iterable[str | Mapping[str, Any] | Document]:
        """A unit's records, the same ones in the same order every time. Called on a worker."""
        raise NotImplementedError

    def files_of(self, unit: Any) -> Sequence[str | os.PathLike[str]] | None:
        """What this unit reads beside `files`. A change to them redoes no other unit."""
        return None
