"""Follows the tokens that steps place through a map, which sees them only spelled out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Ints, are_valid
from tokenloom.document import Token
from tokenloom.errors import StepError
from tokenloom.steps.documents import Documents
from tokenloom.tokenizers.marked import MARK, mark, with_original

PLACED = "\0placed"
"""The column of a map's results that has the marked text of each in which it placed a token."""


def text_and_marked(value: Any) -> tuple[Any, bytes | None]:
    """A result's text with its tokens spelled out, and its marked text if it has any token."""
    pieces: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str) or not all(isinstance(piece, str | Token) for piece in pieces):
        return value, None
    marked = mark(pieces)
    text = "".join(piece.string if isinstance(piece, Token) else piece for piece in pieces)
    return text, marked if MARK in marked else None


def placed_after(
    before: Documents, after: Documents, rows: Ints, given: Sequence[Any], step: str
) -> pa.LargeBinaryArray | None:
    """`Documents.placed` for the results of a map. Raises if the map would lose a token.

    `rows` has the input of each result, and `given` its value of `PLACED`.
    """
    placed = [each if isinstance(each, bytes) else None for each in given]
    if before.placed is not None:
        is_changed = (after.content != before.content[rows]).any(axis=1)
        for number in np.flatnonzero(are_valid(before.placed)[rows]).tolist():
            row = int(rows[number])
            old = before.placed[row].as_py()
            if placed[number] is None and not is_changed[number]:
                placed[number] = old
                continue
            new = placed[number] or after.text[number].as_buffer().to_pybytes()
            placed[number] = with_original(new, before.text[row].as_buffer().to_pybytes(), old)
            if placed[number] is None:
                raise would_lose(before.place(row), step, "changed")
    have_tokens = np.array([each is not None for each in placed], bool)
    if len(with_arrays := np.flatnonzero(have_tokens & after.have_arrays())):
        raise StepError(
            f"{after.place(with_arrays[0])}: after the step {step}, the document has both placed "
            "tokens and arrays, which are stored in place of its text. Put the tokens' ids in the "
            "arrays, and place none."
        )
    return pa.array(placed, pa.large_binary()) if have_tokens.any() else None


def would_lose(place: str, step: str, verb: str) -> StepError:
    return StepError(
        f"{place}: the step {step} {verb} a text in which an earlier step placed tokens, which would "
        f"lose them. Move {step} before that step."
    )


def not_plain(place: str) -> StepError:
    return StepError(
        f"{place}: a step placed a token in a chat, a completion or a pair, whose texts hold none. "
        "Have the chat template write the token, or run the step only on sources of plain text."
    )
