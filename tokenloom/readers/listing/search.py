"""Decides which of the files at a source's paths are its data."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.archives import ARCHIVE
from tokenloom.readers.base import Request
from tokenloom.readers.detect import format_by_name
from tokenloom.readers.file import InputFile, without
from tokenloom.readers.formats.base import Content
from tokenloom.readers.formats.registry import FORMATS
from tokenloom.readers.listing import hub, own_files
from tokenloom.readers.listing.crawl_paths import is_path_list, listed_files
from tokenloom.readers.listing.lakehouse import TableFinder
from tokenloom.readers.listing.mixed import check_read_once, mixed_error, sort_files
from tokenloom.readers.listing.splits import (
    ALL,
    Wanted,
    choose_splits,
    describe_choice,
    narrow_to_split,
)
from tokenloom.readers.listing.walk import expand
from tokenloom.readers.not_data import is_description, is_leftover
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact
from tokenloom.terminal import some

_SAVED_SPLITS = "dataset_dict.json"
_HUB_ROOT = re.compile(r"^hf://datasets/[^@]+@[^/]+/")
_SHARD = re.compile(r"(?!(dropped|duplicates|export)/)[^.].*/\d{5}\.parquet")
"""A shard's path below the output of a job without a tokenizer."""
_WITHOUT_ITEMS = re.compile(r".*(\.(png|jpe?g|gif|svg|webp|md5|sha\d+)|/(md5|sha\d+)sums)", re.I)
"""What a folder of benchmarks may hold besides them and the leftovers: pictures and checksums."""


@dataclass
class Listing:
    """The files found at a source's paths: those to read, and the names of those skipped."""

    files: list[InputFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    """For each path that has splits, a sentence that says which is read."""
    bases: set[str] = field(default_factory=set)
    """The URL of each folder that was searched, without credentials and with a final slash."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commit of each Hub dataset."""
    text_by_line: bool = False
    """Whether the Hub says that a record of these text files is a line."""
    hub: dict[str, Any] = field(default_factory=dict)
    """What was found on the Hub, for run.json."""
    recalled: list[str] = field(default_factory=list)
    """The Hub datasets whose files were taken from run.json, since the Hub gave no answer."""

    @property
    def remarks(self) -> list[str]:
        """What a command says of the files that it does not read."""
        if not self.skipped:
            return self.choices
        return [*self.choices, f"skipping {some(self.skipped, 5)}"]


def list_files(
    paths: list[Location], request: Request, wanted: Wanted, output: Location
) -> Listing:
    """List the data files at `paths`, sorted and without repeats. Files in `output` are skipped.

    `wanted` chooses among the splits of a dataset, a folder or a glob. For a benchmark, no file that
    may hold items is skipped: it is read, or is an error.
    """
    listing = Listing()
    chosen: dict[str, InputFile] = {}
    tables = TableFinder()
    searched: set[str] = set()
    for path in paths:
        if dataset := hub.find(path, request, wanted.config, wanted.split, output):
            listing.revisions[dataset.name] = dataset.commit
            listing.text_by_line |= dataset.text_by_line
            if dataset.is_recalled:
                listing.recalled.append(dataset.name)
            listing.choices += filter(None, [dataset.choice])
        if dataset and dataset.files:
            data = dataset.files
            listing.bases.update(_HUB_ROOT.findall(data[0].url))
        else:
            path = dataset.pinned if dataset else path
            found, base = expand(path, request.is_tree)
            if base is not None and not f"{path.url}/".startswith(f"{output.url}/"):
                inside = _prefixes_of(output, base)
                outside = [f for f in found if not f.url.startswith(inside)]
                if len(outside) < len(found):
                    listing.skipped.append(f"{output} (the output)")
                found = outside
            data = found
            if found and base != path.url and all(is_path_list(f, request.format) for f in found):
                found = data = [f for each in found for f in listed_files(each, request.format)]
            elif base is not None:
                listing.bases.add(f"{os.path.abspath(base) if path.is_local else redact(base)}/")
                search = _Search(path, base, request, wanted, output, tables)
                found, data, choice = search.select(found)
                listing.choices += filter(None, [choice])
                searched.update(file.url for file in data)
            elif len(paths) > 1:  # A shell may have expanded a glob into a table.
                data = tables.live_files(found, path, None)
            taken = [file for file in data if file.size]
            others = without(found, taken)
            listing.skipped += _sorted_names(others)
            if not taken and (base is not None or len(paths) == 1):
                raise _no_data_error(path, others)
        listing.hub |= dataset.record(data) if dataset else {}
        chosen |= {file.url: file for file in data if file.size}
    listing.files = _deduplicate([chosen[url] for url in sorted(chosen)])
    if not (wanted.is_benchmark or wanted.is_reference or request.is_tree):
        check_read_once(listing.files, searched, request)
    return listing


@dataclass(frozen=True)
class _Search:
    """Selects the files to read from a folder's contents or a glob's matches."""

    path: Location
    base: str
    """The folder that was searched."""
    request: Request
    wanted: Wanted
    output: Location
    tables: TableFinder

    def select(self, found: list[InputFile]) -> tuple[list[InputFile], list[InputFile], str | None]:
        """The files to account for, those of them to read, and a sentence about the split."""
        is_folder = self.base == self.path.url
        in_split = found
        choice = None
        if is_folder and (self.path / _SAVED_SPLITS).url in (file.url for file in found):
            in_split, choice = _saved_splits(found, self.path, self.wanted.split)
        live = in_split
        if not self.request.is_tree:
            live = self.tables.live_files(in_split, self.path, self.base)
        below = ((file, file.url[len(self.base) :].lstrip("/")) for file in live if file.size)
        files = [file for file, name in below if not is_leftover(name, self.request.is_tree)]
        files = own_files.without_reports_and_exports(files)
        data, doubtful = sort_files(files, self.base, self.request, is_folder)
        if self.wanted.is_benchmark:
            data = _benchmark_files(files, self.request) or data
            doubtful = []

        split = self.wanted.hub_split or (ALL if self.wanted.is_reference else None)
        listed, data, outputs = own_files.narrow_outputs(found, data, self.path, split, self.output)
        shards = [file for file in data if file.url.startswith(outputs)]
        rest = without(data, shards)
        doubtful = [file for file in doubtful if not file.url.startswith(outputs)]
        if self.wanted.is_benchmark:
            self._check_all_read(without(files, data), outputs)
        is_split_open = not choice and not (outputs and self.wanted.hub_split)
        narrow = partial(narrow_to_split, self.path, self.base, self.request, self.wanted, listed)
        if is_split_open and doubtful:
            with suppress(JobError):  # A dataset's card may leave them out of the split to read.
                in_split, _ = narrow(rest + doubtful)
                if without(in_split, doubtful) == in_split:
                    doubtful = []
        if doubtful:
            raise mixed_error(self.path, self.base, data, doubtful)
        if is_split_open:
            rest, choice = narrow(rest)
        if not self.wanted.is_benchmark and not self.wanted.is_reference:
            own_files.check_no_exported_copy(files, rest)
            own_files.check_tokens_alone(self.path, shards + rest)
        return listed, shards + rest, choice

    def _check_all_read(self, unread: list[InputFile], outputs: tuple[str, ...]) -> None:
        """Raise if any of a benchmark's unread files may hold items."""
        below = (file.url.removeprefix(folder) for folder in outputs for file in unread)
        if not self.wanted.hub_split and any(map(_SHARD.fullmatch, below)):
            raise JobError(f"{self.path} has several splits. Choose one with hub_split.")
        unread = [
            file
            for file in unread
            if not file.url.startswith(outputs)
            and not _WITHOUT_ITEMS.fullmatch(file.url)
            and not is_description(file, self.request)
        ]
        if unread:
            raise JobError(
                f"{some(_sorted_names(unread))} may hold items, and would not be read. Give the "
                "benchmark's files as a list or a glob, with an entry for each `format` (such as text)."
            )


def _deduplicate(files: list[InputFile]) -> list[InputFile]:
    """Keep only the first name of a file that is reached through several linked folders.

    A link to a file counts as a separate file, because the Hub's cache stores equal files that way.
    """
    real = cache(os.path.realpath)
    first: dict[tuple[str, str], InputFile] = {}
    for file in files:
        folder, _, name = file.url.rpartition("/")
        first.setdefault((real(folder + "/") if file.location.is_local else folder, name), file)
    return list(first.values())


def _prefixes_of(output: Location, base: str) -> tuple[str, ...]:
    """The URL prefixes of the output's files in a listing of `base`, allowing for symlinks."""
    prefixes = [f"{output.url}/"]
    if output.is_local and "://" not in base:
        real_base = os.path.realpath(base)
        real_output = os.path.realpath(output.url)
        if real_output.startswith(f"{real_base}/"):
            prefixes.append(f"{base}{real_output.removeprefix(real_base)}/")
    return tuple(prefixes)


def _benchmark_files(files: list[InputFile], request: Request) -> list[InputFile]:
    """Every file of records or text, whatever lies beside it."""
    formats = [format for format in FORMATS if format.name == request.format.kind]
    if formats and formats[0].content is Content.PLAIN_TEXT:
        return [file for file in files if not _WITHOUT_ITEMS.fullmatch(file.url)]
    if request.format.kind == "auto":
        formats = [format for format in FORMATS if format.content is not Content.WEB_PAGES]
    named = [file for file in files if format_by_name(file.url) in (*formats, ARCHIVE)]
    return [file for file in named if not is_description(file, request)]


def _saved_splits(
    found: list[InputFile], folder: Location, split: str | None
) -> tuple[list[InputFile], str]:
    """The files of the wanted split of a saved `DatasetDict`, and a sentence that names it."""
    index = folder / _SAVED_SPLITS
    try:
        splits = list(json.loads(index.read())["splits"])
    except (ValueError, KeyError, TypeError):
        raise TokenloomError(f"{index} is damaged. Save the dataset again.") from None
    chosen = choose_splits(f"{folder}", splits, split)
    prefixes = tuple(f"{(folder / name).url}/" for name in chosen)
    files = [file for file in found if file.url.startswith(prefixes)]
    return files, describe_choice(f"{folder}", chosen, splits)


def _sorted_names(files: list[InputFile]) -> list[str]:
    return sorted({f"{file.location}" for file in files})


def _no_data_error(path: Location, others: list[InputFile]) -> JobError:
    if not any(file.size for file in others):
        return JobError(f"{path}: found no data, only empty files or none.")
    return JobError(
        f"{path}: found no data, only {some(_sorted_names(others))}. "
        "To read files with other names, give the source a `format`, such as text."
    )
