"""The columns of a dataset of documents, and the hash of them that its digest is made from."""

import hashlib
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from tokenloom.arrays import from_strings, one_chunk
from tokenloom.hashing import canonical_json
from tokenloom.readers.values import python_values

CONTENT_COLUMNS = ("text", "messages", "tools", "prompt", "completion")
"""What a document consists of. A dataset has `text`, and the others if a source gives them."""
_RESERVED = ("source", "file", "record", "epoch")


def column_name(kept: str, content: Collection[str]) -> str:
    """The name under which a `keep` column is stored, given the dataset's content columns."""
    clashes = kept in (*content, *_RESERVED) or kept.startswith("kept_")
    return f"kept_{kept}" if clashes else kept


def hash_content(table: pa.Table, content: Iterable[str]) -> str:
    """The SHA-256 of a shard's content columns, as `docs/format.md` specifies it."""
    total = hashlib.sha256()
    for name in content:
        column = table[name]
        if column.null_count == len(
            column
        ):  # It may be there only for documents that were dropped.
            continue
        if name == "messages":
            chats = python_values(column)
            column = pa.array(
                [None if c is None else canonical_json(c) for c in chats], pa.large_binary()
            )
        data, offsets = from_strings(column := one_chunk(column.cast(pa.large_binary())))
        total.update(name.encode())
        total.update(np.where(column.is_valid(), np.diff(offsets), -1).astype("<i8").data)
        total.update(data.data)
    return total.hexdigest()
