"""The *members* of a joined document: the documents that it was made of, each with its own record.

A joined document travels in the block of one record of its group, the *host*. So after a join a ledger
cannot tell what becomes of a record. The members of each document that a step drops are noted in the
side table `LOST`, and `corpus/join/losses.py` counts their records at the end.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.arrays import (
    Ints,
    column,
    firsts_of,
    flatten,
    from_strings,
    nest,
    offsets_of,
    rank_in_group,
    rows_of,
    sorted_by,
)
from tokenloom.errors import TokenloomError
from tokenloom.steps.documents import BAD_RECORD, LONGEST_SAMPLE, SAMPLES, Documents
from tokenloom.steps.side_tables import SideTable

MEMBER = pa.schema(
    {
        # Both count from where the host's part begins, as the numbers of the part's own records do.
        "file": pa.int32(),
        "record": pa.int64(),
        "siblings": pa.int64(),  # How many documents its record had, itself included.
        "content_high": pa.uint64(),  # Of its text without the header.
        "content_low": pa.uint64(),
        "origin_high": pa.uint64(),
        "origin_low": pa.uint64(),
        "group_high": pa.uint64(),
        "group_low": pa.uint64(),
        "header_bytes": pa.int64(),
        "bytes": pa.int64(),  # With the header.
        "marked_bytes": pa.int64(),
        "offset": pa.int64(),  # These two are in tokens, and 0 until the document is tokenized.
        "length": pa.int64(),
        "columns": pa.large_binary(),  # Its values in the columns in which the members differ.
    }
)
"""The fields of `Documents.members`."""


def _lowest_keys(samples: pa.Table) -> pa.Table:
    samples = sorted_by(samples, "reason", "key")
    reasons = pa.table({"code": samples["reason"].combine_chunks().dictionary_encode().indices})
    return rows_of(samples, rank_in_group(firsts_of(reasons, "code")) < SAMPLES)


LOST = SideTable("lost members")
LOST_SAMPLES = SideTable("lost documents", shrink=_lowest_keys)


def first_members(members: pa.LargeListArray) -> pa.Table:
    table, offsets = flatten(members)
    return rows_of(table, offsets[:-1])


def without_columns(members: pa.LargeListArray) -> pa.LargeListArray:
    table, offsets = flatten(members)
    return nest(table.drop_columns(["columns"]), offsets)


def marked_members(documents: Documents) -> list[bytes]:
    """The marked text of every member, with its header."""
    assert documents.members is not None
    edges = offsets_of(column(flatten(documents.members)[0], "marked_bytes")).tolist()
    marked = b"".join(documents.marked())
    return [marked[start:stop] for start, stop in itertools.pairwise(edges)]


def lost_members(members: pa.LargeListArray, reasons: Sequence[str]) -> pa.Table:
    """The place and the `siblings` of these documents' members, each with its document's `reason`."""
    table, offsets = flatten(members)
    owners = np.repeat(np.arange(len(members)), np.diff(offsets))
    of_members = pa.array(reasons, pa.string()).take(owners)
    return table.select(["file", "record", "siblings"]).append_column("reason", of_members)


def follow(before: Documents, after: Documents, rows: Ints, step: str) -> None:
    """Note the joined documents that a step dropped. Raises if it changed any.

    `rows` has the input of each document that is left.
    """
    is_changed = (after.content != before.content[rows]).any(axis=1) | (np.bincount(rows)[rows] > 1)
    is_changed |= _placed_bytes(after) != _placed_bytes(before)[rows]
    if step:  # The step that tokenizes has no name.
        is_changed |= after.have_arrays() & ~before.have_arrays()[rows]
    if is_changed.any():
        raise TokenloomError(
            f"{after.place(int(is_changed.argmax()))}: the step {step} changed a joined document, so "
            f"its records could no longer be found or removed one by one. List {step} before join."
        )
    if len(after) < len(before):
        _note_lost(before.take(np.delete(np.arange(len(before)), rows)), step)


def _placed_bytes(documents: Documents) -> Ints:
    if documents.placed is None:
        return np.zeros(len(documents), np.int64)
    return np.diff(from_strings(documents.placed)[1])


def _note_lost(lost: Documents, step: str) -> None:
    assert lost.members is not None
    ledger = lost.ledger
    reasons = [ledger.reasons.get(host, step) for host in lost.records.tolist()]
    table = lost_members(lost.members, reasons)
    hosts = np.repeat(lost.records, np.diff(flatten(lost.members)[1]))
    ledger.add_rows(LOST, hosts, **{name: table[name] for name in table.column_names})

    shown = np.flatnonzero([reason != BAD_RECORD for reason in reasons])
    firsts = rows_of(first_members(lost.members), shown)
    texts = [lost.text[row].as_py()[:LONGEST_SAMPLE] for row in shown.tolist()]
    ledger.add_rows(
        LOST_SAMPLES,
        lost.records[shown],
        file=firsts["file"],
        record=firsts["record"],
        reason=pa.array(reasons, pa.string()).take(shown),
        key=(lost.content[shown, 0] >> np.uint64(1)).astype(np.int64),
        text=pa.array(texts, pa.string()),
    )
