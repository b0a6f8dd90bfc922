"""Reads a dataset's JSON Lines files: what was dropped, skipped, or found in a benchmark."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from tokenloom.dataset.manifest import Manifest, damaged
from tokenloom.storage.location import Location


def json_lines(
    folder: Location, manifest: Manifest, name: str, most: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yield up to `most` entries of the file `name`, or none if the dataset has no such file."""
    if not (listed := manifest["files"].get(name)):
        return
    with (folder / name).open(listed["size"], sequential=True) as file:
        try:
            yield from map(json.loads, itertools.islice(file, most))
        except ValueError:
            raise damaged(folder / name) from None
