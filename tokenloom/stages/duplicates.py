"""Chooses the survivor among documents that match."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.arrays import firsts_of, rank_in_group, sorted_by, to_numpy, with_columns
from tokenloom.stages.tables import CONTENT, ORIGIN, Fate

EQUAL = (*CONTENT, "arrays_hash")
"""Documents of one text that a step gave different arrays are not copies of each other."""
MATCH = ("match_file", "match_record")


def mark(table: pa.Table, same: Sequence[str], fate: Fate, within_source: bool) -> pa.Table:
    """Of the documents that agree in the columns `same`, give all but one `fate`, and that one's place.

    Which survives depends on the job and on content. The ordinal only parts records that are equal.
    """
    table = unmatched(table)
    # Those that have lost already stand back, so that they win nothing.
    table = with_columns(table, out=(to_numpy(table["fate"]) > Fate.reference).view(np.uint8))
    scope = ("standing", "source_rank") if within_source else ()
    table = with_columns(table, standing=(to_numpy(table["fate"]) != Fate.reference).view(np.uint8))
    rest = "priority", *CONTENT, "source_rank", *ORIGIN, "arrays_hash", "ordinal"
    table = sorted_by(table, *same, *scope, "out", *(n for n in rest if n not in (*same, *scope)))
    rows, fates = np.arange(len(table)), to_numpy(table["fate"])
    winner = rows - rank_in_group(firsts_of(table, *same, *scope))
    overall = rows - rank_in_group(firsts_of(table, *same))
    winner = np.where(fates[overall] == Fate.reference, overall, winner)  # In any scope.
    lost = (winner != rows) & (fates == Fate.kept)
    changes = {"fate": np.where(lost, np.uint8(fate), fates)}
    for name, own in zip(MATCH, ("file", "record"), strict=True):
        changes[name] = np.where(lost, to_numpy(table[own])[winner], to_numpy(table[name]))
    return with_columns(table.drop_columns(["out", "standing"]), **changes)


def unmatched(table: pa.Table) -> pa.Table:
    if MATCH[0] in table.column_names:
        return table
    none = np.full(len(table), -1)
    return with_columns(table, match_file=none.astype(np.int32), match_record=none)
