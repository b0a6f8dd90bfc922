"""The folder that `remove` writes: what may be in it beforehand, and how files get there."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tokenloom.dataset.manifest import (
    INDEX,
    MANIFEST,
    RUN,
    SUMS,
    Manifest,
    NotADatasetError,
    damaged,
    read_manifest,
)
from tokenloom.errors import JobError
from tokenloom.pipeline.output import JOURNAL
from tokenloom.storage.checksums import sha256sums
from tokenloom.storage.location import Location
from tokenloom.storage.staging import Staging
from tokenloom.terminal import some


def check_apart(old: Location, new: Location) -> None:
    one, other = (
        Path(os.path.realpath(each.url) if each.is_local else each.url) for each in (old, new)
    )
    if one.is_relative_to(other) or other.is_relative_to(one):
        raise JobError(f"-o: remove never changes {old}. Name a folder that is apart from it.")


def replaceable(folder: Location, overwrite: bool) -> set[str]:
    """The files that are there and may go: a killed run's, or with `overwrite` a dataset's."""
    present, ours = folder.files(), set()
    if JOURNAL in present:
        ours.update(json.loads((folder / JOURNAL).read()))
    with suppress(NotADatasetError):
        ours.update([MANIFEST, RUN, SUMS, *read_manifest(folder)["files"]])
        if not overwrite:
            raise JobError(f"{folder} holds a dataset. Choose another output, or pass --overwrite.")
    if foreign := sorted(name for name in present.keys() - ours if not name.startswith(".")):
        raise JobError(f"{folder} holds other files ({some(foreign)}). Choose an empty folder.")
    return ours & present.keys()


def carry_over(source: Location, target: Location, size: int) -> None:
    """A hard link if that can be, since no file of a dataset is ever changed in place. Else a copy."""
    if source.is_local and target.is_local:
        with suppress(OSError):
            if os.path.getsize(source.url) != size:
                raise damaged(source)
            os.makedirs(os.path.dirname(target.url), exist_ok=True)
            return os.link(os.path.realpath(source.url), target.url)
    with source.open(size, sequential=True) as old, target.create() as new:
        return shutil.copyfileobj(old, new, 2**23)


def publish(staging: Staging, manifest: Manifest, run: bytes, old: set[str]) -> None:
    """Move the staged files in, and write the manifest last."""
    files = manifest["files"] = dict(sorted(manifest["files"].items()))
    staging.flush(files)
    staging.write({JOURNAL: json.dumps(sorted({*old, *files, RUN, SUMS, MANIFEST})).encode()})
    staging.remove([MANIFEST] * (MANIFEST in old))
    staging.remove(sorted(old - {MANIFEST}))
    (staging.target / INDEX).remove_tree()
    staging.move(list(files))
    data = json.dumps(manifest, indent=1).encode() + b"\n"
    staging.write({SUMS: sha256sums(files, MANIFEST, data), RUN: run}, {MANIFEST: data})
    staging.target.remove([JOURNAL])
