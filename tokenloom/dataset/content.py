"""The columns of a dataset of documents, and the hash of them that its digest is made from."""

import hashlib
import tempfile
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from functools import partial

import numpy as np
import pyarrow as pa

from tokenloom.arrays import from_strings, one_chunk
from tokenloom.hashing import canonical_json
from tokenloom.readers.values import values_of

CONTENT_COLUMNS = ("text", "messages", "tools", "prompt", "completion", "chosen", "rejected")
"""What a document consists of. A dataset has `text`, and the others if a source gives them."""
_RESERVED = ("source", "file", "record", "epoch")
_HELD_BYTES = 2**26


def column_name(kept: str, content: Collection[str]) -> str:
    """The name under which a `keep` column is stored, given the dataset's content columns."""
    clashes = kept in (*content, *_RESERVED) or kept.startswith("kept_")
    return f"kept_{kept}" if clashes else kept


def hash_content(tables: Iterable[pa.Table], content: Collection[str]) -> str:
    """The SHA-256 of a shard's content columns, as `docs/reference/format.md` specifies it.

    `tables` are the shard's rows in order. The hash takes a column's lengths before its values, so
    both wait until the end, in temporary files if they are large.
    """
    total = hashlib.sha256()
    filled = set()
    with ExitStack() as stack:
        spool = partial(tempfile.SpooledTemporaryFile, _HELD_BYTES)
        waiting = {name: [stack.enter_context(spool()) for _ in range(2)] for name in content}
        for table in tables:
            for name, (lengths, values) in waiting.items():
                column = _as_bytes(table[name])
                data, offsets = from_strings(column)
                lengths.write(np.where(column.is_valid(), np.diff(offsets), -1).astype("<i8").data)
                values.write(data.data)
                if column.null_count < len(column):
                    filled.add(name)
        # A column may be there only for documents that were dropped.
        for name in (name for name in content if name in filled):
            total.update(name.encode())
            for file in waiting[name]:
                file.seek(0)
                while block := file.read(2**20):
                    total.update(block)
    return total.hexdigest()


def _as_bytes(column: pa.ChunkedArray) -> pa.Array:
    if not pa.types.is_list(column.type):
        return one_chunk(column.cast(pa.large_binary()))
    chats = [None if chat is None else canonical_json(chat) for chat in values_of(column)]
    return pa.array(chats, pa.large_binary())
