"""Formats a dataset for the terminal: its summary, and its rows, documents and dropped records.

Each line of a text begins with a bar or a plus, so that no document can imitate a boundary.
"""

import bisect
import json
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tokenloom.api import Dataset
from tokenloom.dataset import mixing, notes
from tokenloom.dataset.manifest import RUN
from tokenloom.dataset.notes import entry_noun
from tokenloom.dataset.stored import StoredStream
from tokenloom.dataset.texts import TextDocument
from tokenloom.dataset.work import SKIPPED
from tokenloom.errors import JobError, suggest
from tokenloom.storage.commit import read_json
from tokenloom.terminal import aligned, one_line, plural, size

_HEAD, _TAIL = 60, 20
"""How many tokens are shown from the start and the end of a long text."""
_MOST_DOCUMENTS = 6
_MOST_CELLS = 10
_SHORT = 600
"""How many characters are shown of a dropped record, or of a text that has no tokens."""


def summary(data: Dataset, more: Iterable[str] = ()) -> str:
    """`more` are further remarks."""
    manifest = data.manifest
    arrays = ", ".join(f"{name} ({dtype})" for name, dtype in data.reader.array_types.items())
    if data.reader.has_tokens:
        tokenizer = manifest["tokenizer"]
        lines = [f"{data.path}: {tokenizer['name']} tokens, {arrays}, {notes.shape(manifest)}"]
    else:
        held = ", ".join([*data.reader.content, *manifest["columns"]])
        lines = [f"{data.path}: documents as Parquet, with {held}"]
    lines += [*notes.trial(manifest), *notes.of_removals(manifest)]

    sources = []
    remarks = []
    for name, source in manifest["sources"].items():
        dropped = source["dropped"]
        totals = [source["read"], source["kept"], sum(dropped.values())]
        sources.append([name, *(f"{n:,}" for n in totals)])
        for reason in sorted(dropped, key=dropped.__getitem__, reverse=True):
            sources.append([f"  {one_line(reason)}", "", "", f"{dropped[reason]:,}"])
        if bad := dropped.get("bad_record"):
            remarks.append(f"{name}: {plural(bad, 'bad record')}, listed in {skipped_file(data)}.")
        remarks += notes.of_source(name, manifest["sources"], str)
    remarks += [*notes.of_benchmarks(manifest, str), *more]
    lines += ["", *aligned(["source", "read", "kept", "dropped"], sources), *remarks]
    if mix := manifest.get("mix"):
        if mix["by"]:
            lines += ["", mixing.headline(mix, str), *mixing.table(mix, _MOST_CELLS)]
        elif mix["scale"] < 1:  # The sources' own lines have said the rest.
            lines.append(mixing.headline(mix, str))

    columns, counts = notes.stream_counts(manifest)
    streams = [[name, *(f"{n:,}" for n in row)] for name, row in counts.items()]
    lines += ["", *aligned(["stream", *columns], streams), *notes.of_streams(manifest, str)]
    return "\n".join(map(one_line, [*lines, "", f"digest {data.digest}"]))


def calls(data: Dataset, since: datetime) -> Iterator[str]:
    """Yield what the run that made a dataset paid for and reused, unless that was an earlier run."""
    run = read_json(data.folder / RUN, {})
    if "calls" not in run or datetime.fromisoformat(run["started"]) < since.replace(microsecond=0):
        return
    for key, verb in (("paid", "paid for"), ("reused", "reused")):
        usage = run["calls"][key]
        yield (
            f"generate: {plural(usage['calls'], 'call')} {verb}, with {usage['input_tokens']:,} input "
            f"and {usage['output_tokens']:,} output tokens."
        )


def skipped_file(data: Dataset) -> str:
    return str(data.work.folder / SKIPPED) if data.work else f"the work folder's {SKIPPED}"


def samples(data: Dataset, name: str, start: int, count: int, full: bool) -> Iterator[str]:
    """Yield the lines that show `count` rows, or documents if the dataset has no rows."""
    stream = data.stream(name or None)
    seq_len = data.manifest["seq_len"]
    view = View(data, stream, full)
    total, noun = (len(stream.rows), "row") if seq_len else (len(stream.documents), "document")
    if total and data.reader.mask:
        yield "Lines marked + are trained on, and lines marked | are not.\n"
    if not total:
        yield f"{stream.name} is empty."
    elif start >= total:
        raise JobError(f"--start: {stream.name} has only {plural(total, noun)}, counted from 0.")
    for number in range(start, min(start + count, total)):
        if seq_len:
            yield f"== {stream.name}, row {number:,} of {total:,}"
            yield from view.row(number, seq_len, None if full else _MOST_DOCUMENTS)
        elif data.reader.has_tokens:
            yield from view.document(number, 0, len(stream.tokens))
        else:
            yield from _text_document(number, stream.documents[number], full)
        yield ""


def dropped(data: Dataset, reason: str, start: int, count: int, full: bool) -> Iterator[str]:
    """Yield the lines that show the saved samples of a drop reason, or of all a step's reasons."""
    totals = Counter[str]()
    for source in data.manifest["sources"].values():
        totals.update(source["dropped"])
    chosen = [name for name in sorted(totals) if reason in (name, name.split(".")[0])]
    if not chosen:
        raise JobError(f'--dropped: nothing was dropped as "{reason}". {suggest(reason, totals)}')
    saved = data.dropped()
    for name in chosen:
        matching = [sample for sample in saved if sample["reason"] == name]
        yield f"== {one_line(name)}: {plural(totals[name], 'record')}, {len(matching)} saved"
        if name == "bad_record":
            yield f"They are all listed in {skipped_file(data)}."
        for sample in matching[start : start + count]:
            match = f", a copy of {_origin(sample['matched'])}" if "matched" in sample else ""
            yield f"-- {_origin(sample)}{match}"
            yield from _quoted(sample["text"], full)
        yield ""


def _text_document(number: int, document: TextDocument, full: bool) -> Iterator[str]:
    yield f"-- document {number:,}: {_origin(vars(document))}, {size(len(document.text.encode()))}"
    yield from _columns(document.columns)
    yield from _members(document.members, full)
    for name, text in document.sections():
        if name:
            yield f"   [{one_line(name)}]"
        yield from _quoted(text, full)


def _quoted(text: str, full: bool) -> Iterator[str]:
    yield from (f"| {line}" for line in (text if full else text[:_SHORT]).split("\n"))
    if not full and len(text) > _SHORT:
        yield "  [--full shows more]"


def _columns(columns: dict[str, Any]) -> Iterator[str]:
    for name, value in columns.items():
        if value is not None:
            yield f"   {one_line(name)}: {json.dumps(value, ensure_ascii=False)}"


def _members(members: list[dict[str, Any]], full: bool) -> Iterator[str]:
    shown = members if full else members[:_MOST_DOCUMENTS]
    for member in shown:
        place = f", from its token {member['offset']:,}" if "offset" in member else ""
        yield one_line(f"   joins {member['file']}, record {member['record']}{place}")
    if len(shown) < len(members):
        yield f"   and {len(members) - len(shown):,} more (--full shows them)"


def _origin(entry: dict[str, Any]) -> str:
    return one_line(f"{entry['source']}, {entry['file']}, record {entry['record']}")


@dataclass(frozen=True)
class View:
    """Formats one stream's rows and documents as lines of text."""

    data: Dataset
    stream: StoredStream
    full: bool
    """Whether long texts are shown whole."""

    @property
    def noun(self) -> str:
        return entry_noun(self.data.manifest["streams"][self.stream.name])

    def between(self, start: int, stop: int) -> range:
        """The indices of the documents that have a token in this range of the stream."""
        documents = self.stream.documents
        first = bisect.bisect_right(documents, start, key=lambda d: d.position + d.length)
        return range(first, bisect.bisect_left(documents, stop, key=lambda d: d.position))

    def row(self, row: int, seq_len: int, most: int | None = None) -> Iterator[str]:
        """Yield the lines that show a row's padding and its first `most` documents."""
        start, stop = row * seq_len, (row + 1) * seq_len
        numbers = self.between(start, stop)
        total = len(self.stream.tokens)
        starts, ends = self.stream.shards.bounds(start, min(stop, total)).tolist()
        gaps = list(map(operator.sub, [*starts, seq_len], [0, *ends]))
        for number, gap in zip(numbers[:most], gaps, strict=False):
            if gap:
                yield f"-- padding: {plural(gap, 'token')}"
            yield from self.document(number, start, stop)
        if hidden := len(numbers) - len(numbers[:most]):
            yield f"-- and {plural(hidden, f'more {self.noun}')} (--full shows them)"
        if gaps[-1]:
            yield f"-- padding: {plural(gaps[-1], 'token')}"

    def document(self, number: int, start: int, stop: int) -> Iterator[str]:
        """Yield the lines that show the part of a document between tokens `start` and `stop`."""
        document = self.stream.documents[number]
        first = document.position
        length = document.length
        begin, end = max(start, first), min(stop, first + length)
        extent = plural(length, "token")
        if document.offset:
            extent += f" after its first {document.offset:,}"
        if end - begin < length:
            extent = f"tokens {begin - first:,} to {end - first:,} of {length:,}"
        yield f"-- {self.noun} {number:,}: {_origin(vars(document))}, {extent}"
        yield from _columns(document.columns)
        skipped = document.offset - first
        shown = [m for m in document.members if begin - m["length"] < m["offset"] - skipped < end]
        yield from _members(shown, self.full)
        for start, stop, is_trained, heading in self.stream.mask_runs(begin, end):
            if heading:
                yield f"   [{heading}, {plural(stop - start, 'token')}]"
            mark = "+" if is_trained else "|"
            if self.full or stop - start <= 2 * (_HEAD + _TAIL):
                yield from self._text(start, stop, mark)
            else:
                yield from self._text(start, start + _HEAD, mark)
                yield f"  [{stop - start - _HEAD - _TAIL:,} more tokens]"
                yield from self._text(stop - _TAIL, stop, mark)

    def _text(self, start: int, stop: int, mark: str) -> Iterator[str]:
        text = self.data.decode(self.stream.tokens[start:stop])
        return (f"{mark} {line}" for line in text.split("\n"))
