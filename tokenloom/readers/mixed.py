"""Sorts the files of a folder or a glob into those to read, and those that only the user can judge."""

import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from types import ModuleType

from tokenloom.errors import JobError
from tokenloom.readers import detect
from tokenloom.readers.base import Request
from tokenloom.readers.bulk import SHARE, UNNAMED_SHARE, documents_by_size, is_bulk, text_bytes
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats import streams
from tokenloom.readers.not_data import (
    count_texts,
    holds_no_text,
    is_crawl_companion,
    is_description,
    is_metadata,
    is_named_as_description,
    is_script_or_paper,
    is_side_table,
)
from tokenloom.storage.location import Location
from tokenloom.terminal import plural

RECORDS = {"json", "parquet", "arrow", "csv"}
_FAMILIES = (RECORDS, {"text"}, {"archive"}, {"warc", "html"})
"""The formats that are read together. Beside another family, a file may be a note or a copy."""
_TO_CONVERT = re.compile(r"\.(pdf|docx?|xlsx?|pptx?|od[tsp]|rtf|epub|mobi)$", re.IGNORECASE)
_MOST_SHOWN = 5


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
        tables = [file for file in files if _kind(file) == "csv" and is_side_table(file, request)]
        files = _without_tables(files, tables, request)
    kinds = {_kind(file) for file in files if not is_metadata(file.location.url)}
    family = next((family for family in _FAMILIES if family & kinds), None)
    if not family:  # Only side tables and metadata have a format, so they are the best candidates.
        data = [file for file in files if _kind(file)] or named
    else:
        data = [file for file in files if _kind(file) in family]
    read = {file.location.url for file in data}
    others = _without_own_code([file for file in files if file.location.url not in read])
    return Sorted(data, _doubtful(others, data))


def _doubtful(others: list[InputFile], data: list[InputFile]) -> list[InputFile]:
    """Those of `others` that no name shows to be leftovers, or that are too many to be."""
    has_records = any(_kind(file) not in ("text", "html") for file in data)
    doubtful, leftovers = [], defaultdict[str, list[InputFile]](list)
    for file in others:
        url = file.location.url
        if is_metadata(url) or (has_records and is_script_or_paper(url)):
            leftovers[suffix_of(file).lower()].append(file)
        else:
            doubtful.append(file)
    read_bytes = text_bytes(data)
    for suffix, alike in leftovers.items():
        documents = documents_by_size(alike) if suffix == ".log" else len(alike)
        if is_bulk(documents, text_bytes(alike), read_bytes):
            doubtful += alike
    return doubtful


def _without_tables(
    files: list[InputFile], tables: list[InputFile], request: Request
) -> list[InputFile]:
    """`files` without `tables`, which lack the text column, unless those have much text in another.

    Reading such a table then reports the columns that it has.
    """
    urls = {file.location.url for file in tables}
    rest = [file for file in files if file.location.url not in urls]
    read = [file for file in rest if _kind(file)]
    for is_named, share in ((True, SHARE), (False, UNNAMED_SHARE)):
        alike = [file for file in tables if is_named_as_description(file.location.url) == is_named]
        counts = {file.location.url: count_texts(file, request) for file in alike}
        with_text = [file for file in alike if counts[file.location.url]]
        if read and is_bulk(sum(counts.values()), text_bytes(with_text), text_bytes(read), share):
            urls -= {file.location.url for file in with_text}
    return [file for file in files if file.location.url not in urls]


def mixed_error(path: Location, base: str, files: Sorted) -> JobError:
    """The refusal of a folder with doubtful files, with a glob for each kind of file in it."""
    by_suffix = defaultdict[str, list[InputFile]](list)
    for file in (*files.data, *files.doubtful):
        by_suffix[suffix_of(file)].append(file)
    largest = sorted(by_suffix.items(), key=lambda item: -len(item[1]))[:_MOST_SHOWN]
    lines = []
    for suffix, alike in largest:
        pattern = replace(path, url=f"{base}/**/*{suffix}") if suffix else "no extension"
        needs = "" if _kind(alike[0]) else ", which need a `format`, such as text or json"
        if _TO_CONVERT.search(suffix):
            pattern, needs = f"{suffix} files", ", which must be converted to text first"
        lines.append(f"  {pattern}: {plural(len(alike), 'file')}, like {alike[0].location}{needs}")
    example = _kind(files.data[0])
    remedy = (
        f"Or give it `format: {example}` (for build, --set sources.main.format={example}), "
        "which reads those alone."
    )
    if example == "text":
        remedy = "Only if every file is plain text to train on, as in a tree of code, give it `format: text`."
    if example == "text" and any(map(_TO_CONVERT.search, by_suffix)):
        remedy = ""
    return JobError(
        f"{path} holds several kinds of file, and {files.doubtful[0].location} may be data, a note "
        "or a copy.\n"
        + "\n".join(lines)
        + "\nGive the globs of those to read as the source's "
        + f"path. {remedy}".rstrip()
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
    descriptions = [file for file in files if is_description(file, request, any_name)]
    data = _without_tables(files, descriptions, request)
    has_data = request.format.kind == "json" or any(map(_kind, data))
    return data if data and has_data else files


def _without_own_code(files: list[InputFile]) -> list[InputFile]:
    """`files` without the job's steps and the program that runs it, which are loaded by now."""
    if not any(file.location.url.endswith(".py") for file in files):
        return files
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    loaded = {os.path.realpath(vars(module).get("__file__") or "") for module in modules}
    return [file for file in files if os.path.realpath(file.location.url) not in loaded]


def uncompressed(url: str) -> str:
    return url.rpartition(".")[0] if url.lower().endswith(streams.SUFFIXES) else url


def suffix_of(file: InputFile) -> str:
    """A file's extension with its compression's, such as `.jsonl.gz`."""
    name = file.location.url.rpartition("/")[2]
    stem, dot, _ = uncompressed(name).rpartition(".")
    return name[len(stem) :] if dot else name.removeprefix(uncompressed(name))
