"""The output folder: who may write to it, which files in it are tokenloom's, and what may go.

A file is tokenloom's if the manifest lists it or, while there is none, the journal does. The journal
is written before the files that it names, so a run that is killed leaves none unaccounted for.
New files are written to a staging folder, and only `Output` moves them in.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from tokenloom.config.describe import steps_of
from tokenloom.dataset.manifest import (
    CARD,
    INDEX,
    MANIFEST,
    REMOVED,
    RUN,
    SUMS,
    Manifest,
    NotADatasetError,
    read_manifest,
)
from tokenloom.errors import JobError, TokenloomError
from tokenloom.executors.shared import Engines
from tokenloom.pipeline.identity import ELSEWHERE, differences, has_same_sizes, places_of
from tokenloom.pipeline.plan import DATA_FOLDER, WORK_FOLDER, Plan
from tokenloom.pipeline.store import RUNS, STORED
from tokenloom.pipeline.vanished import vanished
from tokenloom.progress import Reporter
from tokenloom.storage.checksums import sha256sums
from tokenloom.storage.location import TEMPORARY, MissingFileError
from tokenloom.storage.lock import LOCK
from tokenloom.storage.secrets import redact_all
from tokenloom.storage.staging import Staging, clear, staging_in
from tokenloom.terminal import some

JOURNAL = ".unsealed.json"


class Output:
    """The output folder of a plan, as it was when this object was made."""

    def __init__(self, plan: Plan, overwrite: bool, staging: Staging | None = None) -> None:
        self._plan, self.folder, self._overwrite = plan, plan.output, overwrite
        self._staging = staging or Staging(plan.output)
        self.staged = self._staging.folder
        """Where to write new files, under the names that they are to have."""
        self.manifest: Manifest | None = None
        with suppress(NotADatasetError):
            self.manifest = read_manifest(self.folder)
        self.run: dict[str, Any] = self._json(RUN, {}) if self.manifest else {}
        self._present = self.folder.files()
        self._ours: set[str] = set(self._json(JOURNAL, []))
        if self.manifest:
            self._ours |= {MANIFEST, RUN, SUMS, *self.manifest["files"]}
            if JOURNAL in self._present:
                # A run may have stopped between run.json, which names an export, and the manifest.
                listed = {
                    n.split("/")[1] for n in self.manifest["files"] if n.startswith("export/")
                }
                made = self.run.get("exports", {})
                self.run["exports"] = {name: made[name] for name in made if name in listed}
        elif overwrite and SUMS in self._present and "fingerprint" in self._json(RUN, {}):
            # The manifest is damaged, but the list of sums says what belonged to it.
            lines = (self.folder / SUMS).read().decode(errors="replace").splitlines()
            self._ours |= {MANIFEST, RUN, SUMS, *(line.partition("  ")[2] for line in lines)}

    @cached_property
    def _is_current(self) -> bool:
        plan, manifest = self._plan, self.manifest
        if not manifest or "removals" in manifest or differences(plan, manifest, self.run):
            return False
        has_timed_out = any("timed_out" in source for source in manifest["sources"].values())
        if has_timed_out and steps_of(manifest["job"]) != steps_of(plan.description):
            return False  # With other timeouts, those records get another try.
        if self.run.get("fingerprint") == plan.fingerprint:
            return True
        # A copy of the project or an upgrade changes the fingerprint, but not an expected digest.
        is_elsewhere = self.run.get("places") != places_of(plan)
        is_expected = manifest["digest"] == plan.job.expect.digest
        return is_elsewhere and is_expected and has_same_sizes(plan, manifest)

    @property
    def has_data(self) -> bool:
        """Whether it holds the dataset that the plan would make, its card and exports aside."""
        if self._overwrite or not self.manifest or not self._is_current:
            return False
        return SUMS in self._present and self._whole(
            lambda name: name != CARD and not name.startswith("export/")
        )

    @property
    def has_card(self) -> bool:
        return self.has_data and CARD in self._present and self._whole(lambda name: name == CARD)

    def has_export(self, name: str, fingerprint: str) -> bool:
        made = self.has_data and self.run.get("exports", {}).get(name) == fingerprint
        return made and self._whole(lambda file: file.startswith(f"export/{name}/"))

    @property
    def is_finished(self) -> bool:
        exported = all(self.has_export(e.name, e.fingerprint) for e in self._plan.exports)
        return self.has_card and exported and not {JOURNAL, LOCK} & self._present.keys()

    def check(self, report: Reporter) -> None:
        """Refuse to touch what the user has not asked to have replaced."""
        if self._overwrite:
            self.refuse_clash([MANIFEST, RUN, SUMS, CARD])
            return
        if self.has_data:
            self._refuse_edited_card()
            return
        if self.manifest and "removals" in self.manifest:
            raise JobError(
                f"Documents were removed from {self.folder}, and a run would bring them back. Choose "
                f"another output, and give the job a copy of {self.folder / REMOVED} as its `exclude`."
            )
        if self.manifest:
            differing = differences(self._plan, self.manifest, self.run)
            # Of the first release's datasets, a moved one that lacks a file looks like another's.
            may_have_moved = differing == [ELSEWHERE] and not isinstance(
                self.run.get("places"), list
            )
            if (may_have_moved or not differing) and (
                gone := vanished(self._plan, self.manifest, self.run)
            ):
                raise JobError(
                    f"{self.folder} was made from input that is now missing or empty: {some(gone)}. "
                    "Restore it, or pass --overwrite to make the dataset again without it."
                )
            # A trial is there to be replaced by the real run.
            if differing and (differing != ["limit"] or "limit" not in self.manifest["job"]):
                raise JobError(
                    f"{self.folder} holds another job's dataset (they differ in {some(differing)}). "
                    "Choose another output, or pass --overwrite to replace it."
                )
            if self.manifest["digest"] == self._plan.job.expect.digest:
                raise JobError(
                    f"{self.folder} has the digest that the job expects, but something that it was "
                    "made from has changed. Pass --overwrite to make it again all the same."
                )
        if foreign := [name for name in self._foreign() if not _is_hidden(name)]:
            raise JobError(
                f"{self.folder} holds other files ({some(foreign)}). Choose an empty folder, "
                "or pass --overwrite to write beside them."
            )
        self._refuse_edited_card()
        if self.manifest:
            report.say(f"{self.folder} is a trial, incomplete or out of date: making it again.")

    def install(
        self,
        staged: list[str],
        files: Collection[str],
        staying: tuple[Manifest, dict[str, Any]] | None,
        engines: Engines,
    ) -> None:
        """Move the `staged` files in, and remove those of tokenloom's that are not among `files`.

        No manifest may list a file while it changes. So the old one is first replaced by `staying`,
        the manifest and run.json of what is left untouched, or else removed.
        """
        staging, records = self._staging, {MANIFEST, RUN, SUMS}
        self.refuse_clash([*records, *staged])
        staging.flush(staged)
        self._ours |= {*records, *staged}
        staging.write({JOURNAL: json.dumps(sorted(self._ours)).encode()})
        if staying:
            self.publish(*staying)
        elif self._present.pop(MANIFEST, None) is not None:
            staging.remove([MANIFEST])
            (self.folder / INDEX).remove_tree()  # It holds the old dataset's text.
        wanted = {*files, *(records if staying else ())}
        unwanted = [name for name in self._present if self._is_ours(name) and name not in wanted]
        staging.remove(unwanted)
        for name in unwanted:
            del self._present[name]
        staging.move(staged, engines.run_copies)

    def publish(self, manifest: Manifest, run: dict[str, Any]) -> None:
        """Write the manifest, last, for files that are all in place."""
        manifest["files"] = dict(sorted(manifest["files"].items()))
        data, record = (
            json.dumps(n, indent=1).encode() + b"\n" for n in (manifest, redact_all(run))
        )
        sums = sha256sums(manifest["files"], MANIFEST, data)
        self._staging.write({SUMS: sums, RUN: record}, {MANIFEST: data})

    def refuse_clash(self, names: Collection[str]) -> None:
        """Refuse if these files, or with a final slash whole folders, would replace the user's."""
        # On some disks, readme.md is README.md.
        files, folders = set(map(str.lower, names)), tuple(n for n in names if n.endswith("/"))
        if clash := [n for n in self._foreign() if n.lower() in files or n.startswith(folders)]:
            raise JobError(
                f"{self.folder / clash[0]} is in the way, and tokenloom did not write it. "
                "Move it, or choose another output."
            )

    def _refuse_edited_card(self) -> None:
        """Of all the files that tokenloom writes, this is the one that people add to."""
        listed = self.manifest["files"].get(CARD) if self.manifest else None
        file = self.folder / CARD
        if (
            listed
            and CARD in self._present
            and hashlib.sha256(file.read()).hexdigest() != listed["sha256"]
        ):
            raise JobError(
                f"{file} was edited, and this run would replace it. "
                "Move it out of the folder, or pass --overwrite."
            )

    def tidy(self, keep_parts: bool) -> None:
        """Remove what the run no longer needs, once the dataset is committed. Caches stay."""
        if not keep_parts and not self._plan.job.parts:
            names = [name for name in self._plan.store.files() if name.endswith(".part")]
            self._staging.confirm()
            self.folder.remove(f"{WORK_FOLDER}/{name}" for name in names)
        (self.folder / DATA_FOLDER).remove_tree()  # Also what a killed run has left.
        self.clear_scratch()
        self.folder.remove([JOURNAL])

    def clear_scratch(self) -> None:
        clear(self.folder / WORK_FOLDER / "scratch", self._staging.confirm)
        files = self.folder.files()
        self.folder.remove([name for name in files if TEMPORARY.search(name)])
        work = [
            name.removeprefix(f"{WORK_FOLDER}/") for name in files if not TEMPORARY.search(name)
        ]
        if not any(map(STORED.fullmatch, work)):
            (self.folder / WORK_FOLDER / RUNS).remove_tree()
        if self.folder.is_local:
            with suppress(OSError):
                os.rmdir((self.folder / WORK_FOLDER).url)

    def _whole(self, chosen: Callable[[str], bool]) -> bool:
        files = self.manifest["files"] if self.manifest else {}
        return all(self._present.get(name) == files[name]["size"] for name in filter(chosen, files))

    def _is_ours(self, name: str) -> bool:
        parts = name.split("/")
        return name in self._ours or any("/".join(parts[:n]) + "/" in self._ours for n in (1, 2))

    def _foreign(self) -> list[str]:
        store = self._plan.store.url + "/"
        others = (name for name in self._present if not self._is_ours(name))
        return sorted(name for name in others if not (self.folder / name).url.startswith(store))

    def _json(self, name: str, default: Any) -> Any:
        try:
            return json.loads((self.folder / name).read())
        except (MissingFileError, ValueError):
            return default


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


@contextmanager
def claim(plan: Plan, overwrite: bool, report: Reporter) -> Iterator[Output]:
    """Lock the output and check that the run may write to it. A failed run leaves no scratch."""
    with staging_in(plan.output, report.say) as staging:
        output = Output(plan, overwrite, staging)
        output.check(report)
        output.clear_scratch()
        try:
            yield output
        except BaseException:
            with suppress(TokenloomError):
                plan.scratch.remove_tree()  # Its own, even if it has lost the lock.
                output.clear_scratch()
            raise
