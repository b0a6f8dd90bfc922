"""The one way in which tokenloom replaces the files of a folder: a dataset, an export or a work folder.

A folder has a *record*, such as `manifest.json`, that lists its files. A file is tokenloom's if the
record lists it or the journal does, and no other file is ever removed or replaced. A commit:

1. flushes the staged files, and writes a journal that names them and all the old ones;
2. removes the old record, since no record may list a file while it changes;
3. removes the old files that are no longer wanted, and moves the staged ones in;
4. writes the new record, and removes the journal.

So wherever a run is killed, the record is either absent or right, and the next run can tell every
file that was left from the user's.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenloom.errors import JobError
from tokenloom.storage.checksums import SUMS, FileSum, sha256sums
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.lock import LOCK
from tokenloom.storage.staging import RUN_HERE, Run, Staging
from tokenloom.terminal import some

JOURNAL = ".unsealed.json"


@dataclass(frozen=True)
class Seal:
    """What marks a folder as finished."""

    record: Mapping[str, Any]
    """The content of the record. Its key `files` lists the folder's files."""
    unlisted: Mapping[str, Any] = field(default_factory=dict)
    """The content of JSON files that are written with the record and have no checksum."""


class OwnedFolder:
    """The files of a folder, as they were when this object was made, and which are tokenloom's.

    Args:
        staging: The way to change the folder.
        record: The name of its record.
        listed: The files that the record vouches for, or None if there is no record.
        derived: Subfolders that are made from those files, and go when the record does.
    """

    def __init__(
        self,
        staging: Staging,
        record: str,
        listed: Iterable[str] | None,
        derived: Collection[str] = (),
    ) -> None:
        self.location = staging.target
        self.staged = staging.folder
        """Where to write new files, under the names that they are to have."""
        self.present = self.location.files()
        """The size of each file, by its name."""
        self._staging = staging
        self._record = record
        self._derived = derived
        self._ours: set[str] = set(read_json(self.location / JOURNAL, []))
        if listed is not None:
            self._ours |= {record, SUMS, *listed}

    @property
    def was_interrupted(self) -> bool:
        """Whether a commit began here and did not end."""
        return JOURNAL in self.present

    def has_whole(self, files: Mapping[str, FileSum]) -> bool:
        """Whether all these files are there with their sizes, and the list of checksums too."""
        return SUMS in self.present and all(
            self.present.get(name) == file["size"] for name, file in files.items()
        )

    def refuse_foreign(self, remedy: str) -> None:
        """Refuse a folder in which the user has files of their own. Hidden ones do not count."""
        shown = [name for name in self._foreign() if not _is_hidden(name)]
        if shown:
            raise JobError(f"{self.location} holds other files ({some(shown)}). {remedy}")

    def refuse_clash(self, names: Collection[str]) -> None:
        """Refuse if these files, or with a final slash whole folders, would replace the user's."""
        files = {name.lower() for name in names}  # On some disks, readme.md is README.md.
        folders = tuple(name for name in names if name.endswith("/"))
        for name in self._foreign():
            if name.lower() in files or name.startswith(folders):
                raise JobError(
                    f"{self.location / name} is in the way, and tokenloom did not write it. "
                    "Move it, or choose another output."
                )

    def commit(self, seal: Seal, run: Run = RUN_HERE) -> None:
        """Replace all of tokenloom's files by the staged ones that `seal` lists."""
        files = list(seal.record["files"])
        self.install(files, files, run, also=seal.unlisted)
        self.seal(seal)
        self.finish()

    def install(
        self,
        staged: list[str],
        wanted: Collection[str],
        run: Run = RUN_HERE,
        also: Collection[str] = (),
        meanwhile: Seal | None = None,
    ) -> None:
        """Move the `staged` files in, and remove those of tokenloom's that are not `wanted`.

        Args:
            run: Runs the tasks that copy files within an object store.
            also: The unlisted files that the seal will bring.
            meanwhile: A seal for the files that stay untouched, so that they stay readable.
        """
        sealing = {self._record, SUMS, *also}
        reserved = {JOURNAL, LOCK, *sealing}.intersection(staged)
        if reserved:
            raise JobError(
                f"{self.location / min(reserved)} is in the way: tokenloom needs that name itself."
            )
        self.refuse_clash([*sealing, *staged])
        self._staging.flush(staged)
        self._ours |= {*sealing, *staged}
        self._staging.write({JOURNAL: json.dumps(sorted(self._ours)).encode()})

        staying = set(wanted)
        if meanwhile:
            self.seal(meanwhile)
            staying |= sealing
        elif self._record in self.present:
            self._remove([self._record])
            for name in self._derived:
                (self.location / name).remove_tree()
        self._remove([name for name in self.present if self._is_ours(name) and name not in staying])
        self._staging.move(staged, run)

    def seal(self, seal: Seal) -> None:
        """Write the record, last, for files that are all in place."""
        files = dict(sorted(seal.record["files"].items()))
        record = _as_json({**seal.record, "files": files})
        first = {name: _as_json(content) for name, content in seal.unlisted.items()}
        first[SUMS] = sha256sums(files, self._record, record)
        self._staging.write(first, {self._record: record})

    def finish(self) -> None:
        self.location.remove([JOURNAL])

    def _remove(self, names: list[str]) -> None:
        self._staging.remove(names)
        for name in names:
            del self.present[name]

    def _is_ours(self, name: str) -> bool:
        """A name with a final slash stands for a whole folder."""
        parts = name.split("/")
        return name in self._ours or any("/".join(parts[:n]) + "/" in self._ours for n in (1, 2))

    def _foreign(self) -> list[str]:
        return sorted(name for name in self.present if not self._is_ours(name))


def read_json(file: Location, default: Any) -> Any:
    """The content of a small JSON file, or `default` if it is missing or damaged."""
    try:
        return json.loads(file.read())
    except (MissingFileError, ValueError):
        return default


def _as_json(content: Any) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))
