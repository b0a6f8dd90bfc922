"""The output folder of a run: whether it holds the job's dataset already, and what may be replaced."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenloom.config.describe import recorded_steps
from tokenloom.dataset.manifest import (
    CARD,
    INDEX,
    MANIFEST,
    REMOVED,
    RUN,
    Manifest,
    NotADatasetError,
    read_manifest,
)
from tokenloom.dataset.work import Work, WorkRecord, find_work
from tokenloom.errors import JobError, TokenloomError
from tokenloom.exports.plan import PlannedExport
from tokenloom.output.identity import JobIdentity, differences, refuse_vanished
from tokenloom.output.work import WorkFolder
from tokenloom.plan.places import DATA, Places
from tokenloom.progress import Reporter
from tokenloom.storage.checksums import SUMS
from tokenloom.storage.commit import OwnedFolder, read_json
from tokenloom.storage.location import TEMPORARY, Location
from tokenloom.storage.lock import LOCK
from tokenloom.storage.staging import Staging, staging_in
from tokenloom.storage.work_folder import contains
from tokenloom.store.folder import PARTS, RUNS, STORED
from tokenloom.terminal import some

_REMOVERS = 8


@dataclass(frozen=True)
class Built:
    """A dataset whose shards are written, in its output or in the staging folder."""

    manifest: Manifest
    run: dict[str, Any]
    """The content of run.json."""
    work: WorkRecord | None
    """None if the dataset was made earlier, and its work is not in the job's work folder."""


class OutputFolder:
    """The output folder of a job, as it was when this object was made."""

    def __init__(
        self, places: Places, job: JobIdentity, overwrite: bool, staging: Staging | None = None
    ) -> None:
        self.job = job
        self.folder = places.output
        self._store = places.store
        self._overwrite = overwrite
        self._staging = staging or Staging(self.folder)
        self.staged = self._staging.folder
        """Where to write the dataset's new files, under the names that they are to have."""
        self.work = WorkFolder(places.work, self.folder, self._staging.confirm)

        self.manifest: Manifest | None = None
        with suppress(NotADatasetError):
            self.manifest = read_manifest(self.folder)
        self.run: dict[str, Any] = read_json(self.folder / RUN, {}) if self.manifest else {}
        self.owned = OwnedFolder(self._staging, MANIFEST, self._listed(), derived=[INDEX])
        if self.manifest and self.owned.was_interrupted:
            # A run may have stopped between run.json, which names an export, and the manifest.
            files = self.manifest["files"]
            listed = {name.split("/")[1] for name in files if name.startswith("export/")}
            made = self.run.get("exports", {})
            self.run["exports"] = {name: made[name] for name in made if name in listed}

    def _listed(self) -> list[str] | None:
        """The files of the dataset that is there, if there is one."""
        if self.manifest:
            return [RUN, *self.manifest["files"]]
        sums = self.folder / SUMS
        if self._overwrite and "fingerprint" in read_json(self.folder / RUN, {}) and sums.exists():
            # The manifest is damaged, but the list of sums says what belonged to it.
            lines = sums.read().decode(errors="replace").splitlines()
            return [RUN, *(line.partition("  ")[2] for line in lines)]
        return None

    @cached_property
    def _found_work(self) -> Work | None:
        """What the run that made the dataset kept back from it."""
        return find_work(self.folder, self.manifest) if self.manifest else None

    @cached_property
    def _jobs(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The dataset's job and this one: whole, or without a work folder as they are published."""
        assert self.manifest
        if self._found_work:
            return self._found_work.record["job"], self.job.description
        return self.manifest["job"], self.job.published.job

    @cached_property
    def _differences(self) -> list[str]:
        return differences(*self._jobs, self.run.get("places"), self.job.places(self.folder))

    @cached_property
    def _is_current(self) -> bool:
        job = self.job
        manifest = self.manifest
        if not manifest or "removals" in manifest or self._differences:
            return False
        if "work" not in manifest:
            return False  # It holds private files, which a new run moves out.
        has_timed_out = any("timed_out" in source for source in manifest["sources"].values())
        if has_timed_out and recorded_steps(self._jobs[0]) != recorded_steps(self._jobs[1]):
            return False  # With other timeouts, those records get another try.
        if self.run.get("calls", {}).get("failed"):
            return False  # They get another try.
        if self.run.get("fingerprint") == job.fingerprint and self.run.get("opened") == job.opened:
            return True
        # A copy of the project or an upgrade changes the fingerprint, but not an expected digest.
        is_elsewhere = self.run.get("places") != job.places(self.folder)
        is_expected = manifest["digest"] == job.expected_digest
        return is_elsewhere and is_expected and job.has_same_sizes(manifest)

    @property
    def has_data(self) -> bool:
        """Whether it holds the dataset that the job would make, its card and exports aside."""
        if self._overwrite or not self._is_current:
            return False
        return self._are_whole(lambda name: name != CARD and not name.startswith("export/"))

    @property
    def has_card(self) -> bool:
        return self.has_data and CARD in self.owned.present and self._are_whole(lambda n: n == CARD)

    def has_export(self, export: PlannedExport) -> bool:
        if not self.has_data or self.run.get("exports", {}).get(export.name) != export.fingerprint:
            return False
        return self._are_whole(lambda name: name.startswith(f"export/{export.name}/"))

    def is_finished(self, exports: Iterable[PlannedExport]) -> bool:
        is_busy = self.owned.was_interrupted or LOCK in self.owned.present
        return self.has_card and all(map(self.has_export, exports)) and not is_busy

    def built(self) -> Built:
        """The dataset that is there, to add exports to."""
        assert self.manifest
        work = self._found_work
        if work and contains(self.work.folder, work.folder):
            return Built(self.manifest, self.run, work.record)
        return Built(self.manifest, self.run, None)

    def check(self, report: Reporter) -> None:
        """Refuse to touch what the user has not asked to have replaced."""
        if self._overwrite:
            self.owned.refuse_clash([MANIFEST, RUN, SUMS, CARD])
            return
        if self.has_data:
            self._refuse_edited_card()
            return
        if self.manifest:
            self._refuse_replacing(self.manifest)
        remedy = "Choose an empty folder, or pass --overwrite to write beside them."
        self.owned.refuse_foreign(remedy)
        self._refuse_edited_card()
        if self.manifest:
            report.say(f"{self.folder} is a trial, incomplete or out of date: making it again.")

    def _refuse_replacing(self, manifest: Manifest) -> None:
        """Raise unless a new run loses nothing that the dataset holds."""
        if "removals" in manifest:
            raise JobError(
                f"Documents were removed from {self.folder}, and a run would bring them back. Choose "
                f"another output, and give the job a copy of {self.folder / REMOVED} as its `exclude`."
            )
        # A trial is there to be replaced by the real run.
        is_its_trial = self._differences == ["limit"] and "limit" in manifest["job"]
        if self._differences and not is_its_trial:
            raise JobError(
                f"{self.folder} holds another job's dataset (they differ in "
                f"{some(self._differences)}). Choose another output, or pass --overwrite to replace it."
            )
        refuse_vanished(self.job, self.folder, manifest, self._found_work)
        if "work" in manifest and manifest["digest"] == self.job.expected_digest:
            raise JobError(
                f"{self.folder} has the digest that the job expects, but something that it was "
                "made from has changed. Pass --overwrite to make it again all the same."
            )

    def _refuse_edited_card(self) -> None:
        """The card is the one file of a dataset that people add to."""
        listed = self.manifest["files"].get(CARD) if self.manifest else None
        if not listed or CARD not in self.owned.present:
            return
        file = self.folder / CARD
        if hashlib.sha256(file.read()).hexdigest() != listed["sha256"]:
            raise JobError(
                f"{file} was edited, and this run would replace it. "
                "Move it out of the folder, or pass --overwrite."
            )

    def tidy(self, keep_parts: bool) -> None:
        """Remove what the run no longer needs, once the dataset is committed. Caches stay."""
        if not keep_parts:
            names = [name for name in self._store.files() if name.endswith(".part")]
            self._staging.confirm()
            # To free a local file's pages is work for the kernel, which threads share out.
            count = _REMOVERS if self._store.is_local else 1
            with ThreadPoolExecutor(count) as threads:
                list(threads.map(self._store.remove, (names[n::count] for n in range(count))))
        (self.work.folder / DATA).remove_tree()  # Also what a killed run has left.
        self.clear_leftovers()
        self.owned.finish()

    def clear_leftovers(self) -> None:
        """Remove the files that killed writes left, and the work folder's store if it is empty."""
        store = self.work.folder / PARTS
        files = {folder: folder.files() for folder in (self.folder, store)}
        self._staging.confirm()
        for folder, names in files.items():
            folder.remove(filter(TEMPORARY.search, names))
        if not any(STORED.fullmatch(name) for name in files[store] if not TEMPORARY.search(name)):
            (store / RUNS).remove_tree()
        if store.is_local:
            with suppress(OSError):
                os.rmdir(store.url)

    def _are_whole(self, is_chosen: Callable[[str], bool]) -> bool:
        files = self.manifest["files"] if self.manifest else {}
        return self.owned.has_whole({name: files[name] for name in filter(is_chosen, files)})


@contextmanager
def claim(
    places: Places, job: JobIdentity, scratch: Location, overwrite: bool, report: Reporter
) -> Iterator[OutputFolder]:
    """Lock the output and check that the run may write to it. A failed run leaves no `scratch`."""
    with staging_in(places.output, report.say) as staging:
        output = OutputFolder(places, job, overwrite, staging)
        output.check(report)
        with output.work.in_use():
            output.work.take_over_store()
            output.clear_leftovers()
            try:
                yield output
            except BaseException:
                with suppress(TokenloomError):
                    scratch.remove_tree()  # The run's own, even if it has lost the lock.
                    output.clear_leftovers()
                raise
