"""Commits a dataset: runs its exports, and writes its manifest, whose presence means "finished"."""

import json
from typing import Any

from tokenloom.dataset import manifest as format
from tokenloom.dataset.card import card
from tokenloom.dataset.manifest import Manifest, split_of
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import TokenloomError
from tokenloom.executors.shared import Engines
from tokenloom.pipeline.extras import code_files
from tokenloom.pipeline.output import Output
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.sinks.overflow import TOO_LONG
from tokenloom.storage.checksums import SummedFolder, sha256sums
from tokenloom.storage.secrets import redact_all
from tokenloom.terminal import plural


def commit(
    plan: Plan,
    manifest: Manifest,
    run: dict[str, Any],
    output: Output,
    engines: Engines,
    report: Reporter,
) -> None:
    """Also adds exports to a dataset that was committed by an earlier run."""
    check_expectation(plan, manifest)
    if not output.has_card:
        output.announce([format.CARD])
        folder = SummedFolder(plan.output)
        folder.write(format.CARD, card(manifest))
        manifest["files"] |= folder.sums
    exports = run.setdefault("exports", {})
    data = Dataset(plan.output, manifest)
    due = [each for each in plan.exports if not output.has_export(each.name, each.fingerprint)]
    for export in due:
        export.check_data(data)
    for export in due:
        prefix = f"export/{export.name}/"
        output.announce([prefix])
        if stale := output.below(prefix):
            manifest["files"] = {
                n: s for n, s in manifest["files"].items() if not n.startswith(prefix)
            }
            exports.pop(export.name, None)
            _publish(plan, manifest, run, output)
            output.remove(stale)
        folder = SummedFolder(plan.output, prefix)
        export.write(data, folder, engines, report)
        report.say(f"export: {plural(len(folder.sums), 'file')} in {plan.output / prefix}")
        for name, source in code_files([export.code]).items():
            folder.write(name, source)
        manifest["files"] |= folder.sums
        exports[export.name] = export.fingerprint
    manifest["job"] = plan.description
    _publish(plan, manifest, run, output)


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


def warn_of_losses(plan: Plan, manifest: Manifest, report: Reporter) -> None:
    """Point out drops that the job did not ask for, and streams that are empty."""
    for name, source in manifest["sources"].items():
        if plan.job.pack.overflow == "auto" and (count := source["dropped"].get(TOO_LONG)):
            report.warn(
                f"{name}: dropped {plural(count, 'record')} too long for a row, since to split would "
                "part an answer from its question. Raise pack.seq_len, or set pack.overflow."
            )
    if not any(stream["documents"] for stream in manifest["streams"].values()):
        report.warn(
            "no document was kept. The counts say why; check the steps and the text column."
        )
        return
    for name, stream in manifest["streams"].items():
        if stream["documents"]:
            continue
        split = split_of(name)
        if fraction := plan.job.splits.get(split):
            records = sum(source["kept"] for source in manifest["sources"].values())
            remedy = (
                f"a share of {fraction:g} is too small for {plural(records, 'record')}. "
                f"Raise it with --set splits.{split}=FRACTION, or add data"
            )
        else:
            remedy = "its documents were dropped or went to other splits. Check the job's quotas and splits"
        report.warn(f"{name} is empty: {remedy}.")


def _publish(plan: Plan, manifest: Manifest, run: dict[str, Any], output: Output) -> None:
    manifest["files"] = dict(sorted(manifest["files"].items()))
    data = json.dumps(manifest, indent=1).encode() + b"\n"
    output.confirm()
    (plan.output / format.SUMS).write(sha256sums(manifest["files"], format.MANIFEST, data))
    (plan.output / format.RUN).write(json.dumps(redact_all(run), indent=1).encode() + b"\n")
    (plan.output / format.MANIFEST).write(data)
