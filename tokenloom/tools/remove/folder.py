"""The folder that `remove` writes: what may be in it beforehand, and how files get there."""

import os
from contextlib import suppress

from tokenloom.dataset.manifest import (
    INDEX,
    MANIFEST,
    RUN,
    NotADatasetError,
    damaged,
    read_manifest,
)
from tokenloom.errors import JobError
from tokenloom.storage.commit import OwnedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.staging import Staging
from tokenloom.storage.work_folder import contains


def check_apart(old: Location, new: Location) -> None:
    if contains(old, new) or contains(new, old):
        raise JobError(f"-o: remove never changes {old}. Name a folder that is apart from it.")


def replaceable(folder: Location, overwrite: bool, staging: Staging | None = None) -> OwnedFolder:
    """The folder, if all that it holds may go: a killed run's files, or with `overwrite` a dataset."""
    listed = None
    with suppress(NotADatasetError):
        listed = [RUN, *read_manifest(folder)["files"]]
    if listed and not overwrite:
        raise JobError(f"{folder} holds a dataset. Choose another output, or pass --overwrite.")
    owned = OwnedFolder(staging or Staging(folder), MANIFEST, listed, derived=[INDEX])
    owned.refuse_foreign("Choose an empty folder.")
    return owned


def carry_over(source: Location, target: Location, size: int) -> None:
    """A hard link if that can be, since no file of a dataset is ever changed in place. Else a copy."""
    if source.is_local and target.is_local:
        with suppress(OSError):
            if os.path.getsize(source.url) != size:
                raise damaged(source)
            os.makedirs(os.path.dirname(target.url), exist_ok=True)
            return os.link(os.path.realpath(source.url), target.url)
    return source.copy(target, size)
