"""Writes the new dataset: the shards that change, the files that carry over, and the manifest."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np

from tokenloom.arrays import to_numpy
from tokenloom.config.sections import ExportConfig
from tokenloom.dataset import manifest as format
from tokenloom.dataset.card import card
from tokenloom.dataset.lines import json_lines
from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.scores import SCORES, read_scores
from tokenloom.dataset.shards import REQUESTS
from tokenloom.errors import TokenloomError
from tokenloom.executors.choose import EngineChoice
from tokenloom.executors.shared import Engines
from tokenloom.pipeline.dropped import list_file
from tokenloom.progress import Reporter
from tokenloom.sinks.exporters.plan import PlannedExport, plan_exports
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location
from tokenloom.storage.staging import staging_in
from tokenloom.terminal import one_line
from tokenloom.tools.parallel import on_each
from tokenloom.tools.remove.choose import Chosen
from tokenloom.tools.remove.counts import lost_records, subtract
from tokenloom.tools.remove.folder import carry_over, publish, replaceable
from tokenloom.tools.remove.listing import removed_list
from tokenloom.tools.remove.shards import Change, Rewriter
from tokenloom.tools.search.texts import Shard


def write(
    data: Dataset,
    chosen: Chosen,
    output: Location,
    overwrite: bool,
    choice: EngineChoice,
    report: Reporter,
) -> Dataset:
    manifest, records = copy.deepcopy(data.manifest), lost_records(data, chosen, choice, report)
    manifest.setdefault("removals", []).append(subtract(manifest, chosen, records))
    manifest["format_version"] = format.REMOVALS_VERSION
    left_out = (format.DROPPED, format.CUTS, format.CARD, "export")
    manifest["files"] = {
        n: file for n, file in manifest["files"].items() if n.partition("/")[0] not in left_out
    }
    with staging_in(output, report.say) as staging:
        old, folder = replaceable(output, overwrite), SummedFolder(staging.folder)
        changes, rewriter = list(_changes(data, chosen)), partial(Rewriter, data, staging.folder)
        for number, (entry, sums) in report.counting(
            "write", on_each(rewriter, changes, choice, report)
        ):
            stream, shard = changes[number].shard
            manifest["streams"][stream]["shards"][shard] = entry
            folder.sums |= sums
        name = f"{format.DROPPED_RECORDS}removed-{len(manifest['removals'])}.parquet"
        with list_file(folder, name, records.schema) as writer:
            writer.write_table(records)
        _write_notes(data, chosen, folder)
        same = {n: file["size"] for n, file in manifest["files"].items() if n not in folder.sums}
        with ThreadPoolExecutor(REQUESTS) as threads:
            list(
                threads.map(
                    lambda n: carry_over(data._folder / n, staging.folder / n, same[n]), same
                )
            )
        manifest["files"] |= folder.sums
        _drop_empty_shards(manifest)
        manifest["digest"] = format.digest_of(manifest)
        if problems := format.miscounts(manifest):
            raise TokenloomError(
                f"{problems[0]} This is a bug in tokenloom; nothing was committed."
            )
        exports = _export(Dataset(staging.folder, manifest), choice, report)
        folder.write(format.CARD, card(manifest))
        manifest["files"][format.CARD] = folder.sums[format.CARD]
        run = data._folder / format.RUN
        publish(staging, manifest, run.read() if run.exists() else b"{}\n", old)
    new = Dataset(output, manifest)
    for export, files in exports:
        export.print_settings(new, output / f"export/{export.name}", files.written(), report)
    return new


def _changes(data: Dataset, chosen: Chosen) -> Iterator[Change]:
    """A document may run on into shards in which it has no entry."""
    holes = defaultdict[Shard, list[tuple[int, int]]](list)
    for (stream, number), entries in chosen.entries.items():
        holes[stream, number] += []
        if data.manifest["arrays"]:
            starts, edges = to_numpy(entries["position"]), data[stream]._shards.positions
            ends = starts + to_numpy(entries["length"])
            holes[stream, number] += zip(starts.tolist(), ends.tolist(), strict=True)
            for later in range(number + 1, int(np.searchsorted(edges, ends[-1]))):
                holes[stream, later].append(holes[stream, number][-1])
    for shard, own in holes.items():
        rows = (
            to_numpy(chosen.entries[shard]["row"])
            if shard in chosen.entries
            else np.empty(0, np.int64)
        )
        yield Change(shard, rows, np.array(own, np.int64).reshape(-1, 2).T)


def _write_notes(data: Dataset, chosen: Chosen, folder: SummedFolder) -> None:
    """No sample of text is carried over: it may be a copy of a removed document, or its raw page."""
    files = data.manifest["files"]
    folder.write(format.REMOVED, removed_list(data, chosen))
    if spreads := read_scores(data._folder, data.manifest):
        without = {title: {**spread, "samples": []} for title, spread in spreads.items()}
        folder.write(SCORES, msgspec.json.encode(without) + b"\n")
    if format.SKIPPED in files:
        with folder.create(format.SKIPPED) as file:
            for line in json_lines(data._folder, data.manifest, format.SKIPPED):
                file.write(json.dumps(line | {"excerpt": ""}).encode() + b"\n")


def _drop_empty_shards(manifest: Manifest) -> None:
    """In a dataset of documents they hold no place, and `datasets` cannot read them."""
    for stream in manifest["streams"].values() if not manifest["arrays"] else ():
        for shard in (shard for shard in stream["shards"] if not shard["documents"]):
            del manifest["files"][format.shard_files(shard["name"], {})[0]]
        stream["shards"] = [shard for shard in stream["shards"] if shard["documents"]]


def _export(
    data: Dataset, choice: EngineChoice, report: Reporter
) -> list[tuple[PlannedExport, SummedFolder]]:
    """Make the job's built-in exports again. A manifest may be anyone's, so it runs no code."""
    manifest, made = data.manifest, []
    with Engines(choice, report) as engines:
        for keys in manifest["job"].get("export", ()):
            if not keys["format"].isalpha():
                report.warn(
                    f"the export {one_line(keys['format'])} is left out. Make it with `tokenloom export`."
                )
                continue
            options = {name: value for name, value in keys["options"].items() if name != "md5"}
            config = ExportConfig(format=keys["format"], options=options)
            [export] = plan_exports([config], bool(manifest["tokenizer"]), "pairs" in manifest)
            export.write(
                data,
                folder := SummedFolder(data._folder, f"export/{export.name}/"),
                engines,
                report,
            )
            manifest["files"] |= folder.sums
            made.append((export, folder))
    return made
