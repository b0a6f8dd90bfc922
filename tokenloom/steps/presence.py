"""Notes which files have a value in which columns, so that a step never goes by one that is absent."""

from collections.abc import Collection, Mapping

import numpy as np

from tokenloom.arrays import Ints, are_valid, groups_of
from tokenloom.readers.base import Column
from tokenloom.steps.documents import Documents

AS_READ = ""
"""Stands for a step's label in what is noted of the records as they were read."""
WHOLE_FILES = -1
"""Stands for the span of all the files that are one record each, and so are judged together."""


def note_records(documents: Documents) -> None:
    """Note the columns of a block's records, also of those that a step is going to drop."""
    block = documents.ledger.block
    _note(documents, AS_READ, block.records.columns, block.spans)


def note_documents(documents: Documents, label: str, names: Collection[str]) -> None:
    """Note the columns `names` of the documents that reach the step with this label."""
    given = documents.columns | documents.arrays
    columns = {name: given.get(name, []) for name in names}
    _note(documents, label, columns, documents.ledger.block.spans[documents.records])


def _note(documents: Documents, label: str, columns: Mapping[str, Column], spans: Ints) -> None:
    if not columns:
        return
    whole = [span for span, noun in documents.ledger.block.nouns.items() if noun == "file"]
    groups = list(groups_of(np.where(np.isin(spans, whole), WHOLE_FILES, spans)))
    for name, column in columns.items():
        have_values = are_filled(column) if len(column) else np.zeros(len(spans), bool)
        for span, rows in groups:
            documents.ledger.presence.add((label, name, int(span), bool(have_values[rows].any())))


def are_filled(column: Column) -> np.ndarray:
    if isinstance(column, list):
        return np.array([value is not None for value in column], bool)
    return are_valid(column)
