"""Keeps runs' work folders out of a listing, since their samples would be taken for input."""

import re
from dataclasses import replace

from tokenloom.readers.file import InputFile
from tokenloom.storage.work_folder import MARKER

_OF_WORK_FOLDER = re.compile(
    r"/(?=(code|parts|scratch|export)/|(dropped|cuts|skipped)\.jsonl$|(work|scores)\.json$|\.tokenloom-work$)"
)
"""Matches before the names that a work folder has. A glob need not match the file that marks one."""


def outside_work_folders(found: list[InputFile], base: str) -> list[InputFile]:
    """Those of the files below `base` that are in no work folder."""
    suspects = set()
    for url in (file.location.url for file in found):
        for sign in _OF_WORK_FOLDER.finditer(url, len(base)):
            suspects.add(url[: sign.start()])
    inside = tuple(
        f"{url}/"
        for url in suspects
        if url != base and (replace(found[0].location, url=url) / MARKER).exists()
    )
    return [file for file in found if not file.location.url.startswith(inside)]
