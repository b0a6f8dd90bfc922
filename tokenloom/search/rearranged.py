"""Puts the stored texts that `fim` rearranged back in order, so that no cut hides a passage."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from tokenloom.arrays import Array, Ints, offsets_of
from tokenloom.config.describe import recorded_steps
from tokenloom.dataset.manifest import Manifest
from tokenloom.tokenizers.marked import FIM_TOKENS
from tokenloom.tokenizers.tokenizer import Tokenizer

_PREFIX, _MIDDLE, _SUFFIX, _OTHER, _TEXT = range(5)
_Mark = tuple[int, int, int]
"""A token's role, and where it starts and stops."""


def fim_tokens(manifest: Manifest) -> list[Sequence[str]]:
    """The three tokens of each `fim` step of a dataset's job."""
    steps = (step for step in recorded_steps(manifest["job"]) if step.get("use") == "fim")
    return [step.get("tokens", FIM_TOKENS) for step in steps]


class Rearranged:
    """Finds the three tokens among a tokenizer's ids, or without one, spelled out among bytes.

    Among bytes they cannot be told from the same characters in a file, whose parts may then move.
    """

    def __init__(self, tokens: Sequence[Sequence[str]], tokenizer: Tokenizer | None) -> None:
        roles = {token: role for three in tokens for role, token in enumerate(three)}
        self._spelled = {token.encode(): role for token, role in roles.items()}
        self._by_id = None
        if tokenizer:
            # One more, for the ids that a step may have set and that the tokenizer does not have.
            self._by_id = np.full(tokenizer.vocab_size + 1, _TEXT, np.uint8)
            for token in tokenizer._reference.special_tokens():
                if (id := tokenizer._reference.token_id(token)) is not None:
                    self._by_id[id] = roles.get(token, _OTHER)

    def in_order(
        self, ids: Array, starts: Ints, stops: Ints, ends: Sequence[int] = ()
    ) -> tuple[Array, Ints, Ints]:
        """These ranges of `ids`, with each rearranged one in order and put after the others."""
        moved = dict(self.parts(ids, starts, stops, ends))
        if not moved:
            return ids, starts, stops
        rows = list(moved)
        edges = len(ids) + offsets_of([sum(map(len, parts)) for parts in moved.values()])
        pieces = [ids[part.start : part.stop] for parts in moved.values() for part in parts]
        starts = starts.copy()
        stops = stops.copy()
        starts[rows], stops[rows] = edges[:-1], edges[1:]
        return np.concatenate([ids, *pieces]), starts, stops

    def parts(
        self, ids: Array, starts: Ints, stops: Ints, ends: Sequence[int] = ()
    ) -> Iterator[tuple[int, list[range]]]:
        """The number of each range that is rearranged, and its parts in order, without the tokens.

        `ends` are further places at which a middle ends: those of a joined document's members.
        """
        marks = [(_OTHER, end, end) for end in ends] + self._marks(ids)
        marks.sort(key=itemgetter(1))
        places = np.array([start for _, start, _ in marks], np.int64)
        firsts = places.searchsorted(starts)
        lasts = places.searchsorted(stops)
        for row in np.flatnonzero(lasts - firsts >= 3).tolist():
            parts = _parts(marks[firsts[row] : lasts[row]], int(starts[row]), int(stops[row]))
            if len(parts) > 1:
                yield row, parts

    def _marks(self, ids: Array) -> list[_Mark]:
        if self._by_id is None:
            longest_first = sorted(self._spelled, key=len, reverse=True)
            matches = re.finditer(b"|".join(map(re.escape, longest_first)), ids.data)
            return [(self._spelled[bytes(match[0])], *match.span()) for match in matches]
        roles = self._by_id.take(ids, mode="clip")
        places = np.flatnonzero(roles != _TEXT)
        return list(
            zip(roles[places].tolist(), places.tolist(), (places + 1).tolist(), strict=True)
        )


def _parts(marks: list[_Mark], start: int, stop: int) -> list[range]:
    """A middle lasts until the next token. A text that was truncated before its middle stays as it is."""
    marks = [*marks, (_OTHER, stop, stop)]
    parts = []
    for first, second, third, following in zip(
        marks, marks[1:], marks[2:], marks[3:], strict=False
    ):
        if (first[0], second[0], third[0]) == (_PREFIX, _SUFFIX, _MIDDLE):
            prefix = range(first[2], second[1])
            suffix = range(second[2], third[1])
            middle = range(third[2], following[1])
            parts += [range(start, first[1]), prefix, middle, suffix]
            start = middle.stop
    return [*parts, range(start, stop)]
