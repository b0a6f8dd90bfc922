"""Writes what a user needs to judge the drops.

The output gets lists of all dropped records and duplicates. The work folder gets the files that
quote the input, masked: samples of each reason, and the bad records that were skipped.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import offsets_of
from tokenloom.corpus.catalog import StoredPart
from tokenloom.corpus.decisions import MATCH, Losses, as_drops
from tokenloom.dataset.manifest import DROPPED_RECORDS, DUPLICATES
from tokenloom.dataset.work import DROPPED, SKIPPED
from tokenloom.exchange.repartition import Producer, read_all
from tokenloom.executors.base import Executor, InlineExecutor
from tokenloom.readers.base import EXCERPT
from tokenloom.steps.documents import LONGEST_SAMPLE, SAMPLES
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Step
from tokenloom.storage.checksums import FileSum, SummedFolder, parquet_file
from tokenloom.storage.location import Location
from tokenloom.storage.roots import Roots
from tokenloom.storage.segments import Segment

_ROWS_PER_FILE = 2**21
_ROWS_PER_ROW_GROUP = 2**17
"""Each row has two names of files, so a whole file's rows would take a gigabyte."""
_REPEATING = ["source", "file", "reason", "matched_source", "matched_file", "matched_record"]

Sample = dict[str, Any]
"""A dropped record's `source`, `reason`, sample `key`, `file`, `record` and `text`."""
_LAST_WORD = re.compile(r"\S{1,100}\Z")
_ESCAPED_SPACE = re.compile(r"(\\[nrtf])")
"""In the excerpt of a raw line of JSON, these join their letter to the word that follows."""


def write_dropped(
    parts: list[StoredPart],
    duplicates: Losses,
    losses: Losses,
    files: Segment,
    output: Location,
    executor: Executor,
) -> dict[str, FileSum]:
    """`duplicates` are those of `dedup` as a step, and `losses` those of the document table.

    `files` has each input file's source and name.
    """
    by_steps: list[tuple[Producer, int]] = []
    for part in parts:
        if segments := [Segment(part.location, *extent) for extent in part.summary.drops]:
            table = partial(_read_drops, segments, part.first_file, part.first_record)
            by_steps.append((table, sum(part.summary.dropped.values())))
    lists = {
        f"{DUPLICATES}/": duplicates.matches + losses.matches,
        DROPPED_RECORDS: [*by_steps, *losses.drops],
    }
    tasks = []
    for prefix, tables in lists.items():
        offsets = offsets_of([count for _, count in tables])
        for number, start in enumerate(range(0, offsets[-1], _ROWS_PER_FILE)):
            first, last = np.searchsorted(offsets, [start + 1, start + _ROWS_PER_FILE])
            own = [table for table, _ in tables[first - 1 : last]]
            name = f"{prefix}{number:05d}.parquet"
            tasks.append(partial(_write_list, own, start - offsets[first - 1], files, output, name))
    runner = executor if len(tasks) > len(lists) else InlineExecutor()
    return {name: file for _, sums in runner.run(tasks) for name, file in sums.items()}


def _read_drops(segments: list[Segment], first_file: int, first_record: int) -> pa.Table:
    table = pa.concat_tables(read_all(segments))
    return as_drops(table, first_file, first_record, table["reason"])


def _write_list(
    tables: list[Producer], skip: int, files: Segment, output: Location, name: str
) -> dict[str, FileSum]:
    table = pa.concat_tables(table() for table in tables).slice(skip, _ROWS_PER_FILE)
    names = files.read()
    folder = SummedFolder(output)
    starts = range(0, len(table), _ROWS_PER_ROW_GROUP)
    write_places(folder, name, (_named(table.slice(n, _ROWS_PER_ROW_GROUP), names) for n in starts))
    return folder.sums


def write_places(folder: SummedFolder, name: str, groups: Iterable[pa.Table]) -> None:
    """Write a Parquet file of records' places. Their numbers rise, so each takes a few bits."""
    encoding = {"record": "DELTA_BINARY_PACKED"}
    with parquet_file(folder, name, use_dictionary=_REPEATING, column_encoding=encoding) as write:
        for group in groups:
            write(group)


def _named(rows: pa.Table, names: pa.Table) -> pa.Table:
    """The rows with the source and the name of each file in place of its number."""
    columns = {}
    for prefix, stored in (("", ""), ("matched_", "match_")):
        if f"{stored}file" in rows.column_names:
            for column in ("source", "file"):
                columns[prefix + column] = names[column].take(rows[f"{stored}file"])
            columns[f"{prefix}record"] = rows[f"{stored}record"]
    return pa.table(columns | {"reason": rows["reason"]}).combine_chunks()


class Masker:
    """Puts a sample through all the masking steps among `steps`, since reports get shared."""

    def __init__(self, steps: Iterable[Step]) -> None:
        definitions = [step.definition for step in steps if isinstance(step, FunctionStep)]
        self._definitions = {str(each.recipe): each for each in definitions if each.masks}

    def __call__(self, text: str, limit: int | None = None) -> str:
        """`limit` is the length to which the text may have been cut, perhaps within an address."""
        if not self._definitions or not text:
            return text
        if limit and len(text) >= limit:
            text = _LAST_WORD.sub("", text)
        pieces = _ESCAPED_SPACE.split(text.encode(errors="replace").decode())
        if len(pieces) > 1:  # A private key in JSON spans many pieces.
            pieces = _ESCAPED_SPACE.split(self._masked(["".join(pieces)]))
        return self._masked(pieces)

    def _masked(self, pieces: list[str]) -> str:
        masked = pa.array(pieces, pa.large_string())
        for function in self._functions:
            masked = function(masked).text
        return "".join(masked.to_pylist())

    @cached_property
    def _functions(self) -> list[Any]:
        return [definition.make() for definition in self._definitions.values()]


def dropped_by_steps(parts: list[StoredPart], duplicates: Losses) -> Iterator[Sample]:
    """The samples of what steps dropped. Only the parts that hold the lowest keys are read.

    `duplicates` are those of `dedup` as a step, which knows each one's survivor.
    """
    lowest: dict[tuple[int, str], dict[int, StoredPart]] = defaultdict(dict)
    for part in parts:
        for reason, keys in part.summary.samples.items():
            best = dict.fromkeys(keys, part) | lowest[part.source, reason]
            lowest[part.source, reason] = {key: best[key] for key in sorted(best)[:SAMPLES]}
    read = cache(lambda location, extent: Segment(location, *extent).read().to_pylist())
    for (source, reason), best in lowest.items():
        for key, part in best.items():
            rows = read(part.location, part.summary.sampled)
            row = next(row for row in rows if (row["reason"], row["key"]) == (reason, key))
            match = duplicates.samples.get((source, reason), {}).get(key, {})
            yield row | {
                "source": source,
                "file": row["file"] + part.first_file,
                "record": row["record"] + part.first_record,
                **{name: match.get(name, -1) for name in MATCH},
            }


def write_samples(samples: list[Sample], files: Segment, mask: Masker, work: SummedFolder) -> None:
    """Write `dropped.jsonl`. `files` has each input file's source and name."""
    if not samples:
        return
    names = files.read()

    def place(file: int, record: int) -> dict[str, Any]:
        return {**names.slice(file, 1).to_pylist()[0], "record": record}

    written = Counter[tuple[int, str]]()
    with work.create(DROPPED) as file:
        for sample in sorted(samples, key=lambda sample: (sample["reason"], sample["key"])):
            kind = sample["source"], sample["reason"]
            written[kind] += 1
            if written[kind] > SAMPLES:  # A step and the document table share this reason.
                continue
            entry = {"reason": sample["reason"], **place(sample["file"], sample["record"])}
            if sample.get("match_file", -1) >= 0:
                entry["matched"] = place(sample["match_file"], sample["match_record"])
            entry["text"] = mask(sample["text"][:LONGEST_SAMPLE], LONGEST_SAMPLE)
            file.write(json.dumps(entry).encode() + b"\n")


def write_skipped(
    parts: list[StoredPart],
    sources: list[str],
    roots: Roots,
    mask: Callable[..., str],
    work: SummedFolder,
) -> None:
    """Write a line of JSON for each bad record that was skipped, in the input's order."""
    if not any(part.summary.skipped for part in parts):
        return
    lines_before = 0
    with work.create(SKIPPED) as file:
        for part in parts:
            if not part.unit.spans[0].continues:
                lines_before = 0
            tables = (Segment(part.location, *extent).read() for extent in part.summary.skipped)
            for row in (row for table in tables for row in table.to_pylist()):
                entry = {
                    "source": sources[part.source],
                    "file": roots.hide(part.unit.spans[row["span"]].name),
                    "line": lines_before + row["line"] + 1,
                    "record": part.first_record + row["record"],
                    "cause": mask(row["cause"]),
                    "excerpt": mask(row["excerpt"], EXCERPT // 4),  # It was cut in bytes.
                }
                file.write(json.dumps(entry).encode() + b"\n")
            lines_before += part.summary.lines
