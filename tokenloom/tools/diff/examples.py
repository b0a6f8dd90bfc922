"""Looks up the documents that `diff` shows, and finds where two of them part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tokenloom.arrays import Array, to_numpy
from tokenloom.dataset.notes import entry_noun
from tokenloom.dataset.reader import Dataset
from tokenloom.dataset.sequences import StoredDocument
from tokenloom.document import LOSS_MASK
from tokenloom.terminal import shorten
from tokenloom.tools.diff.changes import KINDS, NONE, Changes
from tokenloom.tools.entries import Files, entries_of, first_difference, locate

_CHARACTERS, _VALUES, _DECODED = 64, 6, 2**20


@dataclass
class _Shown:
    data: Dataset
    stream: str
    number: int
    first: StoredDocument
    pieces: dict[int, StoredDocument]
    """By their offsets."""

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The first is called `tokens`, and there is always a mask."""
        each = [self.pieces[offset].arrays for offset in sorted(self.pieces)]
        whole = {name: np.concatenate([piece[name] for piece in each]) for name in each[0]}
        tokens = whole.pop(next(iter(whole)))
        return {"tokens": tokens, LOSS_MASK: np.ones(len(tokens), np.uint8)} | whole

    @cached_property
    def text(self) -> str:
        tokens = self.arrays["tokens"][:_DECODED]
        # A step may have put anything in the first array.
        return self.data.decode(tokens[(tokens >= 0) & (tokens < self.data.vocab_size)])

    def describe(self, start: int) -> dict[str, Any]:
        place = {key: getattr(self.first, key) for key in ("source", "file", "record")}
        text = "…" * bool(start) + shorten(self.text[start:], _CHARACTERS)
        noun = entry_noun(self.data.manifest["streams"][self.stream])
        return {"stream": self.stream, "document": self.number, "noun": noun, **place, "text": text}


def examples_of(a: Dataset, b: Dataset, changes: Changes) -> dict[str, list[dict[str, Any]]]:
    pairs = [pair for each in changes.examples.values() for pair in each]
    ours, theirs = (_look_up(data, {p[n] for p in pairs} - {NONE}) for n, data in enumerate((a, b)))
    return {
        kind: [
            _example(kind, ours.get(x), theirs.get(y)) for x, y in changes.examples.get(kind, [])
        ]
        for kind in KINDS
    }


def _look_up(data: Dataset, indices: set[int]) -> dict[int, _Shown]:
    """The later pieces of a document that was cut may be anywhere in its stream."""
    found = {index: _entry_at(data, index) for index in sorted(indices)}
    shown = {index: _Shown(data, *own, {0: own[2]}) for index, own in found.items()}
    cut = {
        index: own for index, own in shown.items() if own.first.length == data.manifest["seq_len"]
    }
    files = Files()
    for entries in entries_of(data, files) if cut else ():
        column = {name: to_numpy(entries.table[name]) for name in entries.table.column_names}
        for index, own in cut.items():
            first = own.first
            is_piece = (column["offset"] > 0) & (column["record"] == first.record)
            is_piece &= column["file"] == files.get((first.source, first.file), NONE)
            is_piece &= column["content_high"] == int(first.content_hash[:16], 16)
            for other in column["index"][is_piece].tolist():
                piece = _entry_at(data, other)[2]
                # Of documents of one record and one text, the pieces that follow are its own.
                if piece.offset not in own.pieces or (
                    other > index and own.pieces[piece.offset].position < first.position
                ):
                    own.pieces[piece.offset] = piece
    return shown


def _entry_at(data: Dataset, index: int) -> tuple[str, int, StoredDocument]:
    stream, number = locate(data, index)
    return stream, number, data[stream].documents[number]


def _example(kind: str, a: _Shown | None, b: _Shown | None) -> dict[str, Any]:
    start, more = 0, {}
    if a and b and kind == "rewritten":
        codes = (np.array(list(map(ord, own.text))) for own in (a, b))
        start = max((first_difference(*codes) or 0) - _CHARACTERS // 3, 0)
    if a and b and kind == "retokenized":
        more = {"where": _where(a.arrays, b.arrays)}
    return {side: own.describe(start) for side, own in (("a", a), ("b", b)) if own} | more


def _where(a: dict[str, Array], b: dict[str, Array]) -> str:
    for name in a | b:
        if name not in a or name not in b:
            return f"only {'A' if name in a else 'B'} has {name}"
        if (at := first_difference(a[name], b[name])) is not None:
            ours, theirs = (own[name][at : at + _VALUES].tolist() or "the end" for own in (a, b))
            return f"{name} from {at:,}: {ours} -> {theirs}"
    return "in a later piece"
