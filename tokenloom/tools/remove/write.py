"""Writes the new dataset and its work folder: the shards that change, and the files that carry over."""

import copy
import json
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.api import Dataset, open_dataset
from tokenloom.arrays import column
from tokenloom.config.sections import ExportConfig
from tokenloom.dataset import manifest as format
from tokenloom.dataset.card import card
from tokenloom.dataset.joined import records_view
from tokenloom.dataset.manifest import CONTAMINATION, Manifest, Removal
from tokenloom.dataset.scores import read_scores, without_samples
from tokenloom.dataset.shards import REQUESTS
from tokenloom.dataset.work import (
    CODE,
    SAMPLES,
    SCORES,
    SKIPPED,
    Work,
    WorkRecord,
    code_hash,
    identity_of,
    json_lines,
)
from tokenloom.errors import JobError, TokenloomError
from tokenloom.executors.choose import EngineChoice, Engines
from tokenloom.exports.plan import PlannedExport, plan_exports
from tokenloom.output.dropped import write_places
from tokenloom.output.work import WorkFolder, named_store
from tokenloom.plan.publish import Published
from tokenloom.progress import Reporter
from tokenloom.search.parallel import on_each
from tokenloom.storage.checksums import SummedFolder, parquet_file
from tokenloom.storage.commit import OwnedFolder, Seal, read_json
from tokenloom.storage.location import Location
from tokenloom.storage.roots import Roots
from tokenloom.storage.staging import Staging, staging_in
from tokenloom.storage.work_folder import contains, default_work_folder, way_to
from tokenloom.terminal import one_line
from tokenloom.tools.remove.choose import Chosen
from tokenloom.tools.remove.listing import removed_list
from tokenloom.tools.remove.records import REASON, copy_records, lacks_records, lost_records
from tokenloom.tools.remove.shards import Count, Rewriter, shard_changes

_NAMES = ("file", "matched_file")


def remove_documents(
    data: Dataset,
    choose: Callable[[], Chosen],
    output: Location,
    overwrite: bool,
    choice: EngineChoice,
    report: Reporter,
) -> Dataset:
    """Write `data` without some documents, and open the result. `output` is checked first."""
    if contains(data.folder, output) or contains(output, data.folder):
        raise JobError(
            f"-o: remove never changes {data.path}. Name a folder that is apart from it."
        )
    _replaceable(output, overwrite)
    chosen = choose()
    if not chosen.entries:
        raise TokenloomError(f"No document of {data.path} matches, so nothing was written.")

    manifest = copy.deepcopy(data.manifest)
    view = records_view(data)
    records = lost_records(view, chosen, choice, report)
    manifest["format_version"] = format.REMOVALS_VERSION
    left_out = (*SAMPLES, CODE, format.CARD, "export/")
    manifest["files"] = {n: f for n, f in manifest["files"].items() if not n.startswith(left_out)}
    run = read_json(data.folder / format.RUN, {})
    work = data.work
    place = _work_folder_for(data, output)

    with staging_in(output, report.say) as staging:
        owned = _replaceable(output, overwrite, staging)
        folder = SummedFolder(owned.staged)
        rewriter = partial(Rewriter, data, chosen.hashes, owned.staged)
        changes = shard_changes(data, chosen, choice, report)
        lost = Counter[Count]()
        for change, (entry, sums, counts) in on_each("write", rewriter, changes, choice, report):
            manifest["streams"][change.stream]["shards"][change.number] = entry
            folder.sums |= sums
            lost.update(counts)
        removal = _subtract(manifest, data.manifest, chosen, lost, records)
        manifest.setdefault("removals", []).append(removal)
        name = f"{format.DROPPED_RECORDS}removed-{len(manifest['removals'])}.parquet"
        write_places(folder, name, [records])
        folder.write(format.REMOVED, removed_list(view, chosen))
        if spreads := read_scores(data.folder, data.manifest, None):
            folder.write(SCORES, without_samples(spreads))
        unchanged = manifest["files"].keys() - folder.sums.keys()
        with ThreadPoolExecutor(REQUESTS) as threads:
            list(threads.map(partial(_carry_over, data, owned.staged), unchanged))
        manifest["files"] |= folder.sums
        if not data.reader.has_tokens:
            _drop_empty_shards(manifest)
        if work and "work" not in manifest:
            manifest, work = _upgrade(manifest, work, owned.staged)
            run = {key: value for key, value in run.items() if key not in ("hosts", "inputs")}
            run["machines"] = len(work.record["hosts"])
        manifest["digest"] = format.digest_of(manifest)
        if problems := format.miscounts(manifest):
            raise TokenloomError(
                f"{problems[0]} This is a bug in tokenloom; nothing was committed."
            )
        job = work.record["job"] if work else manifest["job"]
        exports = _export(Dataset(owned.staged, manifest), job, choice, report)
        folder.write(format.CARD, card(manifest))
        manifest["files"][format.CARD] = folder.sums[format.CARD]

        if place:
            new_work = WorkFolder(place, output, staging.confirm)
            with new_work.in_use():
                new_work.take_over_store()
                if work:
                    record = _stage_work(work, manifest, new_work)
                    new_work.commit(record, list(record["files"]))
        owned.commit(Seal(manifest, {format.RUN: run}))
    new = open_dataset(output.url, storage_options=output.options)
    for export, files in exports:
        export.print_settings(new, output / f"export/{export.name}", files.written(), report)
    copy_records(data, new)
    if lacks_records(data):
        report.warn(
            f"{data.path} has no work folder, so removed.txt knows the documents only by their words. "
            "A record can come back if other steps make much else of it. To prevent that, run its "
            "job again with --overwrite first, which makes one."
        )
    return new


def _subtract(
    manifest: Manifest, parent: Manifest, chosen: Chosen, lost: Counter[Count], records: pa.Table
) -> Removal:
    """Take what the shards have `lost`, and the lost `records`, out of the manifest's counts."""
    firsts = (column(entries, "offset") == 0 for entries in chosen.entries.values())
    documents = sum(int(each.sum()) for each in firsts)
    removal = Removal(parent=parent["digest"], records=len(records), documents=documents, tokens=0)
    contents = format.stream_contents(parent)
    removal["streams"] = {name: contents[name] for name, _ in sorted(chosen.entries)}
    for (name, source_name, what), count in lost.items():
        stream = manifest["streams"][name]
        stream[what] -= count
        if what != "pieces":
            manifest["sources"][source_name][what] -= count
        if what == "tokens":
            removal["tokens"] += count
            stream["padding"] += count
            stream["removed"] = stream.get("removed", 0) + count
    for name, count in Counter(records["source"].to_pylist()).items():
        source = manifest["sources"][name]
        source["kept"] -= count
        dropped = Counter(source["dropped"]) + Counter({REASON: count})
        source["dropped"] = dict(sorted(dropped.items()))
    return removal


def _drop_empty_shards(manifest: Manifest) -> None:
    """Drop the empty shards of a dataset of documents: they hold no place, and `datasets` fails on them."""
    for stream in manifest["streams"].values():
        for shard in (shard for shard in stream["shards"] if not shard["documents"]):
            del manifest["files"][format.shard_files(shard["name"], {})[0]]
        stream["shards"] = [shard for shard in stream["shards"] if shard["documents"]]


def _export(
    data: Dataset, job: dict[str, Any], choice: EngineChoice, report: Reporter
) -> list[tuple[PlannedExport, SummedFolder]]:
    """Make the job's built-in exports again. A manifest may be anyone's, so it runs no code."""
    made = []
    with Engines(choice, report) as engines:
        for keys in job.get("export", ()):
            if not keys["format"].isalpha():
                report.warn(
                    f"the export {one_line(keys['format'])} is left out. Make it with `tokenloom export`."
                )
                continue
            options = {name: value for name, value in keys["options"].items() if name != "md5"}
            config = ExportConfig(format=keys["format"], options=options)
            [export] = plan_exports([config], data.reader.has_tokens, data.reader.has_pairs)
            folder = SummedFolder(data.folder, f"export/{export.name}/")
            export.write(data, folder, engines, report)
            data.manifest["files"] |= folder.sums
            made.append((export, folder))
    return made


def _replaceable(folder: Location, overwrite: bool, staging: Staging | None = None) -> OwnedFolder:
    """The folder, if all that it holds may go: a killed run's files, or with `overwrite` a dataset."""
    listed = None
    with suppress(format.NotADatasetError):
        listed = [format.RUN, *format.read_manifest(folder)["files"]]
    if listed and not overwrite:
        raise JobError(f"{folder} holds a dataset. Choose another output, or pass --overwrite.")
    owned = OwnedFolder(staging or Staging(folder), format.MANIFEST, listed, derived=[format.INDEX])
    owned.refuse_foreign("Choose an empty folder.")
    return owned


def _carry_over(data: Dataset, staged: Location, name: str) -> None:
    """Make a hard link, or else a copy. A link is safe, since no dataset's file is changed in place."""
    source = data.folder / name
    target = staged / name
    size = data.manifest["files"][name]["size"]
    if source.is_local and target.is_local:
        with suppress(OSError):
            if os.path.getsize(source.url) != size:
                raise format.damaged(source)
            os.makedirs(os.path.dirname(target.url), exist_ok=True)
            return os.link(os.path.realpath(source.url), target.url)
    return source.copy(target, size)


def _work_folder_for(data: Dataset, output: Location) -> Location | None:
    """Beside the new dataset, unless the old one's job chose another place: then it is beside that."""
    old = data.work.folder if data.work else data.folder
    if old in (data.folder, default_work_folder(data.folder)):
        return default_work_folder(output)
    return replace(old, url=f"{old.url}-{output.url.rpartition('/')[2]}")


def _stage_work(old: Work, manifest: Manifest, new: WorkFolder) -> WorkRecord:
    """Stage the new work folder without samples, which may be copies or raw pages of removed texts."""
    folder = SummedFolder(new.staged)
    for name in old.code:
        folder.write(f"{CODE}{name}", (old.folder / f"{CODE}{name}").read())
    if SKIPPED in old.record["files"]:
        with folder.create(SKIPPED) as file:
            for line in old.lines(SKIPPED):
                line |= {"file": old.roots.hide(line["file"]), "excerpt": ""}
                file.write(json.dumps(line).encode() + b"\n")
    store = named_store(old.folder)
    way = way_to(new.folder, store) if store else None
    return {**old.record, "store": way, "dataset": identity_of(manifest), "files": folder.sums}


def _upgrade(manifest: Manifest, work: Work, staged: Location) -> tuple[Manifest, Work]:
    """Make the copy of a dataset from before work folders as safe to publish as any other.

    Takes the roots out of the staged files. Returns the manifest to publish, and what it leaves out.
    """
    files = manifest["files"]
    tables = [name for name in files if name.endswith(".parquet")]
    names = {table: _file_names(staged / table, files[table]["size"]) for table in tables}
    matches = list(json_lines(staged, files, CONTAMINATION))
    published = Published(
        manifest["job"],
        {},
        sorted(set().union(*names.values())),
        sorted({*manifest["benchmarks"], *(match["item_file"] for match in matches)}),
    )

    folder = SummedFolder(staged)
    for table in tables:
        if any(published.roots.hide(name) != name for name in names[table]):
            _rename_files(staged / table, published.roots, folder, table)
    if CONTAMINATION in files:
        folder.write(CONTAMINATION, b"".join(_match_line(each, published) for each in matches))
    files |= folder.sums

    manifest = published.manifest(manifest)
    manifest["work"] = {"code": code_hash(work.record["files"]), "upgraded": True}
    record = work.record.copy()
    record["roots"] = dict(published.roots.prefixes)
    record["withheld"] = dict(published.roots.withheld)
    return manifest, replace(work, record=record)


def _file_names(table: Location, size: int) -> set[str]:
    with table.open(size) as file:
        parquet = pq.ParquetFile(file)
        columns = parquet.read([name for name in _NAMES if name in parquet.schema_arrow.names])
    return {name for column in columns.columns for name in column.unique().to_pylist()}


def _rename_files(table: Location, roots: Roots, folder: SummedFolder, name: str) -> None:
    old = pq.ParquetFile(pa.BufferReader(table.read()))
    with parquet_file(folder, name) as write:
        for group in map(old.read_row_group, range(old.num_row_groups)):
            for number, field in enumerate(group.schema):
                if field.name in _NAMES:
                    hidden = [roots.hide(each) for each in group[field.name].to_pylist()]
                    group = group.set_column(number, field, pa.array(hidden, field.type))
            write(group)


def _match_line(match: dict[str, Any], published: Published) -> bytes:
    match["file"] = published.roots.hide(match["file"])
    for key in ("benchmark", "item_file"):
        match[key] = published.benchmark_roots.hide(match[key])
    return json.dumps(match).encode() + b"\n"
