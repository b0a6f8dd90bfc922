"""The step that cuts a conversation into rows. It tokenizes once, and finds turns by offset.

A row is filled to the brim, and the next starts at the last turn that began in it. The last row backs
up to the earliest turn from which all the rest fits. A turn longer than a row is cut between words,
and the next row opens with its tag again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tokenloom

from .turns import TAG

_SHORTEST_ROW = 4
_DASH = re.compile("-")
Ints = NDArray[np.int64]


@dataclass
class Rows(tokenloom.Map):
    length: int
    at_turns: bool = True
    """If not, the conversation is left whole, for the packer to cut."""

    def __post_init__(self) -> None:
        if self.length < _SHORTEST_ROW:
            raise tokenloom.JobError(f"a row needs {_SHORTEST_ROW} tokens. Raise the block size")

    def __call__(self, text: str, has_tags: bool, tokenizer: Any) -> Iterator[tokenloom.Document]:
        if not self.at_turns:
            yield tokenloom.Document(text, {"piece": 0})
            return
        bos, eos = ([] if id is None else [id] for id in (tokenizer.bos, tokenizer.eos))
        talk = _Conversation(text, has_tags, tokenizer)
        rows = list(talk.rows(self.length - len(bos), len(eos)))
        for piece, (tag, start, stop) in enumerate(rows):
            parts = bos, tag, talk.ids[start:stop], eos if piece == len(rows) - 1 else []
            ids = np.concatenate([np.asarray(part, tokenizer.dtype) for part in parts])
            said = text[talk.starts[start] : talk.ends[stop - 1]]
            yield tokenloom.Document(said, {"piece": piece}, {"input_ids": ids})


class _Conversation:
    """Positions count tokens, but for `starts` and `ends`, which are each token's in the text."""

    def __init__(self, text: str, has_tags: bool, tokenizer: Any) -> None:
        self.text = text
        self.has_tags = has_tags
        self.space = tokenizer.encode(" ")
        self.ids, starts, ends = tokenizer.encode_with_offsets(text)
        self.starts, self.ends = np.asarray(starts), np.maximum.accumulate(ends)
        characters = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        spaces, newlines = (np.flatnonzero(characters == ord(c)) for c in " \n")
        self.lines = np.append(0, newlines + 1)
        # Where a newline is read as a space, its token opens the next word, and so the next turn.
        has_newlines = "\n" in tokenizer.decode(tokenizer.encode("a\nb"))
        self.turns = np.append(0, self._tokens_at(newlines + has_newlines))
        after = np.minimum(self._tokens_at(spaces), len(self.ids) - 1)
        self.words = after[self.starts[after] >= spaces] if len(self.ids) else spaces
        self.characters = np.flatnonzero(self.starts[1:] >= self.ends[:-1]) + 1

    def rows(self, room: int, eos: int) -> Iterator[tuple[Any, int, int]]:
        """For each row, the tokens of a tag that is said again, and the range that follows them."""
        size = len(self.ids)
        start, tag = 0, self.ids[:0]
        while (brim := start + room - len(tag)) < size + eos:
            turn = int(np.searchsorted(self.turns, start, "right")) - 1
            following = _last(self.turns, start, min(brim, size) - 1) or self._next_turn(turn, brim)
            if following:
                yield tag, start, brim
                start, tag = following, self.ids[:0]
                continue
            # What is left of the turn must not be EOS alone.
            speech = self._speech(turn)
            limit = min(brim, size - 1)
            between_words = _last(self.words, max(start, speech), limit)
            stop = between_words or _last(self.characters, max(start, speech), limit) or limit
            yield tag, start, stop
            start, tag = stop, self.ids[self.turns[turn] : speech]
            tag = np.append(tag, self.space) if len(tag) and not between_words else tag
            if len(tag) > room - 2:  # It would leave no room for a token and EOS.
                tag = tag[:0]
        earliest = self.turns[self.turns >= size + eos - room]
        if len(earliest) and earliest[0] <= start:
            start, tag = int(earliest[0]), tag[:0]
        if size:
            yield tag, start, size

    def _tokens_at(self, offsets: Any) -> Any:
        return np.searchsorted(self.ends, offsets, "right")

    def _next_turn(self, turn: int, brim: int) -> int | None:
        """Where it starts, if this one has no more than its newline left at the brim."""
        if turn + 1 == len(self.turns) or self.turns[turn + 1] == len(self.ids):
            return None
        is_said = self.starts[brim] >= self.lines[turn + 1] - 1
        return int(self.turns[turn + 1]) if is_said or self.turns[turn + 1] == brim else None

    def _speech(self, turn: int) -> int:
        """Where a turn's tag or dash ends."""
        line = int(self.lines[turn])
        tag = self.has_tags and (TAG.match(self.text, line) or _DASH.match(self.text, line))
        return int(self._tokens_at(tag.end()) if tag else self.turns[turn])


def _last(positions: Ints, after: int, up_to: int) -> int | None:
    found = np.searchsorted(positions, up_to, "right")
    return int(positions[found - 1]) if found and positions[found - 1] > after else None
