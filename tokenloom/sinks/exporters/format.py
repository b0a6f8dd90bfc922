"""`Format`, the base of the built-in exporters, and the checks and helpers that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, get_args

import msgspec
import numpy as np

from tokenloom.config.values import check_name
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError, suggest
from tokenloom.sinks.exporters.base import Exporter


@dataclass
class Format(Exporter):
    """A built-in exporter. Its dataclass fields are its options, validated by their annotations."""

    names: dict[str, str] = field(default_factory=dict)
    """Other names for streams, such as `{valid: val}`."""
    only_tokens: ClassVar[bool] = True
    """Whether the format refuses a dataset that has other arrays, such as a loss mask."""
    needs_tokens: ClassVar[bool] = True
    """Whether it refuses a dataset of documents."""
    takes_pairs: ClassVar[bool] = False
    """Whether it can keep the three arrays of a preference pair apart."""

    def __post_init__(self) -> None:
        for option in fields(self):
            if isinstance(option.type, str):  # A subclass's annotation that is not evaluated.
                continue
            try:
                value = msgspec.convert(getattr(self, option.name), option.type)
            except msgspec.ValidationError as error:
                remedy = "The docs on exports list the options"
                if choices := _choices(option.type):
                    remedy = f"Use {' or '.join(choices)}"
                raise JobError(f"{option.name}: {error}. {remedy}") from None
            setattr(self, option.name, value)
        check_names("names", list(self.names.values()))

    def name(self, stream: str) -> str:
        """The name to use for `stream` in file names, after `names` is applied."""
        return self.names.get(stream, stream)

    def tokenizer_files(self, data: Dataset) -> dict[str, bytes]:
        """Read the tokenizer that is stored in a dataset, for a trainer that wants a copy.

        Args:
            data: The dataset.

        Returns:
            The content of each of the tokenizer's files, by its name.
        """
        return data._tokenizer_files()

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        if self.only_tokens and len(arrays) > 1:
            raise JobError(
                f"it holds only tokens, and would lose {list(arrays)[1]}. "
                "Use the shards, npy, parquet or mindrecord."
            )
        check_streams("names", list(self.names), streams)
        if len({self.name(stream) for stream in streams}) < len(streams):
            raise JobError("names: two streams would share a file.")


def _choices(annotation: Any) -> list[str]:
    """The strings that the `Literal`s in an annotation allow."""
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def check_names(option: str, names: Sequence[str]) -> None:
    for name in names:
        try:
            check_name(name)
        except ValueError as error:
            raise JobError(f"{option}: {error}") from None


def check_streams(option: str, names: Sequence[str], streams: Sequence[str]) -> None:
    for name in names:
        if name not in streams:
            raise JobError(f'{option}: there is no stream "{name}". {suggest(name, streams)}')


def check_fits(arrays: Mapping[str, str], dtype: str | None) -> None:
    """Raise `JobError` if the tokens do not fit `dtype`."""
    token_dtype = next(iter(arrays.values()))
    if dtype and not np.can_cast(token_dtype, dtype):
        raise JobError(f"the vocabulary does not fit {dtype}. Set its dtype to {token_dtype}.")


def at_least_uint16(data: Dataset) -> np.dtype[Any]:
    """The tokens' type, widened to uint16 for formats that have no 8-bit type."""
    return np.promote_types(next(iter(data.manifest["arrays"].values()))["dtype"], np.uint16)


def shard_tasks(data: Dataset, by_rows: bool = False) -> list[tuple[str, int]]:
    """A (stream, shard) task for each shard in which a document starts.

    With `by_rows`, every shard of a dataset that has rows gets one.
    """
    has_rows = by_rows and data.manifest["seq_len"]
    return [
        (name, number)
        for name, stream in data.manifest["streams"].items()
        for number, shard in enumerate(stream["shards"])
        if has_rows or shard["documents"]
    ]
