"""Strips a document's BOS and EOS, so that the rest decodes to its text."""

from typing import Any, TypeVar

from numpy.typing import NDArray

Ids = TypeVar("Ids", list[int], NDArray[Any])


def without_ends(ids: Ids, bos: int | None, eos: int | None) -> Ids:
    """`ids` without a leading `bos` or a trailing `eos`. A piece may have neither."""
    return ids[int(ids[0] == bos) : len(ids) - int(ids[-1] == eos)]
