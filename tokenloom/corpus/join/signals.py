"""What `join` notes of each document before it decides: its group, its order and its header."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array
from tokenloom.chats.records import records_of
from tokenloom.corpus.operator import Signal
from tokenloom.corpus.select.ranking import GROUP
from tokenloom.corpus.select.splits import SPLIT_KEY, split_keys_of
from tokenloom.corpus.sort_keys import sort_key
from tokenloom.document import Token
from tokenloom.errors import TokenloomError
from tokenloom.hashing import Hashes, fingerprint, hash_each, mix
from tokenloom.readers.base import Bad, as_list, kind_of
from tokenloom.readers.fields import pieces_of
from tokenloom.steps.documents import Documents
from tokenloom.steps.implicit import IMPLICIT, filled
from tokenloom.steps.step import Context, Recipe, Step, Transform
from tokenloom.store.values import encode_each, hash_rows
from tokenloom.tokenizers.marked import mark, spelled, template_pieces
from tokenloom.tokenizers.spec import TokenizerSpec

SEEDED = "seeded_order"
HEADER_BYTES = "header_bytes"
IS_ALONE = "is_alone"
SIGNALS = (*GROUP, SEEDED, HEADER_BYTES, IS_ALONE)
"""The columns that go in the document table. `ORDER`, `HEADER` and `IMPLIED` go in the payload."""
ORDER = "order"
HEADER = "header"
IMPLIED = "implied:"
"""The prefix of each implicit column's encoded values, which only a record's own block can tell."""
_REMEDY = "Set the column in a map before join, drop such documents with a condition"
_Pieces = list[bytes | str]
"""A header's literal parts as marked text, and the names of its columns."""


@dataclass(frozen=True)
class Header:
    template: str

    @property
    def columns(self) -> list[str]:
        return [piece for piece, is_field in pieces_of(self.template) if is_field]

    def pieces(self, spec: TokenizerSpec | None) -> _Pieces:
        pieces: _Pieces = []
        for part in template_pieces(self.template, spec):
            if isinstance(part, Token):
                pieces.append(mark([part]))
            else:
                pieces += [
                    each if is_field else each.encode() for each, is_field in pieces_of(part)
                ]
        return pieces


def _headers(pieces: _Pieces, documents: Documents) -> tuple[list[bytes], dict[int, Bad]]:
    """Each document's header as marked text, and the records that lack a value for it."""
    bad = {}

    def encoded(name: str, record: int, value: Any) -> bytes:
        if isinstance(value, str | int | float):
            return str(value).encode(errors="backslashreplace")
        cause = f'the header of join has "{name}", which is {kind_of(value)}, not text or a number'
        bad[record] = Bad(cause, remedy=_REMEDY)
        return b""

    parts = [[b""] * len(documents)]
    for piece in pieces:
        if isinstance(piece, bytes):
            parts.append([piece] * len(documents))
        else:
            values = _values(documents, piece)
            parts.append(list(map(partial(encoded, piece), documents.records.tolist(), values)))
    return list(map(b"".join, zip(*parts, strict=True))), bad


def _values(documents: Documents, name: str) -> list[Any]:
    values = as_list(documents.columns.get(name, [None] * len(documents)))
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _groups(documents: Documents, by: tuple[str, ...]) -> tuple[Hashes, Array]:
    """The hash of each document's group, and whether it has none. Then the hash is its record's."""
    columns = [_values(documents, name) for name in by]
    keys = zip(*columns, strict=True)
    is_alone = np.array([any(value is None or value == "" for value in key) for key in keys], bool)
    origins = documents.ledger.origins[documents.records]
    hashes = hash_rows(columns, len(documents), any_type=True)
    return np.where(is_alone[:, None], origins, hashes), is_alone


def _check_plain(documents: Documents) -> None:
    are_chats = np.array([record is not None for record in records_of(documents)], bool)
    for have, what in ((documents.have_arrays(), "arrays"), (are_chats, "messages")):
        if have.any():
            raise TokenloomError(
                f"{documents.place(int(have.argmax()))}: a step set this document's {what}, and join "
                "joins plain texts. Have the step return text."
            )


@dataclass(frozen=True)
class AddHeaders(Step):
    """Makes each document what it is inside a joined one. It keeps the hash of its own text."""

    header: Header

    @property
    def reads(self) -> list[str]:
        return self.header.columns

    def start(self, context: Context) -> Transform:
        return partial(self._add, self.header.pieces(context.spec))

    def _add(self, pieces: _Pieces, documents: Documents) -> Documents:
        documents = documents.reject(_headers(pieces, documents)[1])
        pairs = zip(_headers(pieces, documents)[0], documents.marked(), strict=True)
        headed = documents.with_marked(list(map(b"".join, pairs)))
        return replace(headed, content=documents.content, counted=None)


@dataclass(frozen=True)
class DrawByGroup(Signal):
    """Lets an operator before the join draw the split that each document's group will have."""

    by: tuple[str, ...]

    @property
    def recipe(self) -> Recipe:
        return {"the groups to join": fingerprint(self.by)}

    @property
    def reads(self) -> tuple[str, ...]:
        return self.by

    def __call__(self, documents: Documents) -> Documents:
        return documents.with_signals({SPLIT_KEY: split_keys_of(*_groups(documents, self.by)[0].T)})


@dataclass(frozen=True)
class JoinSignals(Signal):
    by: tuple[str, ...]
    order: str | None
    seed: int | None
    """None if there is an `order`."""
    header: Header
    allows_missing: bool
    tokenizer: str = ""
    """The fingerprint of the tokenizer, whose special tokens the header may spell."""
    name = "join"

    @property
    def recipe(self) -> Recipe:
        keys = self.by, self.order, self.seed, self.header.template, self.tokenizer
        return {"what join goes by": fingerprint(*keys)}

    @property
    def reads(self) -> list[str]:
        names = [*self.by, self.order, *self.header.columns]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def needs(self) -> list[tuple[str, ...]]:
        return [(name,) for name in self.reads]

    @property
    def requires(self) -> list[tuple[str, ...]]:
        return [] if self.allows_missing else [(name,) for name in (*self.by, self.order) if name]

    def with_services(self, services: Recipe) -> Self:
        return replace(
            self, tokenizer=services.get("tokenizer", "") if self.header.template else ""
        )

    def start(self, context: Context) -> Transform:
        return partial(self._note, self.header.pieces(context.spec))

    def _note(self, pieces: _Pieces, documents: Documents) -> Documents:
        _check_plain(documents)
        headers, bad = _headers(pieces, documents)
        keys, unordered = self._sort_keys(documents)
        if bad or unordered:
            documents = documents.reject(bad | unordered)
            return self._note(pieces, documents) if len(documents) else documents

        payload = documents.ledger.payload
        payload[HEADER] = pa.array(headers, pa.large_binary())
        payload[ORDER] = pa.array(keys, pa.large_binary())
        for name in (name for name in IMPLICIT if name in documents.columns):
            values = as_list(filled(documents.columns[name], name, documents))
            payload[IMPLIED + name] = pa.array(encode_each(values), pa.large_binary())

        groups, is_alone = _groups(documents, self.by)
        seeded = mix(f"join/{self.seed}", *groups.T, *documents.content.T, hash_each(headers)[:, 0])
        signals: dict[str, Array] = {
            **dict(zip(GROUP, groups.T, strict=True)),
            SEEDED: np.zeros_like(seeded) if self.order else seeded,
            HEADER_BYTES: np.array([len(spelled(header)) for header in headers], np.int64),
            IS_ALONE: is_alone.view(np.uint8),
        }
        return replace(documents.with_signals(signals), counted=None)

    def _sort_keys(self, documents: Documents) -> tuple[list[bytes | None], dict[int, Bad]]:
        if not self.order:
            return [b""] * len(documents), {}
        values = _values(documents, self.order)
        keys = list(map(sort_key, values))
        bad = {}
        for record, value, key in zip(documents.records.tolist(), values, keys, strict=True):
            if key is None:
                cause = f'"{self.order}" is {kind_of(value)}, which join cannot order by'
                bad[record] = Bad(cause, remedy=_REMEDY)
        return keys, bad
