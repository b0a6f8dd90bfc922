"""Recognises table formats, whose folders keep the files of rows that were deleted or replaced."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tokenloom.errors import JobError, TokenloomError, needs_extra
from tokenloom.readers.detect import format_by_name
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats.parquet import Parquet
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.terminal import one_line, some

_DELTA_LOG = "_delta_log"
_VERSIONED = re.compile(r"\d{20}\.")
"""Matches the start of the name of a Delta table's commit or checkpoint."""
_HUDI = ".hoodie/hoodie.properties"
_ICEBERG = r"metadata/(snap-[^/]+\.avro|(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?)"
_MARKER = re.compile(rf"/({_DELTA_LOG}/.*|{re.escape(_HUDI)}|{_ICEBERG})$")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[^/]*$")
"""The writers of all three formats put one in the name of each file of rows."""
_REMEDY = "Write its current rows to plain Parquet with its own library, and read that."
_HARMLESS_FEATURES = {
    *("timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),  # Refused only where they are in use.
}
"""The reader features with which a live file's rows are still the table's rows."""
_LiveFiles = dict[str, dict[str, Any]]
"""The partition values of each live file, by its path below the table."""


@dataclass
class TableFinder:
    """Finds the tables that files belong to, which may begin far above a source's path."""

    _live: dict[str, _LiveFiles | None] = field(default_factory=dict)
    """For each folder that has been looked at, its files if it is a Delta table."""

    def live_files(
        self, found: list[InputFile], path: Location, base: str | None
    ) -> list[InputFile]:
        """The files `found` at `path`, without those that a Delta table's log does not list.

        `base` is the folder that was searched, if any. Raises if the files are of another format.
        """
        urls = {file.url for file in found}
        marked = {url[: match.start()] for url in urls if (match := _MARKER.search(url))}
        spellings = {folder: [folder] for folder in set(map(_parent, urls))}
        if path.is_local:  # A link may lead into the middle of a table.
            spellings = {folder: [folder, os.path.realpath(folder)] for folder in spellings}
        rows = _parquet_files(urls)
        targets = _link_targets(rows) if path.is_local else {}
        spellings |= {folder: [folder] for folder in set(map(_parent, targets.values()))}
        suspects = _suspects(rows | _parquet_files(targets.values()), spellings, path, base)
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
            folder, _, name = file.url.rpartition("/")
            names = [f"{spelling}/{name}" for spelling in spellings[folder]]
            if file.url in targets:
                names.append(targets[file.url])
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
    rows: set[str], spellings: dict[str, list[str]], path: Location, base: str | None
) -> set[str]:
    """The folders that may be tables, although a listing of `path` shows no sign of that.

    `rows` are the Parquet files that it shows.
    """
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


def _parquet_files(urls: Iterable[str]) -> set[str]:
    return {url for url in urls if isinstance(format_by_name(url), Parquet)}


def _link_targets(urls: set[str]) -> dict[str, str]:
    """Where those of these local Parquet files that are links lead."""
    return {url: os.path.realpath(url) for url in urls if os.path.islink(url)}


def _upwards(folder: str) -> Iterator[str]:
    """A folder and those above it, as far as its bucket or its repository on the Hub."""
    fewest_slashes = 2 if "://" in folder else 0
    if folder.startswith("hf://"):
        fewest_slashes = 4
    while folder and folder.count("/") >= fewest_slashes:
        yield folder
        folder = _parent(folder)


def _table_at(folder: Location, is_marked: bool) -> _LiveFiles | None:
    """The live files if `folder` is a Delta table. Raises if it is a table of another format."""

    def names_in(subfolder: str) -> list[str]:
        try:
            return (folder / subfolder).names()
        except TokenloomError:
            if is_marked:
                raise
            return []  # The user may have no access to what is outside the source's path.

    if any(map(_VERSIONED.match, names_in(_DELTA_LOG))):
        return _read_delta_log(folder)
    if any(re.fullmatch(_ICEBERG, f"metadata/{name}") for name in names_in("metadata")):
        raise JobError(f"{folder} is an Iceberg table, whose files may hold old rows. {_REMEDY}")
    if any(f".hoodie/{name}" == _HUDI for name in names_in(".hoodie")):
        raise JobError(f"{folder} is a Hudi table, whose files may hold old rows. {_REMEDY}")
    return None


def _check_present(table: str, live: _LiveFiles, found: set[str], path: Location) -> None:
    expected = (f"{table}/{name}" for name in live)
    missing = [url for url in expected if url.startswith(f"{path.url}/") and url not in found]
    if missing:
        raise JobError(
            f"{replace(path, url=min(missing))} is in its Delta table's log, but is missing. "
            "Copy the table again."
        )


def _read_delta_log(table: Location) -> _LiveFiles:
    """Ask `deltalake` for a table's live files. Raises if their rows are not the table's rows."""
    needs_extra("delta", "deltalake", f"To read the Delta table {table}")
    from deltalake import DeltaTable

    # deltalake has store clients of its own, which would not take the source's `storage_options`.
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        for name in _since_checkpoint(table / _DELTA_LOG):
            (Location(folder) / _DELTA_LOG / name).write((table / _DELTA_LOG / name).read())
        try:
            opened = DeltaTable(folder)
            features = set(opened.protocol().reader_features or ())
            settings = opened.metadata().configuration
            actions = pa.table(opened.get_add_actions())
        except Exception as error:  # The library raises several kinds, some of them plain.
            cause = one_line(str(error).replace(folder, str(table)).partition("\n")[0])
            raise _unreadable(table, f"a log that deltalake refuses ({cause})") from None

    wanted = {"path", "partition", "deletion_vector"}.intersection(actions.column_names)
    files = actions.select(list(wanted)).to_pylist()
    if unknown := sorted(features - _HARMLESS_FEATURES):
        raise _unreadable(table, f"the reader feature {some(unknown)}")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable(table, "column mapping")
    if any(file.get("deletion_vector") for file in files):
        raise _unreadable(table, "deletion vectors")
    if any(re.match(r"\w+:/|/|\.\./", file["path"]) for file in files):
        raise _unreadable(table, "files in other folders")
    return {unquote(file["path"]): _plain(file.get("partition") or {}) for file in files}


def _since_checkpoint(folder: Location) -> list[str]:
    """The files of a log, without the versions that its last checkpoint stands for."""
    first = 0
    with suppress(MissingFileError, ValueError, KeyError, TypeError):  # The file is only a hint.
        first = int(json.loads((folder / "_last_checkpoint").read())["version"])
    names = folder.files()
    return [name for name in names if not _VERSIONED.match(name) or int(name[:20]) >= first]


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """Partition values as JSON has them. Dates, times and decimals become strings."""
    return {
        name: value if isinstance(value, int | float | None) else str(value)
        for name, value in values.items()
    }


def _unreadable(table: Location, problem: str) -> JobError:
    return JobError(
        f"{table} is a Delta table with {problem}, which tokenloom cannot read. {_REMEDY}"
    )
