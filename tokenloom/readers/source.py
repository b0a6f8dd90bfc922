"""The base class of a user's source. `docs/steps.md` is the manual."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenloom.document import Document


class Source:
    """The base class of a custom source, which yields records from anywhere.

    Implement `units` and `read`, and name the class in a source's `use`. The source's `path`, and
    any key that is not tokenloom's, are passed to the constructor. It runs on the driver and on
    each worker, so keep it cheap.

    Example:
        >>> class Squares(tokenloom.Source):
        ...     files = ()
        ...
        ...     def units(self):
        ...         return [0, 100]
        ...
        ...     def read(self, unit):
        ...         return [f"{n} squared is {n * n}." for n in range(unit, unit + 100)]
        >>> job = {"tokenizer": "bytes", "sources": [{"name": "sums", "use": Squares}]}
        >>> len(tokenloom.run(job, output="out/squares", quiet=True)["train"].documents)
        200
    """

    files: Sequence[str | os.PathLike[str]] | None = None
    """The files, folders or globs that every unit reads, or `()` for none. Work is reused while
    they are unchanged. If neither this nor `files_of` is given, nothing is reused."""

    def units(self) -> Iterable[Any]:
        """List the pieces of work. Called on the driver.

        Returns:
            JSON values, in a fixed order, each of which names a few seconds of work.
        """
        raise NotImplementedError

    def read(self, unit: Any) -> Iterable[str | Mapping[str, Any] | Document]:
        """Read one unit. Called on a worker, and again if the task is retried.

        Args:
            unit: A value from `units`, after a round trip through JSON.

        Returns:
            The unit's records as strings, dicts or `Document`s. They must be the same, and in the
            same order, every time.
        """
        raise NotImplementedError

    def files_of(self, unit: Any) -> Sequence[str | os.PathLike[str]] | None:
        """Declare the inputs of one unit, so that changing them redoes only that unit.

        Args:
            unit: A value from `units`, after a round trip through JSON.

        Returns:
            The files, folders or globs that the unit reads besides `files`, or None if unknown.
        """
        return None
