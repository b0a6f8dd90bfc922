"""The columns of a dataset of documents, and the hash of them that its digest is made from."""

import hashlib
import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import from_strings, one_chunk
from tokenloom.hashing import canonical_json

CONTENT_COLUMNS = ("text", "messages", "tools", "prompt", "completion")
"""What a document consists of. A dataset has `text`, and the others if a source gives them."""
PROVENANCE = ("source", "file", "record", "epoch")


def column_name(kept: str, content: Collection[str]) -> str:
    """The name under which a `keep` column is stored, given the dataset's content columns."""
    clashes = kept in (*content, *PROVENANCE) or kept.startswith("kept_")
    return f"kept_{kept}" if clashes else kept


def messages_in(column: pa.ChunkedArray) -> list[list[dict[str, Any]] | None]:
    """The chats in a column `messages`, each message with just the keys that it had."""
    as_json = {f.name for f in column.type.value_type if isinstance(f.type, pa.JsonType)}

    def message(stored: dict[str, Any]) -> dict[str, Any]:
        return {k: json.loads(v) if k in as_json else v for k, v in stored.items() if v is not None}

    return [chat and list(map(message, chat)) for chat in column.to_pylist()]


def hash_content(table: pa.Table, content: Iterable[str]) -> str:
    """The SHA-256 of each content column's lengths in bytes, with -1 for null, and then its bytes."""
    total = hashlib.sha256()
    for name in content:
        strings = table[name]
        if name == "messages":
            chats = messages_in(strings)
            strings = pa.array(
                [None if c is None else canonical_json(c) for c in chats], pa.large_binary()
            )
        data, offsets = from_strings(strings := one_chunk(strings.cast(pa.large_binary())))
        total.update(np.where(strings.is_valid(), np.diff(offsets), -1).astype("<i8").data)
        total.update(data.data)
    return total.hexdigest()
