"""Expands a path, which may be a file, a folder or a glob, into files."""

import glob
import os
import re
from dataclasses import replace
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.detect import format_by_name
from tokenloom.readers.file import InputFile, remote_file, stat
from tokenloom.readers.formats.html import Html
from tokenloom.readers.not_data import LEFTOVER_FOLDER
from tokenloom.storage.location import Location, MissingFileError, walk
from tokenloom.storage.secrets import AZURE_CONTAINER
from tokenloom.storage.work_folder import MARKER
from tokenloom.terminal import one_line

_HUB_NAME = re.compile(r"[\w-]+/[\w-]+")
_OF_WORK_FOLDER = re.compile(
    r"/(?=(code|parts|scratch|export)/|(dropped|cuts|skipped|labels)\.jsonl$|(work|scores)\.json$|\.tokenloom-work$)"
)
"""Matches before the names that a work folder has. A glob need not match the file that marks one."""


def expand(path: Location, is_tree: bool = False) -> tuple[list[InputFile], str | None]:
    """The files at `path`, and the folder that was searched, or None if `path` is one file.

    In a tree of repositories only the links at the top are followed. A stranger may have made the others.
    """
    try:
        file = stat(path)
    except MissingFileError:
        if not glob.has_magic(path.url):
            hint = ""
            if _HUB_NAME.fullmatch(str(path)):
                hint = f" A Hub dataset is written hf://datasets/{path}."
            raise JobError(f"{path}: no such file or folder.{hint}") from None
        parts = path.url.split("/")
        base = "/".join(parts[: _first_wildcard(parts)])
        files = _glob_files(path)
        if is_tree and path.is_local:
            files = [file for file in files if not _is_behind_link(file.url, base)]
        if not files:
            raise JobError(f"{path}: the pattern matches no file.") from None
        return _outside_work_folders(files, base), base
    if file:
        return [file], None
    return _outside_work_folders(_files_below(path, is_tree), path.url), path.url


def _is_behind_link(path: str, base: str) -> bool:
    top, slash, rest = path[len(base) + 1 :].partition("/")
    return os.path.realpath(path) != os.path.realpath(f"{base}/{top}") + slash + rest


def _first_wildcard(parts: list[str]) -> int:
    return next(n for n, part in enumerate(parts) if glob.has_magic(part))


def _files_below(folder: Location, is_tree: bool = False) -> list[InputFile]:
    if not folder.is_local:
        return _remote_files(folder, folder.request(lambda fs, path: fs.find(path, detail=True)))

    def on_error(error: OSError) -> None:
        raise TokenloomError(f"{one_line(error.filename)}: {error.strerror}.")

    paths = walk(folder.url, on_error, inner_links=not is_tree)
    return [_stat_entry(Location(path, {}, folder.here)) for path in paths]


def _stat_entry(location: Location) -> InputFile:
    """Stat a folder's entry. A broken link or a socket is an error only if named like data."""
    try:
        return stat(location) or InputFile(location, 0, "")
    except TokenloomError:
        if not isinstance(format_by_name(location.url), Html | None):
            raise
        return InputFile(location, 0, "")


def _glob_files(pattern: Location) -> list[InputFile]:
    """The files that a glob matches, and all files below the folders that it matches."""
    if pattern.is_local:
        # The working directory was prepended to the pattern, so its special characters are literal.
        here = pattern.here + "/"
        url = pattern.url
        url = glob.escape(here) + url.removeprefix(here) if url.startswith(here) else url
        _check_searchable(url)
        matches = [Location(name) for name in glob.glob(url, recursive=True)]
        files = [_stat_entry(match) for match in matches if not os.path.isdir(match.url)]
        folders = [match for match in matches if os.path.isdir(match.url)]
    else:
        found = pattern.request(lambda fs, path: fs.glob(path, detail=True))
        files = _remote_files(pattern, found)
        folders = [_sibling(pattern, name) for name, i in found.items() if i["type"] != "file"]
    return files + [file for folder in folders for file in _files_below(folder)]


def _check_searchable(pattern: str) -> None:
    """Raise if a local glob has to look into a folder that it cannot, which `glob` passes over."""
    parts = pattern.split("/")
    for n in range(_first_wildcard(parts), len(parts)):
        for folder in glob.iglob("/".join([*parts[:n], ""]) or "./", recursive=True):
            try:
                os.stat(folder + ".")
                if glob.has_magic(parts[n]) or parts[n - 1] == "**":
                    os.scandir(folder).close()
            except OSError as error:
                if not LEFTOVER_FOLDER.fullmatch(os.path.basename(os.path.abspath(folder))):
                    raise TokenloomError(
                        f"{Location(folder)}: {error.strerror}. Make the folder readable, or "
                        "write a pattern that leaves it out."
                    ) from None


def _remote_files(origin: Location, found: dict[str, dict[str, Any]]) -> list[InputFile]:
    listed = [
        (_sibling(origin, name), info)
        for name, info in found.items()
        if info["type"] == "file" and not name.endswith("/")
    ]
    if origin.is_http:  # A page of links gives no sizes or versions.
        listed = [(file, file.request(lambda fs, url: fs.info(url))) for file, _ in listed]
    return [remote_file(file, info) for file, info in listed]


def _sibling(origin: Location, path: str) -> Location:
    """The location of `path` in the same store as `origin`, with the same host and user."""
    if "://" in path:
        return replace(origin, url=path)
    if azure := AZURE_CONTAINER.match(origin.url):  # Its paths are CONTAINER/NAME, with no account.
        return replace(origin, url=azure[0] + path.lstrip("/").removeprefix(azure[1]))
    origin_path = origin.filesystem()[1].lstrip("/")
    at = origin.url.rfind(origin_path) if origin_path else -1
    root = origin.url[:at] if at > 0 else origin.url.partition("://")[0] + "://"
    return replace(origin, url=root + path.lstrip("/"))


def _outside_work_folders(found: list[InputFile], base: str) -> list[InputFile]:
    """`found` without the files of runs' work folders, whose samples would be taken for input."""
    suspects = set()
    for file in found:
        for match in _OF_WORK_FOLDER.finditer(file.url, len(base)):
            suspects.add(file.url[: match.start()])
    inside = tuple(
        f"{url}/"
        for url in suspects
        if url != base and (replace(found[0].location, url=url) / MARKER).exists()
    )
    return [file for file in found if not file.url.startswith(inside)]
