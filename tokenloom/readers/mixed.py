"""Sorts the files of a folder or a glob into those to read, and those that only the user can judge."""

import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from types import ModuleType

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers import detect
from tokenloom.readers.base import Request
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats import streams
from tokenloom.readers.not_data import (
    holds_no_text,
    is_crawl_companion,
    is_description,
    is_metadata,
    is_side_table,
)
from tokenloom.storage.location import Location
from tokenloom.terminal import plural

_RECORDS = {"json", "parquet", "arrow", "csv"}
_FAMILIES = (_RECORDS, {"text"}, {"archive"}, {"warc", "html"})
"""The formats that are read together. Beside another family, a file may be a note or a copy."""
_CRAWL_SUFFIX = re.compile(r"(\.warc)?(\.wet)?$", re.IGNORECASE)
_CRAWL_FOLDER = re.compile(r"/(warc|wet)/[^/]*$")
_COMPARED_BYTES, _MOST_SHOWN = 2**16, 5


@dataclass(frozen=True)
class Sorted:
    data: list[InputFile]
    doubtful: list[InputFile]
    """Files that may hold documents, but are of another kind than `data`."""


def sort_files(files: list[InputFile], base: str, request: Request, is_folder: bool) -> Sorted:
    """What is in neither list is metadata, holds no text, or is not of the source's `format`."""
    kind = request.format.kind
    files = sorted(files, key=lambda file: file.location.url)
    with_text = [file for file in files if not holds_no_text(file.location.url)]
    files = with_text if is_folder else with_text or files
    pages = [file for file in files if not is_crawl_companion(file.location.url[len(base) :])]
    files = pages or files
    if kind in ("auto", "json"):
        files = _without_descriptions(files, request)
    if kind != "auto":
        return Sorted(_of_format(files, kind), [])

    named = [file for file in files if _kind(file)]
    if not named:  # A glob's matches are read whatever their names.
        return Sorted([] if is_folder else files, [])
    if len(named) > 1:
        files = [f for f in files if _kind(f) != "csv" or not is_side_table(f, request)]
    kinds = {_kind(file) for file in files if not is_metadata(file.location.url)}
    family = next((family for family in _FAMILIES if family & kinds), None)
    if not family:  # Only side tables and metadata have a format, so they are the best candidates.
        data = [file for file in files if _kind(file)] or named
    else:
        data = [file for file in files if _kind(file) in family]
    read = {file.location.url for file in data}
    others = (file for file in files if file.location.url not in read)
    doubtful = [file for file in others if not is_metadata(file.location.url)]
    return Sorted(data, _without_own_code(doubtful))


def mixed_error(path: Location, base: str, files: Sorted) -> JobError:
    """The refusal of a folder with doubtful files, with a glob for each kind of file in it."""
    by_suffix = defaultdict[str, list[InputFile]](list)
    for file in (*files.data, *files.doubtful):
        by_suffix[_suffix(file)].append(file)
    largest = sorted(by_suffix.items(), key=lambda item: -len(item[1]))[:_MOST_SHOWN]
    lines = []
    for suffix, alike in largest:
        pattern = replace(path, url=f"{base}/**/*{suffix}") if suffix else "no extension"
        needs = "" if _kind(alike[0]) else ", which need a `format`, such as text or json"
        lines.append(f"  {pattern}: {plural(len(alike), 'file')}, like {alike[0].location}{needs}")
    example = _kind(files.data[0])
    effect = "reads every file as text" if example == "text" else "reads those alone"
    return JobError(
        f"{path} holds several kinds of file, and {files.doubtful[0].location} may be data, a note "
        "or a copy.\n" + "\n".join(lines) + "\nGive the globs of those to read as the source's "
        f"path. Or give it `format: {example}` (for build, --set "
        f"sources.main.format={example}), which {effect}."
    )


def check_read_once(files: list[InputFile], request: Request) -> None:
    """Raise if `files` have the same documents twice: compressed and not, or as WARC and as WET."""
    by_name: dict[str, InputFile] = {}
    crawls: dict[str, dict[bool, InputFile]] = defaultdict(dict)
    for file in files:
        url = _uncompressed(file.location.url)
        twin = by_name.setdefault(url, file)
        if twin is not file and _begin_alike(twin, file, request):
            raise JobError(
                f"{file.location} is a copy of {twin.location}. Delete one, or name the files to "
                f"read with a glob, such as {_glob_of(twin, files)}."
            )
        if detect.kind_by_name(url) != "warc":
            continue
        stem = _CRAWL_SUFFIX.sub("", url.rpartition("/")[2])
        for key in (stem, _CRAWL_FOLDER.sub("/", url)):
            forms = crawls[key]
            forms.setdefault(url.lower().endswith(".wet"), file)
            if len(forms) > 1:
                pages, texts = forms[False], forms[True]
                raise JobError(
                    f"{texts.location} has the text of the pages in {pages.location}, so they "
                    "would be read twice. Give a glob as the source's path: "
                    f"{_glob_of(pages, files)} with the step `extract`, or {_glob_of(texts, files)}."
                )


def _kind(file: InputFile) -> str | None:
    """The format by name. Like an archive, an lz4 file is often a copy of what lies beside it."""
    url = file.location.url
    kind = detect.kind_by_name(url)
    return "archive" if kind and url.lower().endswith(".lz4") else kind


def _of_format(files: list[InputFile], kind: str) -> list[InputFile]:
    """The files that a source with this `format` reads."""
    packed = [file for file in files if _is_packed(file)]
    loose = [file for file in files if not _is_packed(file)]
    if kind == "archive":
        return [file for file in packed if _kind(file)] or packed
    if kind == "text":
        return loose or files
    kinds = {_kind(file) for file in loose}
    if kind in kinds or kinds - {None, "warc", "html"}:
        files = loose
    named = [file for file in files if detect.kind_by_name(file.location.url) in (kind, "archive")]
    if not named:
        return files
    unnamed = [file for file in loose if not _kind(file) and not is_metadata(file.location.url)]
    return named + [file for file in unnamed if detect.kind_by_content(file) == kind]


def _is_packed(file: InputFile) -> bool:
    return _kind(file) == "archive" or file.location.url.lower().endswith(".lz4")


def _without_descriptions(files: list[InputFile], request: Request) -> list[InputFile]:
    """`files` without the JSON files that describe the others, unless that leaves no data."""
    others = (f.location.url for f in files if not f.location.url.lower().endswith(".json"))
    any_name = any(detect.kind_by_name(url) not in (None, "text", "archive") for url in others)
    data = [file for file in files if not is_description(file, request, any_name)]
    has_data = request.format.kind == "json" or any(map(_kind, data))
    return data if data and has_data else files


def _without_own_code(files: list[InputFile]) -> list[InputFile]:
    """`files` without the job's steps and the program that runs it, which are loaded by now."""
    if not any(file.location.url.endswith(".py") for file in files):
        return files
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    loaded = {os.path.realpath(vars(module).get("__file__") or "") for module in modules}
    return [file for file in files if os.path.realpath(file.location.url) not in loaded]


def _uncompressed(url: str) -> str:
    return url.rpartition(".")[0] if url.lower().endswith(streams.SUFFIXES) else url


def _suffix(file: InputFile) -> str:
    """A file's extension with its compression's, such as `.jsonl.gz`."""
    name = file.location.url.rpartition("/")[2]
    stem, dot, _ = _uncompressed(name).rpartition(".")
    return name[len(stem) :] if dot else name.removeprefix(_uncompressed(name))


def _glob_of(file: InputFile, files: list[InputFile]) -> str:
    """A pattern for those of `files` that are like `file`."""
    folder = file.location.url.rpartition("/")[0]
    while "/" in folder and not all(f.location.url.startswith(f"{folder}/") for f in files):
        folder = folder.rpartition("/")[0]
    pattern = replace(file.location, url=f"{folder}/**/*{_suffix(file)}")
    return f"{pattern}"


def _begin_alike(one: InputFile, other: InputFile, request: Request) -> bool:
    try:
        return _start(one, request) == _start(other, request)
    except TokenloomError:  # Reading reports a damaged file, unless it lies past a quota.
        return False


def _start(file: InputFile, request: Request) -> bytes:
    with streams.open_bytes(file, file.head(64), request.format) as stream:
        return stream.read(_COMPARED_BYTES)
