"""`trace --file --record`: what became of one record of the input."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.api import Dataset
from tokenloom.dataset.joined import ENTRY, records_view
from tokenloom.dataset.manifest import DROPPED_RECORDS, DUPLICATES, PLACE_COLUMNS
from tokenloom.dataset.shards import REQUESTS, open_table
from tokenloom.dataset.stored import ShardId
from tokenloom.dataset.work import DROPPED, SKIPPED
from tokenloom.errors import JobError, suggest
from tokenloom.storage.location import Location
from tokenloom.terminal import one_line, plural, some

Row = dict[str, Any]
_BATCH = 2**16
_LISTS = (DROPPED_RECORDS, f"{DUPLICATES}/")
"""How the names of the tables of dropped records begin."""


def trace_record(data: Dataset, file: str, record: int) -> dict[str, Any]:
    """What `trace --json` prints. It reads three columns of every table."""
    rows, record_counts = _rows_of_record(data, record)
    is_whole = _lists_every_drop(data)
    name = _stored_name(file, record_counts, data, is_whole)
    rows = [row for row in rows if row["file"] == name]
    if is_whole and not rows:
        raise JobError(
            f"--record: the run read only {plural(record_counts[name], 'record')} of {one_line(name)}, "
            "counted from 0. The file ends there, or a limit or a quota stopped the reading."
        )
    documents = []
    drops: dict[str, Row] = {}
    for row in rows:
        if "stream" in row:
            documents.append(_document(row, data.manifest["seq_len"]))
        else:
            drops[row["source"]] = _drop(row) | drops.get(row["source"], {})
    first_drop = {} if documents else next(iter(drops.values()), {})
    return {
        "file": name,
        "record": record,
        "kept": bool(documents),
        "reason": first_drop.get("reason"),
        "matched": first_drop.get("matched"),
        "known": bool(rows),
        "documents": documents,
        "dropped": list(drops.values()),
    }


def _lists_every_drop(data: Dataset) -> bool:
    """False if the first release made the dataset, or its parent, and dropped anything."""
    manifest = data.manifest
    dropped = sum(sum(source["dropped"].values()) for source in manifest["sources"].values())
    dropped -= sum(removal["records"] for removal in manifest.get("removals", ()))
    return not dropped or f"{DROPPED_RECORDS}00000.parquet" in manifest["files"]


def _rows_of_record(data: Dataset, record: int) -> tuple[list[Row], Counter[str]]:
    """All that is listed of any file's record `record`, and how many records each file shows."""
    shards = {data[stream].shards.table_name(n): (stream, n) for stream, n in data.shard_ids()}
    lists = [
        name for name in data.manifest["files"] if name.startswith(_LISTS) and name not in shards
    ]
    shard_columns = (
        ["epoch", "position", "length", "offset"] if data.reader.has_tokens else ["epoch"]
    )
    list_columns = ["reason", *(f"matched_{name}" for name in PLACE_COLUMNS)]
    view = records_view(data)

    def in_shard(shard: ShardId) -> tuple[dict[int, Row], Counter[str]]:
        columns = [*PLACE_COLUMNS, *shard_columns, ENTRY]
        return _look_in(view[shard[0]].shards.batches(shard[1], columns, _BATCH), record)

    def in_list(name: str) -> tuple[dict[int, Row], Counter[str]]:
        with open_table(
            data.folder, data.manifest, name, read_dictionary=["source", "file"]
        ) as file:
            batches = file.iter_batches(columns=[*PLACE_COLUMNS, *list_columns], use_threads=False)
            return _look_in(map(pa.table, batches), record)

    rows = []
    counts = Counter[str]()
    with ThreadPoolExecutor(REQUESTS // 4) as threads:
        in_shards = threads.map(in_shard, shards.values())
        in_lists = threads.map(in_list, lists)
        for (stream, number), (found, seen) in zip(shards.values(), in_shards, strict=True):
            first = data[stream].shards.first_documents[number]
            for n, row in found.items():
                rows.append(row | {"stream": stream, "document": first + row.get(ENTRY, n)})
            counts |= seen
        for found, seen in in_lists:
            rows += found.values()
            counts |= seen
    # A dataset of the first release has only these, and a later one has a bad record's cause there.
    work = data.work
    for row in itertools.chain(work.lines(DROPPED), work.lines(SKIPPED)) if work else ():
        counts[row["file"]] = max(counts[row["file"]], row["record"] + 1)
        if row["record"] == record:
            rows.append({"reason": "bad_record"} | row)
    return rows, counts


def _look_in(batches: Iterable[pa.Table], record: int) -> tuple[dict[int, Row], Counter[str]]:
    """A table's rows for `record` by their numbers, and how many records each file shows there."""
    found = {}
    counts = Counter[str]()
    before = 0
    for batch in batches:
        by_file = batch.group_by("file", use_threads=False)
        for last in by_file.aggregate([("record", "max")]).to_pylist():
            counts[last["file"]] = max(counts[last["file"]], last["record_max"] + 1)
        is_record = pc.equal(batch["record"], min(record, 2**62))
        for row in pc.indices_nonzero(is_record).to_pylist():
            [found[before + row]] = batch.slice(row, 1).to_pylist()
        before += len(batch)
    return found, counts


def _stored_name(given: str, known: Counter[str], data: Dataset, is_whole: bool) -> str:
    """The dataset's name for a file: as it is given, as it is from here, or by its last folders."""
    location = Location.of(given)
    here = str(location)
    for name in (given, data.work.roots.hide(here) if data.work else here):
        if name in known:
            return name
    alike = [name for name in known if name.endswith(f"/{given}")]
    if not alike:
        alike = [name for name in known if location.url.endswith(f"/{name}")]
    if len(alike) > 1:
        raise JobError(f"--file: that could be {some(sorted(alike))}. Give one of those.")
    if not alike and is_whole:
        hint = suggest(given, sorted(known)[:1000])
        raise JobError(f'--file: {data.path} has no record of "{given}". {hint}')
    return alike[0] if alike else here


def _document(row: Row, seq_len: int | None) -> Row:
    found = {key: row.get(key) for key in ("source", "stream", "document", "position", "length")}
    found["row"] = row["position"] // seq_len if seq_len else None
    return found | {key: row.get(key, 0) for key in ("offset", "epoch")}


def _drop(row: Row) -> Row:
    found: Row = {key: row[key] for key in ("source", "reason", "matched", "cause") if key in row}
    if "matched_file" in row:
        found["matched"] = {name: row[f"matched_{name}"] for name in PLACE_COLUMNS}
    return found


def lines_of(traced: dict[str, Any]) -> Iterator[str]:
    """The result of `trace_record`, for a terminal."""
    heading = f"{traced['file']}, record {traced['record']}"
    if not traced["known"]:
        yield one_line(f"{heading} is not in the dataset.")
        yield "The release that made it did not list what it dropped. So it is not known why, nor whether"
        yield "there is such a record. Run the job again to find out."
        return
    yield one_line(f"{heading} was {'kept' if traced['kept'] else 'dropped'}.")
    for each in traced["documents"]:
        place = f"{each['stream']}, document {each['document']:,}"
        if each["position"] is not None:
            place += f", {plural(each['length'], 'token')} from token {each['position']:,}"
        if each["row"] is not None:
            place += f" in row {each['row']:,}"
        if each["offset"]:
            place += f", after its first {each['offset']:,}"
        if each["epoch"]:
            place += f", epoch {each['epoch']}"
        yield one_line(f"  {each['source']}: {place}")
    for each in traced["dropped"]:
        line = f"  {each['source']}: dropped as {each['reason']}"
        if match := each.get("matched"):
            line += f", a copy of {match['source']}, {match['file']}, record {match['record']}"
        if "cause" in each:
            line += f" ({each['cause']})"
        yield one_line(line)
