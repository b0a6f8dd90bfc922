"""Notes which files have a value in which columns, so that a step never goes by one that is absent."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.arrays import Ints, are_valid, groups_of
from tokenloom.readers.base import Column
from tokenloom.steps.documents import Documents

AS_READ = ""
"""Stands for a step's label in what is noted of the records as they were read."""
AS_TEXT = "\0text"
"""Likewise, where an empty string is no value."""
WHOLE_FILES = -1
"""Stands for the span of all the files that are one record each, and so are judged together."""


def note_records(documents: Documents) -> None:
    """Note the columns of a block's records, also of those that a step is going to drop."""
    block = documents.ledger.block
    columns = block.records.columns
    filled = {name: are_filled(column) for name, column in columns.items() if len(column)}
    _note(documents, AS_READ, filled, block.spans)
    texts = {name: have_text(columns[name]) for name in filled}
    _note(documents, AS_TEXT, texts, block.spans)


def note_documents(
    documents: Documents, label: str, names: Collection[str], urls: Collection[str]
) -> None:
    """Note the columns `names` of the documents that reach the step with this label."""
    given = documents.columns | documents.arrays
    filled = {name: np.zeros(len(documents), bool) for name in names}
    for name in filled.keys() & given.keys():
        filled[name] = have_text(given[name]) if name in urls else are_filled(given[name])
    _note(documents, label, filled, documents.ledger.block.spans[documents.records])


def _note(documents: Documents, label: str, filled: Mapping[str, np.ndarray], spans: Ints) -> None:
    if not filled:
        return
    whole = [span for span, noun in documents.ledger.block.nouns.items() if noun == "file"]
    groups = list(groups_of(np.where(np.isin(spans, whole), WHOLE_FILES, spans)))
    for name, have_values in filled.items():
        for span, rows in groups:
            documents.ledger.presence.add((label, name, int(span), bool(have_values[rows].any())))


def have_text(column: Column) -> np.ndarray:
    """Whether each value is there, and is not a blank string."""
    if isinstance(column, list):
        have = [bool(v.strip()) if isinstance(v, str) else v is not None for v in column]
        return np.array(have, bool)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.string(), pa.large_string()):
        return np.asarray(pc.match_substring_regex(column, r"\S").fill_null(False))
    return are_valid(column)


def are_filled(column: Column) -> np.ndarray:
    if isinstance(column, list):
        return np.array([value is not None for value in column], bool)
    return are_valid(column)
