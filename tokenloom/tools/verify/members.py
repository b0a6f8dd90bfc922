"""Compares the members of joined documents with their records, each made again on its own."""

import numpy as np

from tokenloom.dataset.joined import WHOLE_LENGTH
from tokenloom.dataset.shards import Shards
from tokenloom.steps.documents import Documents, hash_texts
from tokenloom.steps.step import Context
from tokenloom.tools.entries import first_difference


def member_problem(
    entry: dict[str, int], shards: Shards, made: Documents, context: Context
) -> str | None:
    """What is wrong with a member's entry, given the documents that its record gives with its text."""
    if not context.spec:
        is_right = entry["checksum"] in hash_texts(made.written_text())[:, 0].tolist()
        return None if is_right else "its text is not the one that the record now gives"
    array = next(iter(shards.widths))
    stored = shards.read(array, entry["position"], entry["position"] + entry["length"])
    # Whether the member began its document is not known once another has been removed.
    for is_opening in (False, True):
        rows = np.arange(len(made))
        ids, cuts = context.tokenizer.encode_marked(
            made.marked(), np.full(len(made), is_opening), made.text, rows
        )
        for whole in np.split(ids, cuts[1:-1]):
            due = whole[entry["offset"] : entry["offset"] + entry["length"]]
            if len(whole) == entry[WHOLE_LENGTH] and first_difference(stored, due) is None:
                return None
    return "its tokens are not those that the record now gives"
