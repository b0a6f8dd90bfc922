"""Chooses the survivor among documents that match."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, firsts_of, rank_in_group, sorted_by, to_numpy, with_columns
from tokenloom.stages.order.tables import CONTENT, ORIGIN, Fate

EQUAL = (*CONTENT, "arrays_hash")
"""Documents of one text that a step gave different arrays are not copies of each other."""
MATCH = ("match_file", "match_record")


def mark(table: pa.Table, same: Sequence[str], within_source: bool) -> pa.Table:
    """Of the documents that agree in the columns `same`, drop all but one, and note that one's place.

    Which survives depends on the job and on content. The ordinal only parts records that are equal.
    """
    table = with_columns(table, writes=(to_numpy(table["fate"]) != Fate.reference).view(np.uint8))
    scope = ("writes", "source_rank") if within_source else ()
    text = *same, *scope, "priority", *CONTENT
    table = sorted_by(table, *dict.fromkeys([*text, *EQUAL, "source_rank", *ORIGIN, "ordinal"]))
    rows, fates = np.arange(len(table)), to_numpy(table["fate"])

    def first(*columns: str) -> Ints:
        return rows - rank_in_group(firsts_of(table, *columns))

    winner, overall = first(*same, *scope), first(*same)
    # The text that wins is kept once with each of its arrays.
    winner = np.where(first(*text) == winner, first(*text, *EQUAL), winner)
    winner = np.where(fates[overall] == Fate.reference, overall, winner)  # In any scope.
    lost = (winner != rows) & (fates == Fate.kept)
    is_equal = np.all([to_numpy(table[n]) == to_numpy(table[n])[winner] for n in CONTENT], axis=0)
    verdict = np.where(is_equal, Fate.duplicate, Fate.near_duplicate).astype(np.uint8)
    changes = {"fate": np.where(lost, verdict, fates)}
    for name, own in zip(MATCH, ("file", "record"), strict=True):
        changes[name] = np.where(lost, to_numpy(table[own])[winner], -1)
    return with_columns(table.drop_columns("writes"), **changes)


def unmatched(table: pa.Table) -> pa.Table:
    if MATCH[0] in table.column_names:
        return table
    none = np.full(len(table), -1)
    return with_columns(table, match_file=none.astype(np.int32), match_record=none)
