"""Takes a document's BOS and EOS off, so that what is left decodes to its text."""

from typing import Any, TypeVar

from numpy.typing import NDArray

Ids = TypeVar("Ids", list[int], NDArray[Any])


def without_ends(ids: Ids, bos: int | None, eos: int | None) -> Ids:
    """Either may be missing already, as from a piece."""
    return ids[int(ids[0] == bos) : len(ids) - int(ids[-1] == eos)]
