"""Sorts the kinds of file in a folder or a glob, and refuses those that may be notes or copies.

A copy holds the same documents as another file: compressed and not, or in two formats.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from types import ModuleType
from typing import Any

from tokenloom.config.source import FormatConfig
from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers import not_data
from tokenloom.readers.archives import ARCHIVE
from tokenloom.readers.base import Request, as_list
from tokenloom.readers.detect import content_by_name, format_by_name
from tokenloom.readers.file import HEAD_BYTES, InputFile, without
from tokenloom.readers.formats.base import Content, InputFormat
from tokenloom.readers.formats.csv import Csv
from tokenloom.readers.formats.json import Json
from tokenloom.readers.formats.registry import DEFAULT_FORMAT, format_called
from tokenloom.readers.formats.streams import read_start, without_compression
from tokenloom.readers.formats.warc import Warc, crawl_stem, is_wet
from tokenloom.readers.not_data import count_texts, is_bulk, is_description, text_bytes
from tokenloom.readers.spans import first_records
from tokenloom.storage.location import Location
from tokenloom.terminal import plural

_TO_CONVERT = re.compile(r"\.(pdf|docx?|xlsx?|pptx?|od[tsp]|rtf|epub|mobi)$", re.IGNORECASE)
_MOST_SHOWN = 5
_CRAWL_FOLDER = re.compile(r"/(warc|wet)/[^/]*$")
_COMPARED_BYTES = 2**16
_COMPARED_PAIRS = 16
_METADATA = re.compile(
    r"(readme|licen[cs]e)([-_.].*)?\.(txt|md|rst)|licen[cs]e[-_][^.]*"
    r"|(authors|changelog|citation|contributing|datasheet|manifest|version)(\.(md|rst|bib))?"
    r"|(authors|changelog|citation|requirements|robots)\.txt"
    r"|(notes|todo)\.md|makefile|dockerfile|justfile|.*\.(sh|bash|bat|ps1|sbatch)"
    r"|.*\.(ya?ml|toml|ini|cfg|cff|lock|log|torrent|paths(\.gz)?|cdxj?(\.gz)?)",
    re.IGNORECASE | re.DOTALL,
)
"""The names of files about the data beside them, such as settings and logs."""
_SCRIPT_OR_PAPER = re.compile(r"\.(py|ipynb|r|pl|rb|js|sql|pdf|bib)$", re.IGNORECASE)
_WITHOUT_TEXT = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|ico|heic|avif|mp[34]|wav|flac|ogg|opus|m4a|mov|avi|mkv|webm"
    r"|ttf|otf|woff2?|np[yz]|safetensors|onnx|gguf|idx|crc|md5|sha\d+|sig"
    r"|py[cd]|so(\.\d+)*|dylib|dll|exe|class|wasm)$"
    r"|/(md5|sha\d*|check)sums?(\.txt)?$",
    re.IGNORECASE,
)
"""Pictures, sounds, arrays, checksums and compiled code."""
_CRAWL_COMPANION = re.compile(
    r".*\.wat(\.\w+)?|(.*/)?(robotstxt|crawldiagnostics)/[^/]*\.warc(\.\w+)?", re.DOTALL
)
"""The files that Common Crawl keeps beside its pages, and that hold none."""


def sort_files(
    files: list[InputFile], base: str, request: Request, is_folder: bool
) -> tuple[list[InputFile], list[InputFile]]:
    """The data files, and the doubtful ones, which may hold documents but are of another kind.

    A file in neither list is metadata, holds no text, or is not in the source's `format`.
    """
    kind = request.format.kind
    files = sorted(files, key=lambda file: file.url)
    with_text = [file for file in files if not _WITHOUT_TEXT.search(f"/{file.basename}")]
    files = with_text if is_folder else with_text or files
    files = [file for file in files if not _CRAWL_COMPANION.fullmatch(file.url, len(base))] or files
    if kind in ("auto", Json.name):
        files = _without_descriptions(files, request)
    if kind != "auto":
        return _in_format(files, format_called(kind) or ARCHIVE), []

    formats = {file.url: _format(file) for file in files}
    named = [file for file in files if formats[file.url]]
    if not named:  # A glob's matches are read whatever their names.
        return [] if is_folder else files, []
    if len(named) > 1:
        tables = [file for file in named if isinstance(formats[file.url], Csv)]
        side_tables = [file for file in tables if not_data.is_side_table(file, request)]
        files = _without_tables(files, side_tables, request)
    # Beside one kind of content, a file of another may be a note or a copy.
    contents = {url: format.content for url, format in formats.items() if format}
    present = {contents.get(file.url) for file in files if not _METADATA.fullmatch(file.basename)}
    if content := next((content for content in Content if content in present), None):
        data = [file for file in files if contents.get(file.url) is content]
    else:  # Only side tables and metadata have a format, so they are the best candidates.
        data = [file for file in files if formats[file.url]] or named
    return data, _doubtful(_without_own_code(without(files, data)), data)


def _doubtful(others: list[InputFile], data: list[InputFile]) -> list[InputFile]:
    """Those of `others` that no name shows to be leftovers, or that are too many to be."""
    if not others:
        return []
    formats = filter(None, set(map(_format, data)))
    has_records = not all(format.is_one_record(FormatConfig()) for format in formats)
    doubtful = []
    leftovers = defaultdict[str, list[InputFile]](list)
    for file in others:
        accompanies_records = has_records and _SCRIPT_OR_PAPER.search(file.url)
        if accompanies_records or _METADATA.fullmatch(file.basename):
            leftovers[_suffix_of(file).lower()].append(file)
        else:
            doubtful.append(file)
    read_bytes = text_bytes(data)
    for suffix, alike in leftovers.items():
        documents = not_data.documents_by_size(alike) if suffix == ".log" else len(alike)
        if is_bulk(documents, text_bytes(alike), read_bytes):
            doubtful += alike
    return doubtful


def _without_tables(
    files: list[InputFile], tables: list[InputFile], request: Request
) -> list[InputFile]:
    """`files` without `tables`, which lack the text column, unless those have much text in another.

    Reading such a table then reports the columns that it has.
    """
    if not tables:
        return files
    read = [file for file in without(files, tables) if _format(file)]
    for is_named, share in ((True, not_data.NAMED_SHARE), (False, not_data.UNNAMED_SHARE)):
        alike = [file for file in tables if not_data.is_named_as_description(file) == is_named]
        counts = {file.url: count_texts(file, request) for file in alike}
        with_text = [file for file in alike if counts[file.url]]
        if read and is_bulk(sum(counts.values()), text_bytes(with_text), text_bytes(read), share):
            tables = without(tables, with_text)
    return without(files, tables)


def mixed_error(
    path: Location, base: str, data: list[InputFile], doubtful: list[InputFile]
) -> JobError:
    """The refusal of a folder with doubtful files, with a glob for each kind of file in it."""
    by_suffix = defaultdict[str, list[InputFile]](list)
    for file in (*data, *doubtful):
        by_suffix[_suffix_of(file)].append(file)
    example = doubtful[0].location
    lines = [f"{path} holds several kinds of file, and {example} may be data, a note or a copy."]
    for suffix, alike in sorted(by_suffix.items(), key=lambda item: -len(item[1]))[:_MOST_SHOWN]:
        pattern = replace(path, url=f"{base}/**/*{suffix}") if suffix else "no extension"
        needs = "" if _format(alike[0]) else ", which need a `format`, such as text or json"
        if _TO_CONVERT.search(suffix):
            pattern = f"{suffix} files"
            needs = ", which must be converted to text first"
        lines.append(f"  {pattern}: {plural(len(alike), 'file')}, like {alike[0].location}{needs}")
    remedy = "Give the globs of those to read as the source's path."
    format = _format(data[0]) or DEFAULT_FORMAT
    if format.content is not Content.PLAIN_TEXT:
        remedy += (
            f" Or give it `format: {format.name}` (for build, --set "
            f"sources.main.format={format.name}), which reads those alone."
        )
    elif not any(map(_TO_CONVERT.search, by_suffix)):
        remedy += (
            " Only if every file is plain text to train on, as in a tree of code, give it "
            "`format: text`."
        )
    return JobError("\n".join([*lines, remedy]))


def _format(file: InputFile) -> InputFormat | None:
    """The format by name. Like an archive, an lz4 file is often a copy of what lies beside it."""
    format = format_by_name(file.url)
    return ARCHIVE if format and _is_lz4(file) else format


def _is_lz4(file: InputFile) -> bool:
    return file.url.lower().endswith(".lz4")


def _in_format(files: list[InputFile], format: InputFormat) -> list[InputFile]:
    """The files that a source with this `format` reads."""
    packed = [file for file in files if _format(file) is ARCHIVE or _is_lz4(file)]
    loose = without(files, packed)
    if format is ARCHIVE:
        return [file for file in packed if _format(file)] or packed
    if format.content is Content.PLAIN_TEXT:
        return loose or files
    present = set(map(_format, loose))
    if format in present or any(each and each.content is not Content.WEB_PAGES for each in present):
        files = loose
    named = [file for file in files if format_by_name(file.url) in (format, ARCHIVE)]
    if not named:
        return files
    for file in loose:
        is_unnamed = not _format(file) and not _METADATA.fullmatch(file.basename)
        if is_unnamed and format.recognises(read_start(file, HEAD_BYTES, FormatConfig())):
            named.append(file)
    return named


def _without_descriptions(files: list[InputFile], request: Request) -> list[InputFile]:
    """`files` without the JSON files that describe the others, unless that leaves no data."""
    others = (file.url for file in files if not file.url.lower().endswith(".json"))
    any_name = any(content_by_name(url) in (Content.RECORDS, Content.WEB_PAGES) for url in others)
    descriptions = [file for file in files if is_description(file, request, any_name)]
    data = _without_tables(files, descriptions, request)
    has_data = request.format.kind == Json.name or any(map(_format, data))
    return data if data and has_data else files


def _without_own_code(files: list[InputFile]) -> list[InputFile]:
    """`files` without the job's steps and the program that runs it, which are loaded by now."""
    if not any(file.url.endswith(".py") for file in files):
        return files
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    loaded = {os.path.realpath(vars(module).get("__file__") or "") for module in modules}
    return [file for file in files if os.path.realpath(file.url) not in loaded]


def _suffix_of(file: InputFile) -> str:
    """A file's extension with its compression's, such as `.jsonl.gz`."""
    plain = without_compression(file.basename)
    stem = plain.rpartition(".")[0] if "." in plain else plain
    return file.basename[len(stem) :]


def check_read_once(files: list[InputFile], searched: Collection[str], request: Request) -> None:
    """Raise if one file repeats another. `searched` has the URLs that a folder or a glob gave."""
    by_name: dict[str, InputFile] = {}
    for file in files:
        twin = by_name.setdefault(without_compression(file.url), file)
        if twin is not file and _begin_alike(twin, file, request):
            raise _copy_error(file, twin, files)
    for twin, file in islice(_in_two_formats(files), _COMPARED_PAIRS):
        first = _first_record(twin, request)
        if first and first == _first_record(file, request):
            raise _copy_error(file, twin, files)
    _check_crawls(files, searched)


def _in_two_formats(files: list[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    """Pairs of record files with one stem and two extensions, in whatever folders."""
    by_stem: dict[str, dict[str, InputFile]] = defaultdict(dict)
    for file in files:
        if content_by_name(file.url) is Content.RECORDS:
            stem, _, extension = without_compression(file.basename).rpartition(".")
            forms = by_stem[stem]
            yield from ((twin, file) for other, twin in forms.items() if other != extension)
            forms.setdefault(extension, file)


def _check_crawls(files: list[InputFile], searched: Collection[str]) -> None:
    first_of: dict[str, InputFile] = {}
    for file in files:
        if not isinstance(format_by_name(file.url), Warc):
            continue
        keys = [crawl_stem(file.url)]
        if file.url in searched:
            keys.append(_CRAWL_FOLDER.sub("/", file.url))
        for key in keys:
            twin = first_of.setdefault(key, file)
            if is_wet(twin.url) != is_wet(file.url):
                pages, texts = (twin, file) if is_wet(file.url) else (file, twin)
                raise JobError(
                    f"{texts.location} has the text of the pages in {pages.location}, so they "
                    "would be read twice. Give a glob as the source's path: "
                    f"{_glob_of(pages, files)} with the step `extract`, or {_glob_of(texts, files)}."
                )


def _copy_error(file: InputFile, twin: InputFile, files: list[InputFile]) -> JobError:
    return JobError(
        f"{file.location} is a copy of {twin.location}. Delete one, or name the files to "
        f"read with a glob, such as {_glob_of(twin, files)}."
    )


def _first_record(file: InputFile, request: Request) -> list[Any]:
    """The values that the first record's document is made of. Empty if it has none."""
    records = first_records(file, request)
    if records is None or 0 in records.bad:
        return []
    columns = [records.columns[name] for name in request.needed if name in records.columns]
    return [value for column in (records.text, *columns) for value in as_list(column[:1]) if value]


def _glob_of(file: InputFile, files: list[InputFile]) -> str:
    """A pattern for those of `files` that are like `file`."""
    folder = file.url.rpartition("/")[0]
    while "/" in folder and not all(f.url.startswith(f"{folder}/") for f in files):
        folder = folder.rpartition("/")[0]
    return str(replace(file.location, url=f"{folder}/**/*{_suffix_of(file)}"))


def _begin_alike(one: InputFile, other: InputFile, request: Request) -> bool:
    config = request.format.model_copy(update={"encoding": None})
    try:
        start = read_start(one, _COMPARED_BYTES, config)
        return start == read_start(other, _COMPARED_BYTES, config)
    except TokenloomError:  # Reading reports a damaged file, unless it lies past a quota.
        return False
