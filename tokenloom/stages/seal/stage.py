"""Checks that the counts add up, runs the exports, and writes the manifest, last."""

import importlib.metadata
import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tokenloom.dataset import manifest as format
from tokenloom.dataset.card import card
from tokenloom.dataset.manifest import SKIPPED, Manifest, StreamEntry, split_of
from tokenloom.dataset.reader import Dataset
from tokenloom.engines.shared import Engines
from tokenloom.errors import TokenloomError
from tokenloom.progress import Reporter
from tokenloom.stages.encode.skipped import lines_of
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.order.stage import Layout
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.stages.seal.contamination import write_contamination
from tokenloom.stages.write.shard import WrittenShard
from tokenloom.stages.write.stage import Written
from tokenloom.storage.checksums import FileSum, SummedFolder, sha256sums
from tokenloom.storage.secrets import redact_all
from tokenloom.storage.working_directory import working_directory
from tokenloom.terminal import plural
from tokenloom.udf.code import Code

_LIBRARIES = ("tokenloom", "tokenizers", "tiktoken", "gigatoken", "numpy", "pyarrow")


def make_manifest(
    plan: Plan, parts: Parts, layout: Layout, written: Written, output: Output
) -> Manifest:
    files = {name: total for shard in written.shards for name, total in shard.files.items()}
    folder, benchmarks = SummedFolder(plan.output), {}
    if parts.items is not None:
        output.announce([format.CONTAMINATION])
        benchmarks = write_contamination(plan, parts.summaries, parts.items, folder)
    manifest = Manifest(
        format=format.FORMAT,
        format_version=format.FORMAT_VERSION,
        digest="",
        job=plan.description,
        versions={name: importlib.metadata.version(name) for name in _LIBRARIES},
        tokenizer=plan.tokenizer.describe(),
        seq_len=plan.job.pack.seq_len,
        arrays=parts.arrays,
        columns=[name for name in parts.kept if name != format.FINAL_TEXT],
        sources=parts.sources,
        benchmarks=benchmarks,
        streams=_streams(layout, written.shards, plan.job.pack.seq_len),
        files=files | written.others | folder.sums | _write_extras(plan, parts, output),
    )
    manifest["digest"] = format.digest_of(manifest)
    if problems := format.miscounts(manifest):
        raise TokenloomError(f"{problems[0]} This is a bug in tokenloom; nothing was sealed.")
    return manifest


def seal(
    plan: Plan,
    manifest: Manifest,
    run: dict[str, Any],
    output: Output,
    engines: Engines,
    report: Reporter,
) -> None:
    """Also adds exports to a dataset that is sealed already."""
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
        for name, source in _code_files([export.code]).items():
            folder.write(name, source)
        manifest["files"] |= folder.sums
        exports[export.name] = export.fingerprint
    manifest["job"] = plan.description
    _publish(plan, manifest, run, output)


def check_expectation(plan: Plan, manifest: Manifest) -> None:
    expected = plan.job.expect.digest
    if expected and expected != manifest["digest"]:
        raise TokenloomError(
            f"expect.digest: the job expects {expected}, but its result is {manifest['digest']}. "
            "The inputs, the steps or the tokenizer are not the ones that gave that digest."
        )


def warn_of_empty_streams(plan: Plan, manifest: Manifest, report: Reporter) -> None:
    documents = sum(stream["documents"] for stream in manifest["streams"].values())
    if not documents:
        report.warn(
            "no document was kept. The counts say why; check the steps and the text column."
        )
        return
    for name, stream in manifest["streams"].items():
        if stream["documents"]:
            continue
        split = split_of(name)
        if fraction := plan.job.splits.get(split):
            flag = "--valid, or " if split == "valid" else ""
            remedy = (
                f"a share of {fraction:g} is too small for {plural(documents, 'document')}. "
                f"Raise it with {flag}--set splits.{split}=FRACTION, or add data"
            )
        else:
            remedy = "its documents were dropped or went to other splits. Check the job's quotas and splits"
        report.warn(f"{name} is empty: {remedy}.")


def _streams(
    layout: Layout, shards: list[WrittenShard], seq_len: int | None
) -> dict[str, StreamEntry]:
    by_stream = defaultdict(list)
    for planned, shard in zip(layout.shards, shards, strict=True):
        by_stream[planned.stream].append(shard)
    streams = {}
    for name, (_, tokens) in layout.totals.items():
        own = by_stream[name]
        # From what the shards received, so that the check of the sums can fail.
        counts = sum((shard.counts for shard in own), Counter[str]())
        size = sum(shard.entry["size"] for shard in own)
        streams[name] = StreamEntry(
            documents=counts["documents"],
            tokens=counts["tokens"],
            rows=size // seq_len if seq_len else 0,
            padding=size - tokens,
            pieces=sum(shard.entry["documents"] for shard in own),
            cut=counts["cut"],
            truncated=counts["truncated"],
            truncated_tokens=counts["truncated_tokens"],
            shards=[shard.entry for shard in own],
        )
    return streams


def _write_extras(plan: Plan, parts: Parts, output: Output) -> dict[str, FileSum]:
    """The tokenizer, the code that made the documents, and the list of skipped records."""
    files = {f"tokenizer/{name}": data for name, data in plan.tokenizer.files.items()}
    for source, recipe in zip(plan.job.sources, plan.recipes, strict=True):
        for name, template in getattr(recipe.masking, "templates", {}).items():
            files[f"tokenizer/templates/{source.name}.{name}.jinja"] = template.encode()
    steps = [step.code for recipe in plan.recipes for step in recipe.steps]
    files |= _code_files([*steps, *(inputs.code for inputs in plan.inputs)])
    any_skipped = any(summary.skipped for summary in parts.summaries)
    output.announce([*files, *[SKIPPED] * any_skipped])
    folder = SummedFolder(plan.output)
    for name, data in files.items():
        folder.write(name, data)
    if any_skipped:
        with folder.create(SKIPPED) as file:
            for line in lines_of(plan, parts.summaries):
                file.write(line)
    return folder.sums


def _code_files(codes: list[Code | None]) -> dict[str, bytes]:
    """Named as from the working directory, or else from the folder that holds them all."""
    code = {path: source for each in codes if each for path, source in each.files.items()}
    root = Path(working_directory())
    if not all(path.is_relative_to(root) for path in code):
        root = Path(os.path.commonpath([path.parent for path in code]))
    return {f"code/{path.relative_to(root)}": source for path, source in code.items()}


def _publish(plan: Plan, manifest: Manifest, run: dict[str, Any], output: Output) -> None:
    manifest["files"] = dict(sorted(manifest["files"].items()))
    data = json.dumps(manifest, indent=1).encode() + b"\n"
    output.confirm()
    (plan.output / format.SUMS).write(sha256sums(manifest["files"], format.MANIFEST, data))
    (plan.output / format.RUN).write(json.dumps(redact_all(run), indent=1).encode() + b"\n")
    (plan.output / format.MANIFEST).write(data)
