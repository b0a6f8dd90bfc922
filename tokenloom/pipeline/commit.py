"""Commits a dataset: runs its exports, and writes its manifest, whose presence means "finished"."""

from copy import deepcopy
from typing import Any

from tokenloom.dataset.card import card
from tokenloom.dataset.manifest import CARD, Manifest
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import TokenloomError
from tokenloom.executors.shared import Engines
from tokenloom.pipeline.extras import code_files
from tokenloom.pipeline.output import Output
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.storage.checksums import SummedFolder
from tokenloom.terminal import plural


def commit(
    plan: Plan,
    manifest: Manifest,
    run: dict[str, Any],
    output: Output,
    engines: Engines,
    report: Reporter,
) -> None:
    """Put a staged dataset in the old one's place, or add exports to the one that is there.

    Whatever can refuse the new dataset does so before the old one is touched.
    """
    check_expectation(plan, manifest)
    is_new, has_card = not output.has_data, output.has_card
    due = [each for each in plan.exports if not output.has_export(each.name, each.fingerprint)]
    prefixes = tuple(f"export/{export.name}/" for export in due)
    output.refuse_clash(prefixes)
    data = Dataset(output.staged if is_new else plan.output, manifest)
    for export in due:
        export.check_data(data)

    files = {n: sums for n, sums in manifest["files"].items() if not n.startswith(prefixes)}
    manifest["files"], exports = files, run.setdefault("exports", {})
    for export in due:
        exports.pop(export.name, None)
    staying = None if is_new else deepcopy((manifest, run))
    staged = list(files) if is_new else []

    def add(folder: SummedFolder) -> None:
        files.update(folder.sums)
        staged.extend(folder.sums)

    if not has_card:
        (folder := SummedFolder(output.staged)).write(CARD, card(manifest))
        add(folder)
    for export in sorted(due, key=lambda export: export.code is not None):
        if export.code and is_new:
            # A user's exporter may record `data.path`, so the shards go to their place first.
            output.install(staged, files, None, engines)
            staged.clear()
            data, is_new = Dataset(plan.output, manifest), False
        folder = SummedFolder(output.staged, prefix := f"export/{export.name}/")
        export.write(data, folder, engines, report)
        report.say(f"export: {plural(len(folder.sums), 'file')} in {plan.output / prefix}")
        for name, source in code_files([export.code]).items():
            folder.write(name, source)
        add(folder)
        exports[export.name] = export.fingerprint
    output.install(staged, files, staying, engines)
    manifest["job"] = plan.description
    output.publish(manifest, run)


def check_expectation(plan: Plan, manifest: Manifest) -> None:
    expected = plan.job.expect.digest
    if expected and expected != manifest["digest"]:
        cause = (
            "A trial has another digest: add --set expect.digest=null."
            if plan.description.get("limit")
            else "The inputs, the steps or the tokenizer are not the ones that gave that digest."
        )
        raise TokenloomError(
            f"expect.digest: the job expects {expected}, but its result is {manifest['digest']}. "
            + cause
        )
