"""The base class of a user's source. `docs/sources.md` is the manual."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenloom.document import Document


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
