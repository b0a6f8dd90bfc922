"""Recognises table formats, whose folders keep the files of rows that were deleted or replaced."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers import delta, detect
from tokenloom.readers.file import InputFile
from tokenloom.storage.location import Location

_HUDI = ".hoodie/hoodie.properties"
_ICEBERG = r"metadata/(snap-[^/]+\.avro|(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?)"
_MARKER = re.compile(rf"/({delta.LOG}/.*|{re.escape(_HUDI)}|{_ICEBERG})$")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[^/]*$")
"""The writers of all three formats put one in the name of each file of rows."""


@dataclass
class Tables:
    """Finds the tables that files belong to, which may begin far above a source's path."""

    _live: dict[str, delta.LiveFiles | None] = field(default_factory=dict)
    """For each folder that has been looked at, its files if it is a Delta table."""

    def live_files(
        self, found: list[InputFile], path: Location, base: str | None
    ) -> list[InputFile]:
        """The files `found` at `path`, without those that a Delta table's log does not list.

        `base` is the folder that was searched, if any. Raises if the files are of another format.
        """
        urls = {file.location.url for file in found}
        marked = {url[: match.start()] for url in urls if (match := _MARKER.search(url))}
        spellings = {folder: _spellings(folder, path) for folder in set(map(_parent, urls))}
        targets = _link_targets(urls) if path.is_local else {}
        spellings |= {folder: [folder] for folder in set(map(_parent, targets.values()))}
        suspects = _suspects(urls | set(targets.values()), spellings, path, base)
        tables = {}
        for folder in sorted(marked | suspects):
            if folder not in self._live:
                self._live[folder] = _table_at(replace(path, url=folder), folder in marked)
            if (live := self._live[folder]) is not None:
                if base == path.url:
                    _check_present(folder, live, urls, path)
                tables[folder] = live
        if not tables:
            return found

        kept = []
        for file in found:
            folder, _, name = file.location.url.rpartition("/")
            names = [f"{spelling}/{name}" for spelling in spellings[folder]]
            if file.location.url in targets:
                names.append(targets[file.location.url])
            places = [
                (table, url.removeprefix(f"{table}/"))
                for url in names
                for table in _upwards(_parent(url))
                if table in tables
            ]
            if not places:
                kept.append(file)
                continue
            table, relative = places[0]
            if relative in tables[table]:
                kept.append(replace(file, partition=tables[table][relative]))
        return kept


def _suspects(
    urls: set[str], spellings: dict[str, list[str]], path: Location, base: str | None
) -> set[str]:
    """The folders that may be tables, although a listing of `path` shows no sign of that."""
    rows = {url for url in urls if detect.kind_by_name(url) == "parquet"}
    if path.is_local:
        starts = {each for folder in set(map(_parent, rows)) for each in spellings[folder]}
    else:  # Each look costs requests.
        starts = {_parent(url) for url in rows if _UUID.search(url)}
        if rows and base and not path.is_http and not path.url.startswith("hf://"):
            starts.add(base)
    folders = {folder for start in starts for folder in _upwards(start)}
    if not path.is_local:
        folders = {folder for folder in folders if "=" not in folder.rpartition("/")[2]}
    if base == path.url:  # All that is below a folder has been listed.
        folders = {folder for folder in folders if not f"{folder}/".startswith(f"{base}/")}
    return folders


def _parent(url: str) -> str:
    return url.rpartition("/")[0]


def _spellings(folder: str, path: Location) -> list[str]:
    """A link may lead into the middle of a table."""
    return [folder, os.path.realpath(folder)] if path.is_local else [folder]


def _link_targets(urls: set[str]) -> dict[str, str]:
    """Where those of these local Parquet files that are links lead."""
    rows = (url for url in urls if detect.kind_by_name(url) == "parquet")
    return {url: os.path.realpath(url) for url in rows if os.path.islink(url)}


def _upwards(folder: str) -> Iterator[str]:
    """A folder and those above it, as far as its bucket or its repository on the Hub."""
    fewest_slashes = 4 if folder.startswith("hf://") else 2 if "://" in folder else 0
    while folder and folder.count("/") >= fewest_slashes:
        yield folder
        folder = _parent(folder)


def _table_at(folder: Location, is_marked: bool) -> delta.LiveFiles | None:
    """The live files if `folder` is a Delta table. Raises if it is a table of another format."""

    def names_in(subfolder: str) -> list[str]:
        try:
            return (folder / subfolder).names()
        except TokenloomError:
            if is_marked:
                raise
            return []  # The user may have no access to what is outside the source's path.

    if any(map(delta.VERSIONED.match, names_in(delta.LOG))):
        return delta.live_files(folder)
    if any(re.fullmatch(_ICEBERG, f"metadata/{name}") for name in names_in("metadata")):
        raise _old_rows_error(folder, "an Iceberg")
    if any(f".hoodie/{name}" == _HUDI for name in names_in(".hoodie")):
        raise _old_rows_error(folder, "a Hudi")
    return None


def _old_rows_error(table: Location, name: str) -> JobError:
    return JobError(f"{table} is {name} table, whose files may hold old rows. {delta.REMEDY}")


def _check_present(table: str, live: delta.LiveFiles, found: set[str], path: Location) -> None:
    expected = (f"{table}/{name}" for name in live)
    missing = [url for url in expected if url.startswith(f"{path.url}/") and url not in found]
    if missing:
        raise JobError(
            f"{replace(path, url=min(missing))} is in its Delta table's log, but is missing. "
            "Copy the table again."
        )
