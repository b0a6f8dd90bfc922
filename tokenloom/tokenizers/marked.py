"""Marked text: the UTF-8 of a text in which steps have placed tokens.

A token's string stands between two bytes 0xFF. No UTF-8 has that byte, so no document and no column
can forge a token. A text without tokens is its own marked text, and marked texts are joined as any
bytes are. To place the tokens that a job's template spells:

    pieces = template_pieces("<file_sep>{file}\\n", context.spec)  # Token("<file_sep>"), "{file}\\n"
    header = mark(each if isinstance(each, Token) else each.format(file=name) for each in pieces)
    documents.with_marked([header + text for text in documents.marked()])
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tokenloom.arrays import Array, Ints
from tokenloom.document import Token

if TYPE_CHECKING:
    from tokenloom.tokenizers.spec import TokenizerSpec

MARK = b"\xff"
FIM_TOKENS = ("<fim_prefix>", "<fim_middle>", "<fim_suffix>")
_MOVES = b"\xfe"
"""Begins the string of each of the three tokens around the parts of a rearranged text."""
_MARKED_MOVES = MARK + _MOVES


def mark(pieces: Iterable[str | Token]) -> bytes:
    """Texts and tokens as one marked text."""
    return b"".join(
        MARK + piece.string.encode() + MARK if isinstance(piece, Token) else piece.encode()
        for piece in pieces
    )


def template_pieces(template: str, spec: "TokenizerSpec | None") -> list[str | Token]:
    """A job's template, cut at the special tokens that it spells. Cut it before it is filled in."""
    from tokenloom.tokenizers.tokenizer import reference_for

    special = reference_for(spec).special_tokens() if spec else []
    longest_first = sorted(filter(template.__contains__, special), key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})", template)
    return [Token(piece) if n % 2 else piece for n, piece in enumerate(pieces) if piece]


def _pieces(marked: bytes) -> list[bytes]:
    """`marked.split(MARK)`, which looks at one byte at a time and is ten times as slow."""
    pieces = []
    start = 0
    while (stop := marked.find(MARK, start)) >= 0:
        pieces.append(marked[start:stop])
        start = stop + 1
    return [*pieces, marked[start:]]


def texts_and_tokens(marked: bytes) -> tuple[list[bytes], list[bytes]]:
    """The texts around the tokens, which may be empty, and the tokens' strings. Those are one fewer."""
    pieces = _pieces(marked)
    return pieces[::2], [token.removeprefix(_MOVES) for token in pieces[1::2]]


def spelled(marked: bytes) -> bytes:
    """The UTF-8 with each token spelled out, as a dataset of documents stores it."""
    return b"".join([piece.removeprefix(_MOVES) for piece in _pieces(marked)])


def spelled_sizes(data: Array, offsets: Ints) -> Ints:
    """The size of each of these marked texts once it is `spelled`."""
    return np.diff(offsets - np.flatnonzero(data >= _MOVES[0]).searchsorted(offsets))


def has_tokens(marked: bytes) -> bool:
    """Whether it has any placed token besides those that `rearranged` put in."""
    return any(not token.startswith(_MOVES) for token in _pieces(marked)[1::2])


def rearranged(
    prefix: bytes, middle: bytes, suffix: bytes, tokens: Iterable[str], is_suffix_first: bool
) -> bytes:
    """Three parts of a text, laid out for fill-in-the-middle. `tokens` are in the parts' order.

    The middle must last until the next token or the document's end, since nothing else closes it.
    """
    before, between, after = (_MARKED_MOVES + token.encode() + MARK for token in tokens)
    if is_suffix_first:
        return b"".join([before, after, suffix, between, prefix, middle])
    return b"".join([before, prefix, after, suffix, between, middle])


def is_rearranged(marked: bytes) -> bool:
    return _MOVES in marked


def ends_in_middle(marked: bytes) -> bool:
    """Whether text that is appended would become part of a rearranged text's middle."""
    return is_rearranged(marked) and marked.rsplit(MARK, 2)[1].startswith(_MOVES)


def in_order(marked: bytes) -> bytes:
    """The marked text as it was before it was `rearranged`."""
    if not is_rearranged(marked):
        return marked
    pieces = _pieces(marked)
    result = [pieces[0]]
    at = 1
    while at < len(pieces):
        if pieces[at].startswith(_MOVES):
            prefix, suffix, middle = pieces[at + 1 : at + 6 : 2]
            result += [prefix, middle, suffix]
            at += 6
        else:
            result += [MARK, pieces[at], MARK, pieces[at + 1]]
            at += 2
    return b"".join(result)


def with_original(new: bytes, old_text: bytes, old: bytes) -> bytes | None:
    """A map's marked result `new`, with the tokens that its input had, or None if they have no place.

    They have one if the result holds the input's text whole and once.
    """
    pieces = new.split(MARK)
    holders = [n for n in range(0, len(pieces), 2) if old_text in pieces[n]]
    if len(holders) != 1:
        return None
    before, _, after = pieces[holders[0]].partition(old_text)
    if old_text in after or (after and ends_in_middle(old)):
        return None
    pieces[holders[0]] = before + old + after
    return MARK.join(pieces)
