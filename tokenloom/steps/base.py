"""The base classes of a user's steps. `docs/steps.md` is the manual."""

import os
from collections.abc import Sequence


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
