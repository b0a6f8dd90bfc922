"""Recognises tokenloom's own reports and exports among a source's files."""

import re

from tokenloom.errors import JobError
from tokenloom.readers.file import InputFile

REPORT_SIGNATURE = b'<meta name="generator" content="tokenloom">'
_EXPORT_RECORD = "export.json"
_EXPORTER = re.compile(rb'\{\s*"format":\s*"tokenloom-export".*?"exporter":\s*"([^"]*)', re.DOTALL)
_HEAD_BYTES, _FEW_PAGES = 1000, 20


def _without_reports(files: list[InputFile]) -> list[InputFile]:
    """Among many pages, only those that are named as a report are opened."""
    pages = [file for file in files if file.location.url.endswith(".html")]
    if len(pages) > _FEW_PAGES:
        pages = [file for file in pages if file.location.url.endswith("report.html")]
    reports = {file.location.url for file in pages if REPORT_SIGNATURE in file.head(_HEAD_BYTES)}
    return [file for file in files if file.location.url not in reports]


def _exports_among(files: list[InputFile]) -> dict[str, str]:
    """The format of each export, by its folder's URL and a slash."""
    records = (file for file in files if file.location.url.endswith(f"/{_EXPORT_RECORD}"))
    return {
        file.location.url.removesuffix(_EXPORT_RECORD): match[1].decode(errors="replace")
        for file in records
        if (match := _EXPORTER.match(file.head(_HEAD_BYTES)))
    }


def without_products(files: list[InputFile]) -> list[InputFile]:
    """`files` without reports, and without exports of tokens unless they are all there is."""
    files = _without_reports(files)
    of_tokens = tuple(url for url, kind in _exports_among(files).items() if kind != "documents")
    return [file for file in files if not file.location.url.startswith(of_tokens)] or files


def check_no_exported_copy(files: list[InputFile], data: list[InputFile]) -> None:
    """Raise if `data`, which is among `files`, is both an export of documents and something else."""
    folders = tuple(_exports_among(files))
    exported = [file for file in data if file.location.url.startswith(folders)]
    others = [file for file in data if not file.location.url.startswith(folders)]
    if exported and others:
        raise JobError(
            f"{exported[0].location} is an export, and may repeat {others[0].location}. Move the "
            "export, or list the folders or files to read as the source's path."
        )
