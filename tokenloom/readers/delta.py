"""Asks the library `deltalake` which files of a Delta table are live."""

import json
import re
import tempfile
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tokenloom.errors import JobError, needs_extra
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.terminal import one_line, some

LOG = "_delta_log"
VERSIONED = re.compile(r"\d{20}\.")
"""Matches the start of the name of a commit or a checkpoint."""
REMEDY = "Write its current rows to plain Parquet with its own library, and read that."
_HARMLESS_FEATURES = {
    *("timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),  # Refused only where they are in use.
}
"""The reader features with which a live file's rows are still the table's rows."""

LiveFiles = dict[str, dict[str, Any]]
"""The partition values of each live file, by its path below the table."""


def live_files(table: Location) -> LiveFiles:
    """Raises if the rows of the live files are not the table's rows."""
    needs_extra("delta", "deltalake", f"To read the Delta table {table}")
    from deltalake import DeltaTable

    # deltalake has store clients of its own, which would not take the source's `storage_options`.
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        for name in _since_checkpoint(table / LOG):
            (Location(folder) / LOG / name).write((table / LOG / name).read())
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
    return [name for name in names if not VERSIONED.match(name) or int(name[:20]) >= first]


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """Partition values as JSON has them. Dates, times and decimals become strings."""
    return {
        name: value if isinstance(value, int | float | None) else str(value)
        for name, value in values.items()
    }


def _unreadable(table: Location, problem: str) -> JobError:
    return JobError(
        f"{table} is a Delta table with {problem}, which tokenloom cannot read. {REMEDY}"
    )
