"""Refuses files that hold the same documents twice: compressed and not, or in two formats."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers import detect
from tokenloom.readers.base import Request, as_list
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats import streams
from tokenloom.readers.formats.warc import crawl_stem, is_wet
from tokenloom.readers.mixed import RECORDS, suffix_of, uncompressed
from tokenloom.readers.spans import first_records

_CRAWL_FOLDER = re.compile(r"/(warc|wet)/[^/]*$")
_COMPARED_BYTES, _COMPARED_PAIRS = 2**16, 16


def check_read_once(files: list[InputFile], searched: Collection[str], request: Request) -> None:
    """`searched` has the URLs of those of `files` that a folder or a glob gave."""
    by_name: dict[str, InputFile] = {}
    for file in files:
        twin = by_name.setdefault(uncompressed(file.location.url), file)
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
        if detect.kind_by_name(file.location.url) in RECORDS:
            name = uncompressed(file.location.url).rpartition("/")[2]
            stem, _, extension = name.rpartition(".")
            forms = by_stem[stem]
            yield from ((twin, file) for other, twin in forms.items() if other != extension)
            forms.setdefault(extension, file)


def _check_crawls(files: list[InputFile], searched: Collection[str]) -> None:
    crawls: dict[str, dict[bool, InputFile]] = defaultdict(dict)
    for file in files:
        url = file.location.url
        if detect.kind_by_name(url) != "warc":
            continue
        keys = [crawl_stem(url)]
        if url in searched:
            keys.append(_CRAWL_FOLDER.sub("/", url))
        for key in keys:
            forms = crawls[key]
            forms.setdefault(is_wet(url), file)
            if len(forms) > 1:
                pages, texts = forms[False], forms[True]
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
    folder = file.location.url.rpartition("/")[0]
    while "/" in folder and not all(f.location.url.startswith(f"{folder}/") for f in files):
        folder = folder.rpartition("/")[0]
    pattern = replace(file.location, url=f"{folder}/**/*{suffix_of(file)}")
    return f"{pattern}"


def _begin_alike(one: InputFile, other: InputFile, request: Request) -> bool:
    try:
        return _start(one, request) == _start(other, request)
    except TokenloomError:  # Reading reports a damaged file, unless it lies past a quota.
        return False


def _start(file: InputFile, request: Request) -> bytes:
    with streams.open_bytes(file, file.head(64), request.format) as stream:
        return stream.read(_COMPARED_BYTES)
