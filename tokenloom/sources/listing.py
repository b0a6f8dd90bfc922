"""Finds the files that a source's paths name."""

import glob
import os
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tokenloom.errors import JobError, TokenloomError
from tokenloom.sources import formats
from tokenloom.sources.base import InputFile
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.terminal import some

# What stores call a file's version, best first.
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def list_files(paths: list[Location], exclude: list[Location]) -> Listing:
    """The data files in sorted order, each once, and the names of the others that were met."""
    chosen: dict[str, InputFile] = {}
    skipped = []
    own = tuple(f"{location.url}/" for location in exclude)
    for path in paths:
        found, base = _expand(path)
        data: list[InputFile] = []
        others: list[InputFile] = []
        # A glob is taken at its word unless it has caught both data and other things.
        choosy = base == path.url or any(formats.by_name(f.location.url) for f in found)
        for file in found:
            url = file.location.url
            if base is not None and url.startswith(own) and not path.url.startswith(own):
                continue
            hidden = base is not None and any(
                part.startswith(".") or part == "__MACOSX" for part in url[len(base) :].split("/")
            )
            foreign = base is not None and choosy and not formats.by_name(url)
            (others if hidden or foreign or not file.size else data).append(file)
        names = sorted(str(file.location) for file in others)
        if not data and (base is not None or len(paths) == 1):
            there = f", only {some(names)} (empty, or named as something else)" if names else ""
            raise JobError(f"{path}: found no {formats.KNOWN} files{there}.")
        chosen |= {file.location.url: file for file in data}
        skipped += names
    return Listing([chosen[url] for url in sorted(chosen)], skipped)


def is_unchanged(file: InputFile) -> bool:
    if file.location.is_local:
        return stat(file.location) == file
    # A store may say more about one file than its listings do.
    info = file.location.request(lambda fs, path: fs.info(path))
    return info.get("size") == file.size and file.version in (*_versions(info), "")


def check_unchanged(file: InputFile) -> None:
    if file.content is not None:
        return  # It was checked when it was fetched.
    try:
        unchanged = is_unchanged(file)
    except MissingFileError:
        unchanged = False
    if not unchanged:
        raise TokenloomError(
            f"{file.location} changed during the run. Run again once nothing is writing to it."
        )


def stat(location: Location) -> InputFile | None:
    """The file at `location`, or None if that is a folder."""
    if not location.is_local:
        info = location.request(lambda fs, path: fs.info(path))
        return _remote(location, info) if info["type"] == "file" else None
    try:
        status = os.stat(location.url)
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{location}: no such file or folder.") from None
    except OSError as error:
        raise TokenloomError(f"{location}: {error.strerror}.") from None
    if os.path.isdir(location.url):
        return None
    if not os.path.isfile(location.url):
        raise JobError(f"{location} is a pipe or a device. Save its content to a file first.")
    # Tools that restore a file's modification time cannot restore its change time.
    version = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
    return InputFile(location, status.st_size, Path.cwd().name if location.is_uploaded else version)


def _expand(path: Location) -> tuple[list[InputFile], str | None]:
    """The files at `path`, and the folder that they were looked for in, if they were."""
    try:
        file = stat(path)
    except MissingFileError:
        if not glob.has_magic(path.url):
            raise JobError(f"{path}: no such file or folder.") from None
        parts = path.url.split("/")
        base = "/".join(parts[: next(n for n, part in enumerate(parts) if glob.has_magic(part))])
        if not (files := _matching(path)):
            raise JobError(f"{path}: the pattern matches no file.") from None
        return files, base
    return ([file], None) if file else (_below(path), path.url)


def _below(folder: Location) -> list[InputFile]:
    if not folder.is_local:
        return _remote_files(folder, folder.request(lambda fs, path: fs.find(path, detail=True)))

    def refuse(error: OSError) -> None:
        raise TokenloomError(f"{error.filename}: {error.strerror}.")

    files, seen = [], set()
    for root, folders, names in os.walk(folder.url, onerror=refuse, followlinks=True):
        # Links are followed, but not round in a circle.
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        files += [_listed(Location(os.path.join(root, name))) for name in names]
    return files


def _listed(location: Location) -> InputFile:
    """A broken link or a socket in a folder is an error only if it is named like data."""
    try:
        return stat(location) or InputFile(location, 0, "")
    except TokenloomError:
        if formats.by_name(location.url):
            raise
        return InputFile(location, 0, "")


def _matching(pattern: Location) -> list[InputFile]:
    if pattern.is_local:
        # The working directory was put in front of the pattern, and is no part of it.
        here = os.getcwd() + "/"
        url = pattern.url
        url = glob.escape(here) + url.removeprefix(here) if url.startswith(here) else url
        matches = [Location(name) for name in glob.glob(url, recursive=True)]
        files = [_listed(match) for match in matches if not os.path.isdir(match.url)]
        folders = [match for match in matches if os.path.isdir(match.url)]
    else:
        found = pattern.request(lambda fs, path: fs.glob(path, detail=True))
        files = _remote_files(pattern, found)
        folders = [_sibling(pattern, name) for name, i in found.items() if i["type"] != "file"]
    return files + [file for folder in folders for file in _below(folder)]


def _remote_files(origin: Location, found: dict[str, dict[str, Any]]) -> list[InputFile]:
    return [
        _remote(_sibling(origin, name), info)
        for name, info in found.items()
        if info["type"] == "file" and not name.endswith("/")
    ]


def _sibling(origin: Location, path: str) -> Location:
    """The URL of a path in the same store, with whatever host and user the first one has."""
    if "://" in path:
        return replace(origin, url=path)
    own = origin.filesystem()[1].lstrip("/")
    at = origin.url.rfind(own) if own else -1
    root = origin.url[:at] if at > 0 else origin.url.partition("://")[0] + "://"
    return replace(origin, url=root + path.lstrip("/"))


def _remote(location: Location, info: dict[str, Any]) -> InputFile:
    if info.get("size") is None:
        raise JobError(f"{location}: the server does not give the file's size. Download it first.")
    return InputFile(location, info["size"], next(iter(_versions(info)), ""))


def _versions(info: dict[str, Any]) -> list[str]:
    values = (info[key] for key in _VERSION_KEYS if info.get(key))
    return [str(v.timestamp() if isinstance(v, datetime) else v).strip('"') for v in values]
