"""Stops a job in which a step would miss a URL, because its record has it in another place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tokenloom.errors import JobError
from tokenloom.readers.base import Span
from tokenloom.readers.custom import CustomSpan
from tokenloom.readers.fields import Fields, top_level
from tokenloom.readers.units import Block
from tokenloom.steps.documents import Documents
from tokenloom.steps.presence import have_text

_PLACES = ("", "metadata.", "meta.")
"""Where the usual corpora keep a record's URL."""


class StrayUrls:
    """One worker's checks. A span is read a second time only if a document of it has no URL."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Span, dict[int, str]]] = {}

    def check(self, documents: Documents, column: str, step: str, if_missing: str) -> None:
        block = documents.ledger.block
        for row in np.flatnonzero(~have_text(documents.columns[column])).tolist():
            record = documents.records[row]
            span = block.unit.spans[block.spans[record]]
            if column not in self._last or self._last[column][0] is not span:
                self._last[column] = span, dict(_other_places(span, block, column))
            if other := self._last[column][1].get(int(block.numbers[record])):
                raise JobError(
                    f'{step}: a document has no value in "{column}", in {documents.place(row)}. '
                    f'Did you mean "{other}"? If records have either, copy one to the other in a '
                    f"map. Or, to let such documents pass, {if_missing}."
                )


def _other_places(span: Span, block: Block, column: str) -> Iterator[tuple[int, str]]:
    """The number of each record that has a URL beside `column`, and the name that it is under."""
    if isinstance(span, CustomSpan):  # To read a user's own source may be slow, or have a price.
        return
    names = [place + column.rpartition(".")[2] for place in _PLACES]
    fields = Fields("", tuple(name for name in names if name != column))
    request = replace(block.request, columns=top_level([*block.request.columns, *fields.columns]))
    first = 0
    for records in span.read(request):
        if not records.columns.keys() >= set(request.columns):
            return  # An estimate's sample has only the columns that the job reads.
        for name, values in fields.columns_of(records).items():
            for row in np.flatnonzero(have_text(values)).tolist():
                yield first + row, name
        first += len(records.text)
        if block.unit.limit and first >= block.unit.limit:
            return
