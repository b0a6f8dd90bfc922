"""`export.json`: what an export in a folder of its own was made from, and its files' sums."""

from typing import TypedDict

import msgspec

from tokenloom.storage.checksums import FileSum, is_inside
from tokenloom.storage.location import Location, MissingFileError

EXPORT, EXPORT_FORMAT = "export.json", "tokenloom-export"


class ExportRecord(TypedDict):
    format: str
    dataset: str
    """Its digest."""
    exporter: str
    fingerprint: str
    """Of the exporter's options and code."""
    files: dict[str, FileSum]


def read_record(folder: Location) -> ExportRecord | None:
    """None if there is none that tokenloom wrote."""
    try:
        record = msgspec.json.decode((folder / EXPORT).read(), type=ExportRecord)
    except (MissingFileError, msgspec.DecodeError, UnicodeError):
        return None
    ours = record["format"] == EXPORT_FORMAT and all(map(is_inside, record["files"]))
    return record if ours else None
