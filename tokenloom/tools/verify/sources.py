"""`verify --sources`: makes documents again from the inputs, and compares them with the stored ones."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, groups_of, offsets_of, rows_of, sorted_by, to_numpy, with_columns
from tokenloom.dataset.notes import entry_noun
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import TokenloomError
from tokenloom.executors.repartition import Producer, Repartitioner
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.steps.step import Context
from tokenloom.terminal import plural
from tokenloom.tools import entries
from tokenloom.tools.entries import File, Files, count_entries, entries_of, locate, place_of
from tokenloom.tools.verify.remake import Cursor, Remaker, present_names
from tokenloom.tools.verify.stored import padding_problems, verdicts
from tokenloom.tools.verify.user_code import code_problems

_LISTED = 10
"""Problems of one kind."""


@dataclass
class Findings:
    checked: int = 0
    unmatched: int = 0
    """Of the entries that were checked."""
    gone: list[File] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Sentences. Only the first few of each kind."""

    def note(self, problems: Iterable[str]) -> None:
        found = iter(problems)
        self.problems += itertools.islice(found, _LISTED)
        if more := sum(1 for _ in found):
            self.problems.append(f"And {more:,} more of those.")


def check_sources(
    data: Dataset, plan: Plan, sample: int | None, seed: int, report: Reporter
) -> Findings:
    """Files, sizes, code and padding are checked in full, whatever the sample."""
    findings, files = Findings(), Files()
    counts, lasts, tokens = _survey(data, files, chosen := _sample(data, sample, seed))
    context = Context(plan.tokenizer, False, plan.job.seed)
    remakers = {source.config.name: Remaker(source, context) for source in plan.sources}
    now = _present(data, files, remakers)
    findings.gone = sorted(file for file in files if file not in now)
    findings.note(code_problems(plan, data))
    findings.note(
        f"{name}: gone. Source {source} was read from it." for source, name in findings.gone
    )
    findings.note(_size_problems(data, remakers))
    findings.note(padding_problems(data, plan.job.pack))

    names, width = list(files), data.stream().tokens.dtype.itemsize
    with (
        entries.repartitioner(report) as repartition,
        report.progress("verify", tokens * width) as advance,
    ):

        def problems() -> Iterator[str]:
            tables = _in_input_order(data, files, chosen, counts, lasts, repartition)
            for number, own in itertools.groupby(tables, key=lambda pair: pair[0]):
                if (file := names[number]) in now:
                    remaker = remakers[file[0]]
                    cursors = [Cursor(remaker, spans) for spans in remaker.files[now[file]]]
                    for _, table in own:
                        yield from _compare(data, now[file], table, cursors, findings)
                        advance(int(to_numpy(table["length"]).sum()) * width)

        findings.note(problems())
    return findings


def _sample(data: Dataset, size: int | None, seed: int) -> Ints | None:
    """Entries, in rising order. The digest has a say, so that a change cannot avoid a known sample."""
    if size is None or size >= (total := count_entries(data)):
        return None
    draw = np.random.default_rng([int(data.digest, 16), seed])
    return np.sort(draw.choice(total, size, replace=False, shuffle=False))


def _among(table: pa.Table, chosen: Ints | None) -> pa.Table:
    if chosen is None:
        return table
    first = table["index"][0].as_py()
    return rows_of(
        table, chosen[slice(*np.searchsorted(chosen, [first, first + len(table)]))] - first
    )


def _survey(data: Dataset, files: Files, chosen: Ints | None) -> tuple[Ints, Ints, int]:
    """Fills `files`. Returns each one's chosen entries and last chosen record, and all their tokens."""
    counts, lasts, tokens = np.zeros(0, np.int64), np.zeros(0, np.int64), 0
    for each in entries_of(data, files):
        table = _among(each.table, chosen)
        counts, lasts = (np.pad(own, (0, len(files) - len(own))) for own in (counts, lasts))
        np.add.at(counts, to_numpy(table["file"]), 1)
        np.maximum.at(lasts, to_numpy(table["file"]), to_numpy(table["record"]))
        tokens += int(to_numpy(table["length"]).sum())
    return counts, lasts, tokens


def _in_input_order(
    data: Dataset,
    files: Files,
    chosen: Ints | None,
    counts: Ints,
    lasts: Ints,
    repartition: Repartitioner,
) -> Iterator[tuple[int, pa.Table]]:
    """The chosen entries, as tables of one file each, by file and record."""
    firsts, streams = offsets_of(counts), list(data)

    def producers() -> Iterator[Producer]:
        for each in entries_of(data, files):
            table = _among(each.table, chosen)
            file, record = to_numpy(table["file"]), to_numpy(table["record"])
            rank = firsts[file] + (record / (lasts[file] + 1) * counts[file]).astype(np.int64)
            stream = np.full(len(table), streams.index(each.stream))
            yield partial(with_columns, table, stream=stream, bucket=rank // entries.BUCKET)

    for _, group in repartition(
        producers(), "bucket", int(firsts[-1]) // entries.BUCKET + 1, "record"
    ):
        table = sorted_by(group(), "file", "record", "index")
        for number, rows in groups_of(to_numpy(table["file"])):
            yield number, table.slice(rows[0], len(rows))


def _present(data: Dataset, files: Files, remakers: dict[str, Remaker]) -> dict[File, str]:
    found: dict[File, str] = {}
    for source, remaker in remakers.items():
        stored = [name for own, name in files if own == source]
        alone = len(stored) == 1 == data.manifest["sources"][source]["files"]
        found |= {
            (source, n): now for n, now in present_names(stored, remaker.files, alone).items()
        }
    return found


def _size_problems(data: Dataset, remakers: dict[str, Remaker]) -> Iterator[str]:
    for source, remaker in remakers.items():
        counts, files = data.manifest["sources"][source], remaker.inputs.files
        sizes = (len(files), sum(file.size for file in files)), (counts["files"], counts["bytes"])
        if sizes[0] != sizes[1]:
            now, then = (f"{plural(n, 'file')} of {plural(size, 'byte')}" for n, size in sizes)
            yield f"Source {source} has changed: it is {now}, and was {then}."


def _compare(
    data: Dataset, name: str, table: pa.Table, cursors: list[Cursor], findings: Findings
) -> Iterator[str]:
    """An entry is right if any of the files of its name gives it."""
    records, index = to_numpy(table["record"]), to_numpy(table["index"])
    wrong, cause = np.ones(len(table), bool), "the file now ends before that record"
    said: dict[int, str | None] = {}
    for cursor in cursors:
        try:
            for some, made in cursor.remake(np.unique(records[wrong])):
                rows = np.arange(*np.searchsorted(records, [some[0], some[-1] + 1]))
                rows = rows[wrong[rows]]
                found = verdicts(data, rows_of(table, rows), some, made)
                wrong[rows] = [verdict is not None for verdict in found]
                said.update(zip(rows.tolist(), found, strict=True))
        except TokenloomError as error:
            cursor.failure = cursor.failure or f"it cannot be made again: {str(error).rstrip('.')}"
        cause = cursor.failure or cause
    findings.checked += len(table)
    for row in np.flatnonzero(wrong).tolist():
        findings.unmatched += 1
        stream, number = locate(data, int(index[row]))
        noun = entry_noun(data.manifest["streams"][stream])
        yield f"{stream} {noun} {number:,} ({place_of(name, records[row])}): {said.get(row, cause)}."
