"""Decoded samples. Text is set off by a bar, so that no document can pass for a boundary."""

import bisect
from collections.abc import Iterator

from tokenloom.dataset.reader import Dataset, Stream
from tokenloom.errors import JobError, suggest
from tokenloom.terminal import plural

_HEAD, _TAIL = 60, 20
"""The tokens that are shown of a long text."""
_MOST_DOCUMENTS = 6


def samples(data: Dataset, name: str | None, start: int, count: int, full: bool) -> Iterator[str]:
    """Rows if the dataset has them, and otherwise documents."""
    if name is None:
        name = min(data, key=lambda n: (not data[n].documents, n.partition("/")[0] != "train"))
    if name not in data:
        raise JobError(f'{data.path} has no stream "{name}". {suggest(name, data)}')
    stream, seq_len = data[name], data.manifest["seq_len"]
    total, noun = (len(stream.rows), "row") if seq_len else (len(stream.documents), "document")
    if not total:
        yield f"{name} is empty."
    elif start >= total:
        raise JobError(f"--start: {name} has only {plural(total, noun)}, counted from 0.")
    for number in range(start, min(start + count, total)):
        if seq_len:
            yield f"== {name}, row {number:,} of {total:,}"
            yield from _row(data, stream, number * seq_len, (number + 1) * seq_len, full)
        else:
            yield from _document(data, stream, number, 0, len(stream.tokens), full)
        yield ""


def _row(data: Dataset, stream: Stream, start: int, stop: int, full: bool) -> Iterator[str]:
    documents = stream.documents
    first = bisect.bisect_right(documents, start, key=lambda document: document.position) - 1
    end = bisect.bisect_left(documents, stop, key=lambda document: document.position)
    shown = end if full else min(end, first + _MOST_DOCUMENTS)
    for number in range(first, shown):
        yield from _document(data, stream, number, start, stop, full)
    if shown < end:
        yield f"-- and {plural(end - shown, 'more document')} (--full shows them)"
    if (padding := stop - documents[end - 1].position - documents[end - 1].length) > 0:
        yield f"-- padding: {plural(padding, 'token')}"


def _document(
    data: Dataset, stream: Stream, number: int, start: int, stop: int, full: bool
) -> Iterator[str]:
    """What lies between `start` and `stop` of a document."""
    document = stream.documents[number]
    begin, end = max(start, document.position), min(stop, document.position + document.length)
    extent = plural(document.length, "token")
    if end - begin < document.length:
        extent = f"tokens {begin - document.position:,} to {end - document.position:,} of {document.length:,}"
    yield f"-- document {number:,}: {document.source}, {document.file}, record {document.record}, {extent}"

    def text(start: int, stop: int) -> Iterator[str]:
        return (f"| {line}" for line in data.decode(stream.tokens[start:stop]).split("\n"))

    if full or end - begin <= 2 * (_HEAD + _TAIL):
        yield from text(begin, end)
    else:
        yield from text(begin, begin + _HEAD)
        yield f"  [{end - begin - _HEAD - _TAIL:,} more tokens]"
        yield from text(end - _TAIL, end)
