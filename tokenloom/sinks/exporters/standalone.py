"""Writes an export to a folder of its own, with `export.json` in place of a manifest.

While it is written, a journal lists the unrelated files that were there before, so that a rerun
after a crash can tell them from its own. They are never replaced.
"""

import json
from typing import Any

from tokenloom.dataset.export_record import EXPORT, EXPORT_FORMAT, ExportRecord, read_record
from tokenloom.dataset.manifest import SUMS
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError
from tokenloom.executors.shared import Engines
from tokenloom.progress import Reporter
from tokenloom.sinks.exporters.plan import PlannedExport
from tokenloom.storage.checksums import SummedFolder, sha256sums
from tokenloom.storage.location import TEMPORARY, Location, MissingFileError
from tokenloom.storage.lock import LOCK, lock
from tokenloom.terminal import some

_JOURNAL = ".unfinished-export.json"


def write_standalone(
    export: PlannedExport,
    data: Dataset,
    target: Location,
    overwrite: bool,
    engines: Engines,
    report: Reporter,
) -> ExportRecord:
    """Write `export` to `target`, unless that already holds the same export, complete."""
    identity = [data.digest, export.name, export.fingerprint]
    export.check_data(data)
    with lock(target, report.say) as confirm:
        present, old = target.files(), read_record(target)
        leftovers = [name for name in present if TEMPORARY.search(name)]
        journal = _read_journal(target)
        previous_files = {EXPORT, SUMS, *old["files"]} if old else set()
        foreign = present.keys() - {*previous_files, *leftovers, _JOURNAL, LOCK}
        previous_identity = [old["dataset"], old["exporter"], old["fingerprint"]] if old else None
        unfinished = foreign - set(journal["foreign"]) if journal else set()
        if journal and unfinished:
            foreign, previous_identity = foreign - unfinished, journal["identity"]
        if not overwrite:
            if previous_identity not in (None, identity):
                raise JobError(
                    f"{target} holds another export. "
                    "Choose another output, or pass --overwrite to replace it."
                )
            if old and not journal and _is_complete(old, present):
                report.say(f"{target} is up to date.")
                return old
            if not previous_identity and (
                shown := sorted(n for n in foreign if not n.startswith("."))
            ):
                raise JobError(
                    f"{target} holds other files ({some(shown)}). Choose an empty folder, "
                    "or pass --overwrite to write beside them."
                )
        for name in foreign & {EXPORT, SUMS}:
            raise JobError(f"{target / name} is in the way. Move it, or choose another output.")

        journal = {"identity": identity, "foreign": sorted(foreign)}
        (target / _JOURNAL).write(json.dumps(journal).encode())
        # The record goes last, so that a run killed in between still knows what to remove.
        target.remove([*(previous_files - {EXPORT}), *leftovers])
        target.remove(previous_files & {EXPORT})
        folder = SummedFolder(target, taken=frozenset({*foreign, EXPORT, SUMS, _JOURNAL, LOCK}))
        export.write(data, folder, engines, report)
        record = ExportRecord(
            format=EXPORT_FORMAT,
            dataset=data.digest,
            exporter=export.name,
            fingerprint=export.fingerprint,
            files=dict(sorted(folder.sums.items())),
        )
        text = json.dumps(record, indent=1).encode() + b"\n"
        confirm()
        (target / SUMS).write(sha256sums(record["files"], EXPORT, text))
        (target / EXPORT).write(text)
        target.remove([_JOURNAL])
    if strays := sorted(unfinished - folder.sums.keys()):
        report.warn(
            f"{target} also holds {some(strays)}, perhaps from an export that did not finish. "
            "Remove what a trainer should not read."
        )
    return record


def _is_complete(record: ExportRecord, present: dict[str, int]) -> bool:
    """Whether every file that `record` lists is present, with the right size."""
    sizes = (present.get(name) == file["size"] for name, file in record["files"].items())
    return SUMS in present and all(sizes)


def _read_journal(target: Location) -> dict[str, Any] | None:
    try:
        return json.loads((target / _JOURNAL).read())
    except (MissingFileError, ValueError):
        return None
