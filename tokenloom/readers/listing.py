"""Decides which of the files at a source's paths are its data."""

import json
import os
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers import detect, hub
from tokenloom.readers.base import Request
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats import delimited
from tokenloom.readers.lakehouse import live_files
from tokenloom.readers.layout import Wanted, narrow_to_split
from tokenloom.readers.not_data import is_description, is_leftover
from tokenloom.readers.outputs import narrow_outputs
from tokenloom.readers.walk import expand
from tokenloom.storage.location import Location
from tokenloom.terminal import some

_SAVED_SPLITS = "dataset_dict.json"
_MANIFEST = "manifest.json"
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
    revisions: dict[str, str] = field(default_factory=dict)
    """The commit of each Hub dataset."""
    text_by_line: bool = False
    """Whether the Hub says that a record of these text files is a line."""
    hub: dict[str, Any] = field(default_factory=dict)
    """What was found on the Hub, for run.json."""
    recalled: list[str] = field(default_factory=list)
    """The Hub datasets whose files were taken from run.json, since the Hub gave no answer."""


def list_files(
    paths: list[Location], request: Request, wanted: Wanted, output: Location
) -> Listing:
    """List the data files at `paths`, sorted and without repeats. Files in `output` are skipped.

    `wanted` chooses among the splits of a dataset, a folder or a glob. For a benchmark, no file that
    may hold items is skipped: it is read, or is an error.
    """
    listing, chosen = Listing(), dict[str, InputFile]()
    for path in paths:
        if dataset := hub.find(path, request, wanted.config, wanted.split, output):
            listing.revisions[dataset.name] = dataset.commit
            listing.text_by_line |= dataset.text_by_line
            listing.recalled += [dataset.name] * dataset.is_recalled
            listing.choices += filter(None, [dataset.choice])
        if dataset and dataset.files:
            data, others = dataset.files, list[InputFile]()
        else:
            path = dataset.pinned if dataset else path
            found, base = expand(path)
            if base is not None and not f"{path.url}/".startswith(f"{output.url}/"):
                inside = _prefixes_of(output, base)
                outside = [f for f in found if not f.location.url.startswith(inside)]
                listing.skipped += [f"{output} (the output)"] * (len(outside) < len(found))
                found = outside
            data = found
            if base is not None:
                search = _Search(path, base, request, wanted, output)
                found, data, choice = search.select(found)
                listing.choices += filter(None, [choice])
            taken = {file.location.url for file in data if file.size}
            others = [file for file in found if file.location.url not in taken]
            if not taken and (base is not None or len(paths) == 1):
                raise _no_data_error(path, others)
        listing.hub |= dataset.record(data) if dataset else {}
        chosen |= {file.location.url: file for file in data if file.size}
        listing.skipped += _sorted_names(others)
    listing.files = _deduplicate([chosen[url] for url in sorted(chosen)])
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

    def select(self, found: list[InputFile]) -> tuple[list[InputFile], list[InputFile], str | None]:
        """The files to account for, those of them to read, and a sentence about the split."""
        path, base = self.path, self.base
        in_split, choice = found, None
        if base == path.url and any(file.location == path / _SAVED_SPLITS for file in found):
            in_split, choice = _saved_splits(found, path, self.wanted.split)
        files = [
            file
            for file in live_files(in_split, path, base)
            if file.size and not is_leftover(file.location.url[len(base) :])
        ]
        if self.wanted.is_benchmark:
            data = _benchmark_files(files, self.request, is_folder=base == path.url)
        else:
            data = _data_files(files, self.request, is_folder=base == path.url)
        listed, data = narrow_outputs(found, data, path, self.wanted.hub_split, self.output)
        outputs = _folders_of_outputs(found, listed)
        shards = [file for file in data if file.location.url.startswith(outputs)]
        rest = [file for file in data if not file.location.url.startswith(outputs)]
        if self.wanted.is_benchmark:
            self._check_all_read(files, data, outputs)
        if not choice and not (outputs and self.wanted.hub_split):
            rest, choice = narrow_to_split(listed, rest, path, base, self.request, self.wanted)
        return listed, shards + rest, choice

    def _check_all_read(
        self, files: list[InputFile], data: list[InputFile], outputs: tuple[str, ...]
    ) -> None:
        read = {file.location.url for file in data}
        unread = [file for file in files if file.location.url not in read]
        for folder in outputs if not self.wanted.hub_split else ():
            if any(_SHARD.fullmatch(file.location.url.removeprefix(folder)) for file in unread):
                raise JobError(f"{self.path} has several splits. Choose one with hub_split.")
        unread = [
            file
            for file in unread
            if not file.location.url.startswith(outputs)
            and not _WITHOUT_ITEMS.fullmatch(file.location.url)
            and not is_description(file, self.request)
        ]
        if unread:
            raise JobError(
                f"{some(_sorted_names(unread))} may hold items, and would not be read. Give the "
                "benchmark's files as a list or a glob, with an entry for each `format` (such as text)."
            )


def _folders_of_outputs(found: list[InputFile], listed: list[InputFile]) -> tuple[str, ...]:
    """The URL prefixes of the other jobs' outputs, whose manifests `narrow_outputs` has taken out."""
    gone = {file.location.url for file in found} - {file.location.url for file in listed}
    return tuple(url.removesuffix(_MANIFEST) for url in gone if url.endswith(f"/{_MANIFEST}"))


def _deduplicate(files: list[InputFile]) -> list[InputFile]:
    """Keep only the first name of a file that is reached through several linked folders.

    A link to a file counts as a separate file, because the Hub's cache stores equal files that way.
    """
    real, first = cache(os.path.realpath), dict[tuple[str, str], InputFile]()
    for file in files:
        folder, _, name = file.location.url.rpartition("/")
        first.setdefault((real(folder + "/") if file.location.is_local else folder, name), file)
    return list(first.values())


def _prefixes_of(output: Location, base: str) -> tuple[str, ...]:
    """The URL prefixes of the output's files in a listing of `base`, allowing for symlinks."""
    prefixes = [f"{output.url}/"]
    if output.is_local and "://" not in base:
        real_base, real_output = os.path.realpath(base), os.path.realpath(output.url)
        if real_output.startswith(f"{real_base}/"):
            prefixes.append(f"{base}{real_output.removeprefix(real_base)}/")
    return tuple(prefixes)


def _benchmark_files(files: list[InputFile], request: Request, is_folder: bool) -> list[InputFile]:
    """Every file of records or text, whatever lies beside it. Failing those, what a source would read."""
    kinds = [request.format.kind]
    if request.format.kind == "text":
        return [file for file in files if not _WITHOUT_ITEMS.fullmatch(file.location.url)]
    if request.format.kind == "auto":
        kinds = ["json", "parquet", "arrow", "csv", "text"]
    data = [
        file
        for file in files
        if detect.kind_by_name(file.location.url) in (*kinds, "archive")
        and not is_description(file, request)
    ]
    return data or _data_files(files, request, is_folder)


def _data_files(files: list[InputFile], request: Request, is_folder: bool) -> list[InputFile]:
    """The files that hold a source's records, without the notes and copies that lie beside them."""
    kind = request.format.kind
    if kind in ("auto", "json"):
        files = _without_descriptions(files, request)
    # Archives and lz4 files are often copies of what lies beside them.
    loose = [file for file in files if not _is_packed(file)]
    kinds = {detect.kind_by_name(file.location.url) for file in loose}
    if kind == "archive":
        files = list(filter(_is_packed, files))
    elif (loose and kind == "text") or kind in kinds or kinds - {None, *detect.CRAWLS}:
        files = loose
    by_kind: dict[str | None, list[InputFile]] = {}
    for file in files:
        by_kind.setdefault(detect.kind_by_name(file.location.url), []).append(file)
    if kind not in ("auto", "archive"):
        return (
            files if kind == "text" else by_kind.get(kind, []) + by_kind.get("archive", []) or files
        )
    if not (named := by_kind.keys() - {None}):
        return (
            [] if is_folder and kind == "auto" else files
        )  # A glob's matches are read whatever their names.
    named = named - {*detect.CRAWLS} or named
    # Beside other formats, .txt files and CSV files without the text column are taken for notes.
    if named - {"text", "archive"}:
        named -= {"text"}
    if named > {"csv"}:
        by_kind["csv"] = [file for file in by_kind["csv"] if delimited.has_text(file, request)]
    return [file for kind in named for file in by_kind[kind]]


def _is_packed(file: InputFile) -> bool:
    url = file.location.url
    return url.lower().endswith(".lz4") or detect.kind_by_name(url) == "archive"


def _without_descriptions(files: list[InputFile], request: Request) -> list[InputFile]:
    """`files` without the JSON files that describe the others, unless that leaves no data."""
    others = (f.location.url for f in files if not f.location.url.lower().endswith(".json"))
    any_name = any(detect.kind_by_name(url) not in (None, "text", "archive") for url in others)
    data = [file for file in files if not is_description(file, request, any_name)]
    has_data = request.format.kind == "json" or any(
        detect.kind_by_name(f.location.url) for f in data
    )
    return data if data and has_data else files


def _saved_splits(
    found: list[InputFile], folder: Location, split: str | None
) -> tuple[list[InputFile], str]:
    """The files of the wanted split of a saved `DatasetDict`, and a sentence that names it."""
    try:
        splits = list(json.loads((folder / _SAVED_SPLITS).read())["splits"])
    except (ValueError, KeyError, TypeError):
        raise TokenloomError(
            f"{folder / _SAVED_SPLITS} is damaged. Save the dataset again."
        ) from None
    chosen = hub.choose_splits(f"{folder}", splits, split)
    prefixes = tuple(f"{(folder / name).url}/" for name in chosen)
    files = [file for file in found if file.location.url.startswith(prefixes)]
    return files, hub.describe_choice(f"{folder}", chosen, splits)


def _sorted_names(files: list[InputFile]) -> list[str]:
    return sorted({f"{file.location}" for file in files})


def _no_data_error(path: Location, others: list[InputFile]) -> JobError:
    if not any(file.size for file in others):
        return JobError(f"{path}: found no data, only empty files or none.")
    return JobError(
        f"{path}: found no data, only {some(_sorted_names(others))}. "
        "To read files with other names, give the source a `format`, such as text."
    )
