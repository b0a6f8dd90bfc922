"""Recognises table formats, whose folders keep the files of rows that were deleted or replaced."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.errors import JobError, TokenloomError
from tokenloom.readers.file import InputFile
from tokenloom.storage.location import Location

_LOG = "_delta_log"
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.parquet)")
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)+$")
_OTHER_FORMATS = {
    "an Iceberg": re.compile(
        r"/metadata/snap-[^/]+\.avro$|/metadata/(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json$"
    ),
    "a Hudi": re.compile(r"/\.hoodie/hoodie\.properties$"),
}
_REMEDY = "Write its current rows to plain Parquet with its own library, and read that."


def live_files(found: list[InputFile], path: Location, base: str) -> list[InputFile]:
    """The files `found` at `path`, without those that a Delta table's log does not list as live.

    `base` is the folder that was searched. Raises if the files are of another table format.
    """
    urls = {file.location.url for file in found}
    for name, marker in _OTHER_FORMATS.items():
        for match in filter(None, map(marker.search, urls)):
            folder = replace(path, url=match.string[: match.start()])
            raise JobError(f"{folder} is {name} table, whose files may hold old rows. {_REMEDY}")
    logged = {url.partition(f"/{_LOG}/")[0] for url in urls if f"/{_LOG}/" in url}
    # A glob or a partition leaves out the log. In a store, looking for it costs a request.
    folders = {url.rpartition("/")[0] for url in urls if url.endswith(".parquet")}
    folders = folders if path.is_local else {base} if folders and base != path.url else set()
    unseen = {_PARTITIONS.sub("", folder) for folder in folders}
    if (above := _PARTITIONS.sub("", path.url)) != path.url:
        unseen.add(above)
    for table in sorted(logged | unseen):
        folder, prefix = replace(path, url=table), f"{table}/"
        try:
            log = sorted(filter(_LOG_FILE.fullmatch, (folder / _LOG).files()))
        except TokenloomError:
            if table in logged:
                raise
            continue  # The user may have no access to what is outside `path`.
        if log:
            live = {prefix + name for name in _replay(folder, log)}
            if missing := [url for url in live - urls if url.startswith(f"{path.url}/")]:
                raise JobError(
                    f"{replace(path, url=min(missing))} is in its Delta table's log, but is "
                    "missing. Copy the table again."
                )
            found = [
                f for f in found if f.location.url in live or not f.location.url.startswith(prefix)
            ]
    return found


def _replay(table: Location, log: list[str]) -> set[str]:
    """The relative paths of a Delta table's live files. `log` has the sorted names in its log."""
    first = max((name for name in log if name.endswith(".parquet")), default=f"{0:020}.json")
    later = [f"{version:020}.json" for version in range(int(first[:20]) + 1, int(log[-1][:20]) + 1)]
    live, problem = dict[str, Any](), ""
    try:
        for name in (first, *later):
            actions = list(_actions(table / _LOG / name))
            # Within one version, a file that is both removed and added is live.
            for remove in filter(None, (action.get("remove") for action in actions)):
                live.pop(remove["path"], None)
            for action in actions:
                if add := action.get("add"):
                    live[add["path"]] = add.get("deletionVector")
                settings = dict((action.get("metaData") or {}).get("configuration") or {})
                if settings.get("delta.columnMapping.mode", "none") != "none":
                    problem = "column mapping"
                elif action.get("sidecar"):
                    problem = "sidecar checkpoints"
    except (TokenloomError, ValueError, KeyError, TypeError, AttributeError, OSError):
        problem = f"a log whose {name} is missing or damaged"
    if any(live.values()):
        problem = "deletion vectors"
    elif any(re.match(r"\w+:/|/", name) for name in live):
        problem = "files in other folders"
    if problem:
        raise JobError(
            f"{table} is a Delta table with {problem}, which tokenloom cannot read. {_REMEDY}"
        )
    return set(map(unquote, live))


def _actions(file: Location) -> Iterator[dict[str, Any]]:
    if file.url.endswith(".json"):
        yield from map(json.loads, filter(bytes.strip, file.read().splitlines()))
        return
    wanted = ["add.path", "add.deletionVector", "metaData.configuration", "sidecar.path"]
    yield from (
        pq.ParquetFile(pa.BufferReader(file.read()), pre_buffer=False)
        .read(wanted, use_threads=False)
        .to_pylist()
    )
