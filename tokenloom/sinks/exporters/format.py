"""What the built-in formats share: checked options, `names`, and their refusals."""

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
    """The fields are the options, and are checked against their annotations."""

    names: dict[str, str] = field(default_factory=dict)
    """Other names for streams, such as `{valid: val}`."""
    only_tokens: ClassVar[bool] = True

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
        """What a stream is called in the names of files."""
        return self.names.get(stream, stream)

    def tokenizer_files(self, data: Dataset) -> dict[str, bytes]:
        """By name, for a trainer that wants them beside the data."""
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
    """The strings that a `Literal` in it allows."""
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
    own = next(iter(arrays.values()))
    if dtype and not np.can_cast(own, dtype):
        raise JobError(f"the vocabulary does not fit {dtype}. Set its dtype to {own}.")


def at_least_uint16(data: Dataset) -> np.dtype[Any]:
    return np.promote_types(next(iter(data.manifest["arrays"].values()))["dtype"], np.uint16)


def shard_tasks(data: Dataset, by_rows: bool = False) -> list[tuple[str, int]]:
    """Each stream's shards in which a document starts, or `by_rows` all that hold rows."""
    has_rows = by_rows and data.manifest["seq_len"]
    return [
        (name, number)
        for name, stream in data.manifest["streams"].items()
        for number, shard in enumerate(stream["shards"])
        if has_rows or shard["documents"]
    ]
