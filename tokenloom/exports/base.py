"""`tokenloom.Exporter`, the base of the built-in exporters, and the checks that those share."""

import importlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum, auto
from typing import Any, ClassVar, get_args

import msgspec
import numpy as np

from tokenloom.api import Dataset
from tokenloom.config.values import check_name
from tokenloom.dataset.manifest import split_of
from tokenloom.document import LOSS_MASK
from tokenloom.errors import JobError, suggest
from tokenloom.exports import FORMATS
from tokenloom.exports.walk import Holes, Walk
from tokenloom.storage.checksums import SummedFolder
from tokenloom.terminal import plural

Sizes = Mapping[str, int]
"""The bytes in each of an export's files, by its name in the export's folder."""


class Exporter:
    r"""The base class of a custom exporter, which writes a finished dataset in another format.

    Implement `write`, or `tasks` and `write_task` to work in parallel, and name the class under
    `export`. Its options in the job are passed to its constructor. The methods are called in the
    order `check`, `check_data`, `tasks`, `write_task`, `write`.

    Example:
        >>> class Lengths(tokenloom.Exporter):
        ...     def write(self, data, folder):
        ...         with folder.create("lengths.txt") as file:
        ...             for document in data["train"].documents:
        ...                 file.write(b"%d\n" % document.length)
        ...         folder.write("digest.txt", data.digest.encode())
        >>> list(tokenloom.export("out/web", Lengths, "out/lengths", quiet=True))
        ['digest.txt', 'lengths.txt']
    """

    bytes_per_second: ClassVar[float] = 200e6
    """Roughly how fast one core exports shards. It decides whether workers are worth starting."""

    folder_name: ClassVar[str | None] = None
    """The export's folder in `OUT/export`. By default, the name of the class."""

    files: Sequence[str | os.PathLike[str]] = ()
    """The files, folders or globs read besides the dataset. A change to them redoes the export."""

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        """Refuse a job whose data the format cannot hold. Called before any shard is written.

        Args:
            arrays: The name of each array's NumPy type, by the array's name, with the tokens first.
            streams: The names of the streams.

        Raises:
            JobError: To refuse the job.
        """

    def check_data(self, data: Dataset) -> None:
        """Refuse a finished dataset. Called before any export is written or an old dataset removed.

        Args:
            data: The dataset.

        Raises:
            TokenloomError: To refuse the dataset, so that no export is written.
        """

    def tasks(self, data: Dataset) -> Sequence[Any]:
        """List the pieces of work that can run in parallel. By default there are none.

        Args:
            data: The dataset.

        Returns:
            Picklable values, each of which is passed to one call of `write_task`.
        """
        return ()

    def write_task(self, data: Dataset, task: Any, folder: SummedFolder) -> None:
        """Write one task's files. This may run on another machine and instance, and may be retried.

        Args:
            data: The dataset.
            task: A value from `tasks`.
            folder: Where to write, as in `write`. No two tasks may write the same file.
        """
        raise NotImplementedError

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        """Write the files that no task writes. Called on the driver, after any tasks.

        Args:
            data: The dataset.
            folder: Where to write, with `with folder.create(name) as file` or
                `folder.write(name, data)`. It records each file's checksum.
        """
        if type(self).tasks is Exporter.tasks:
            raise NotImplementedError("an exporter needs a write method")


class Arrays(IntEnum):
    """Which of a dataset's arrays a format can hold. Each includes those before it."""

    TOKENS = auto()
    LOSS_MASK = auto()
    EQUALLY_WIDE = auto()
    ANY = auto()


@dataclass
class BuiltInExporter(Exporter):
    """A built-in exporter. Its dataclass fields are its options, validated by their annotations."""

    names: dict[str, str] = field(default_factory=dict)
    """Renames streams, as in `{valid: val}`."""
    keep_offsets: bool = field(default=False, kw_only=True)
    """Fills a removed document's place with EOS, for a trainer that resumes by offset."""
    holds: ClassVar[Arrays] = Arrays.TOKENS
    """A dataset that has other arrays is refused."""
    own_columns: ClassVar[Sequence[str]] = ()
    """The columns that the exporter makes, whose names no array may have."""
    needs_tokens: ClassVar[bool] = True
    """Whether the format refuses a dataset of documents."""
    needs_text: ClassVar[bool] = False
    """Whether a job with this export stores its text, and the columns that its steps set."""
    takes_pairs: ClassVar[bool] = False
    """Whether the format can keep the three arrays of a preference pair apart."""
    _has_rows: ClassVar[bool] = False
    """Whether the default `tasks` go by a dataset's rows, if there are any, and not its documents."""
    layout_version: ClassVar[int] = 0
    """Raised when a release corrects the format's files, so that older exports are redone."""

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

    def _has_masks(self, data: Dataset) -> bool:
        """Whether the export keeps the place of a removed document out of the loss."""
        return LOSS_MASK in data.manifest["arrays"]

    def _writes_rows(self, data: Dataset) -> bool:
        return self._has_rows and bool(data.manifest["seq_len"])

    def _has_padding(self, data: Dataset) -> bool:
        """Whether any row may have padding, also where removed documents have left their place."""
        streams = data.manifest["streams"].values()
        is_closed = not self.keep_offsets and any(each.get("removed") for each in streams)
        has_own = any(each["padding"] > each.get("removed", 0) for each in streams)
        return bool(data.manifest["seq_len"]) and (is_closed or has_own)

    def _lacks_padding_mask(self, data: Dataset) -> bool:
        """Whether rows as they are stored have padding that no array tells from their tokens."""
        masks = data.manifest["arrays"].keys() & {LOSS_MASK, "attention_mask"}
        return not masks and self._has_padding(data)

    def _walk(self, data: Dataset, stream: str) -> Walk:
        """A walk that keeps the places of removed documents if that is harmless, or asked for."""
        if self._has_masks(data):
            return Walk(data, stream, Holes.MASKED)
        return Walk(data, stream, Holes.FILLED if self.keep_offsets else Holes.CLOSED)

    def tasks(self, data: Dataset) -> Sequence[Any]:
        """By default, (stream, shard) for each shard in which a row or a document of the export starts."""
        by_rows = self._writes_rows(data)
        tasks = []
        for name, stream in data.manifest["streams"].items():
            walk = self._walk(data, name)
            for shard in range(len(stream["shards"])):
                if walk.rows_of(shard) if by_rows else walk.sequences_in(shard):
                    tasks.append((name, shard))
        return tasks

    def tokenizer_files(self, data: Dataset) -> dict[str, bytes]:
        """Read the tokenizer that is stored in a dataset, for a trainer that wants a copy.

        Args:
            data: The dataset.

        Returns:
            The content of each of the tokenizer's files, by its name.
        """
        return data.tokenizer_files()

    def check(self, arrays: Mapping[str, str], streams: Sequence[str]) -> None:
        for name in list(arrays)[1:]:
            needed = Arrays.LOSS_MASK if name == LOSS_MASK else Arrays.EQUALLY_WIDE
            if self.holds < needed:
                held = "tokens" if self.holds is Arrays.TOKENS else "tokens and a loss mask"
                raise JobError(
                    f"it holds only {held}, and would lose {name}. "
                    f"Use the shards, {formats_holding(needed)}."
                )
            if name in self.own_columns:
                raise JobError(f"it makes its own {name}. Have the step rename that array.")
        check_streams("names", list(self.names), streams)
        if len({self.name(stream) for stream in streams}) < len(streams):
            raise JobError("names: two streams would share a file.")

    def trainer_settings(self, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        """Yield lines that tell the user how the trainer must be set to read the export rightly.

        Args:
            data: The dataset, which has at least one document.
            folder: The path or URL of the finished export.
            sizes: The bytes in each of the export's files, by its name in `folder`.
        """
        yield from ()

    def _advice(self, name: str, data: Dataset, folder: str, sizes: Sizes) -> Iterator[str]:
        """Yield the lines to print about the finished export `name`."""
        removed = sum(stream.get("removed", 0) for stream in data.manifest["streams"].values())
        if removed and self.needs_tokens and self.keep_offsets and not self._has_masks(data):
            yield (
                f"{name} has no padding, so EOS fills the place of the {plural(removed, 'token')} "
                "of removed documents. Unless it has labels or masks, a trainer learns from those."
            )
        if not training_streams(data):
            return
        yield from self.trainer_settings(data, folder, sizes)
        phases = [phase["name"] for phase in data.manifest["job"].get("phases", ())]
        if len(phases) > 1:
            yield (
                f"Train holds the phases {', '.join(phases)}. To train on them in turn, give the "
                "trainer the files of one at a time."
            )


def built_in(name: str) -> type[BuiltInExporter]:
    """Import the exporter of a built-in format."""
    if name not in FORMATS:
        raise JobError(f'export: there is no format "{name}". {suggest(name, FORMATS)}')
    return getattr(importlib.import_module(f"tokenloom.exports.{name}"), FORMATS[name])


def needs_text(format: Any) -> bool:
    """Whether a job with this `format` among its exports stores its text."""
    return isinstance(format, str) and format in FORMATS and built_in(format).needs_text


def formats_where(fits: Callable[[type[BuiltInExporter]], bool]) -> str:
    """The formats to suggest in an error, as "a, b or c"."""
    *others, last = (name for name in FORMATS if fits(built_in(name)))
    return f"{', '.join(others)} or {last}" if others else last


def formats_holding(arrays: Arrays) -> str:
    return formats_where(lambda kind: kind.needs_tokens and kind.holds >= arrays)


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


def pads_rows(data: Dataset) -> bool:
    """Whether the packer keeps documents within rows, so that any row may be padded."""
    return data.manifest["job"]["pack"]["kind"] in ("best_fit", "pad")


def streams_of(data: Dataset, split: str) -> list[str]:
    """The streams of a split that are not empty."""
    streams = data.manifest["streams"]
    return [name for name in streams if split_of(name) == split and streams[name]["shards"]]


def training_streams(data: Dataset) -> list[str]:
    """The streams of `train` that are not empty, or else those of the first split that has any."""
    for split in ("train", *map(split_of, data)):
        if streams := streams_of(data, split):
            return streams
    return []


def numbered_files(names: Iterable[str], prefix: str, suffix: str) -> list[str]:
    """The names that are a number between `prefix` and `suffix`, in the order of the numbers."""
    pattern = re.compile(f"{re.escape(prefix)}[0-9]+{re.escape(suffix)}")
    return sorted(filter(pattern.fullmatch, names), key=lambda name: (len(name), name))
