"""Writes an export to a folder of its own, with `export.json` in place of a manifest.

The export is staged, and replaces an older one only when it is whole. While files are moved, a
journal lists them, so that a rerun after a crash can tell them from the user's.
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
from tokenloom.storage.location import Location, MissingFileError
from tokenloom.storage.lock import LOCK
from tokenloom.storage.staging import staging_in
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
    identity = _identity(data.digest, export.name, export.fingerprint)
    export.check_data(data)
    with staging_in(target, report.say) as staging:
        present, old, journal = target.files(), read_record(target), _read_journal(target)
        ours = {*journal.get("files", ()), *((EXPORT, SUMS, *old["files"]) if old else ())}
        foreign = present.keys() - ours
        previous_identity = journal.get("identity")
        if old:
            previous_identity = _identity(old["dataset"], old["exporter"], old["fingerprint"])
        if not overwrite:
            if previous_identity not in (None, identity):
                raise JobError(
                    f"{target} holds another export. "
                    "Choose another output, or pass --overwrite to replace it."
                )
            is_current = old and old["fingerprint"] == export.fingerprint
            if old and is_current and not journal and _is_complete(old, present):
                report.say(f"{target} is up to date.")
                return old
            if not previous_identity and (
                shown := sorted(n for n in foreign if not n.startswith("."))
            ):
                raise JobError(
                    f"{target} holds other files ({some(shown)}). Choose an empty folder, "
                    "or pass --overwrite to write beside them."
                )
        _refuse_clash(target, foreign & {EXPORT, SUMS})

        folder = SummedFolder(staging.folder)
        export.write(data, folder, engines, report)
        files = dict(sorted(folder.sums.items()))
        _refuse_clash(target, files.keys() & {*foreign, EXPORT, SUMS, _JOURNAL, LOCK})
        record = ExportRecord(
            format=EXPORT_FORMAT,
            dataset=data.digest,
            exporter=export.name,
            fingerprint=export.fingerprint,
            files=files,
        )
        staging.flush(files)
        journal = {"identity": identity, "files": sorted({*ours, *files, EXPORT, SUMS})}
        staging.write({_JOURNAL: json.dumps(journal).encode()})
        staging.remove([EXPORT] if EXPORT in present else [])
        staging.remove(sorted((ours & present.keys()) - {EXPORT, *files}))
        staging.move(list(files), engines.run_copies)
        text = json.dumps(record, indent=1).encode() + b"\n"
        staging.write({SUMS: sha256sums(files, EXPORT, text)}, {EXPORT: text})
        target.remove([_JOURNAL])
    return record


def _identity(digest: str, exporter: str, fingerprint: str) -> list[str]:
    """What makes two exports the same one. An older layout of it is replaced without asking."""
    return [digest, exporter, fingerprint.partition(".")[0]]


def _refuse_clash(target: Location, names: set[str]) -> None:
    if names:
        raise JobError(f"{target / min(names)} is in the way. Move it, or choose another output.")


def _is_complete(record: ExportRecord, present: dict[str, int]) -> bool:
    """Whether every file that `record` lists is present, with the right size."""
    sizes = (present.get(name) == file["size"] for name, file in record["files"].items())
    return SUMS in present and all(sizes)


def _read_journal(target: Location) -> dict[str, Any]:
    try:
        return json.loads((target / _JOURNAL).read())
    except (MissingFileError, ValueError):
        return {}
