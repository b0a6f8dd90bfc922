"""The base of every reference tokenizer, the tokenizer `bytes`, and the errors of tokenizing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tokenloom.arrays import Array, Ints, copy_runs, from_strings, offsets_of
from tokenloom.errors import TokenloomError

T = TypeVar("T")

Tokens = tuple[Array, Ints]
"""The token ids of several texts, concatenated, and the offsets at which each text starts."""
Located = tuple[Array, Ints, Ints]
"""One text's ids, and the characters at which each token starts and ends."""
BREAK = "\ufdd0\ufdef"
"""Two noncharacters. Put inside a special token's string, they make it ordinary text."""
_RUNS_AT_ONCE = 2**16
"""Counting characters takes 16 bytes for each byte of text, so it is done in slices."""


class MismatchError(TokenloomError):
    """The fast path and the reference gave different tokens."""

    @classmethod
    def on(cls, what: str) -> "MismatchError":
        return cls(
            f"The fast tokenizer and the reference give different tokens for {what}. "
            "Run with --set tokenizer.backend=reference."
        )


class UnsupportedError(Exception):
    """The fast path cannot run this tokenizer."""


class NoTokensError(TokenloomError):
    """The tokenizer's own library fails on a text."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class NotSpecialError(TokenloomError):
    """A step has placed a token that is none of the tokenizer's special tokens."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Reference(ABC):
    """A tokenizer run by its own library, which defines the correct tokens.

    The methods here suit a byte-level tokenizer that adds no token of its own to a text.
    """

    vocab_size: int

    @abstractmethod
    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        """Tokenize texts, adding no BOS or EOS."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def spellings(self) -> tuple[list[bytes], list[bytes]]:
        """The bytes that each token decodes to: inside a text, and as its first token."""

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    @cached_property
    def sizes(self) -> Ints | None:
        """The length in bytes of each token, or None if the tokenizer is not byte-level."""
        return np.array(list(map(len, self.spellings()[0])), np.int64)

    def locate(self, text: str) -> Located:
        """Tokenize one text, with character offsets. A `BREAK` gives no token, but offsets count it."""
        assert self.sizes is not None
        pieces = []
        start = 0
        for piece in text.split(BREAK):
            ids = self.encode(pa.array([piece], pa.large_string()))[0]
            starts, ends = characters_of(np.frombuffer(piece.encode(), np.uint8), self.sizes[ids])
            starts += start
            ends += start
            pieces.append((ids, starts, ends))
            start += len(piece) + len(BREAK)
        return joined(pieces)

    def special_tokens(self) -> list[str]:
        return []

    def added_around(self) -> tuple[list[int], list[int]]:
        """The ids, such as `[CLS]` and `[SEP]`, that the tokenizer puts before and after a text."""
        return [], []


class Bytes(Reference):
    """The `Reference` whose token ids are a text's UTF-8 bytes."""

    vocab_size = 256

    def encode(self, texts: pa.LargeStringArray) -> Tokens:
        return from_strings(texts)

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def spellings(self) -> tuple[list[bytes], list[bytes]]:
        each = [bytes([id]) for id in range(256)]
        return each, each

    def token_id(self, token: str) -> int | None:
        return ord(token) if len(token.encode()) == 1 else None


def explaining(encode: Callable[[str], T], text: str) -> T:
    """Call `encode(text)`, raising any failure of the library as a `NoTokensError`."""
    try:
        return encode(text)
    except BaseException as error:
        # A panic in Rust arrives as an exception that is not an Exception. A lack of memory is
        # the machine's fault, and must not decide which records are kept.
        failed = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not failed or isinstance(error, MemoryError):
            raise
        raise NoTokensError(f"the tokenizer fails on it ({str(error)[:200]})", text) from None


def replace_rows(tokens: Tokens, rows: Ints, others: Tokens) -> Tokens:
    """`tokens`, with those of `rows` taken from `others`."""
    old_ids, old_offsets = tokens
    new_ids, new_offsets = others
    lengths = np.diff(old_offsets)
    lengths[rows] = np.diff(new_offsets)
    offsets = offsets_of(lengths)
    ids = np.empty(offsets[-1], np.uint32)
    kept = np.setdiff1d(np.arange(len(lengths)), rows)
    copy_runs(ids, offsets[kept], old_ids, old_offsets[kept], lengths[kept])
    copy_runs(ids, offsets[rows], new_ids, new_offsets[:-1], lengths[rows])
    return ids, offsets


def joined(pieces: list[Located]) -> Located:
    """The tokens and offsets of a text, from those of its consecutive pieces."""
    if len(pieces) == 1:
        return pieces[0]
    ids, starts, ends = map(np.concatenate, zip(*pieces, strict=True))
    return ids, starts, ends


def characters_of(data: Array, sizes: Ints) -> tuple[Ints, Ints]:
    """The character offsets of consecutive runs of `sizes` bytes in the UTF-8 `data`.

    Two runs that split a character both cover it.
    """
    starts, ends = np.empty((2, len(sizes)), np.int64)
    characters = 0
    for first in range(0, len(sizes), _RUNS_AT_ONCE):
        some = slice(first, first + _RUNS_AT_ONCE)
        cuts = offsets_of(sizes[some])
        before = characters + offsets_of(data[: cuts[-1]] & 0xC0 != 0x80)
        starts[some], ends[some] = before[cuts[:-1] + 1] - 1, before[cuts[1:]]
        data = data[cuts[-1] :]
        characters = before[-1]
    return starts, ends
