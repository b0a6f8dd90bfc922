"""Rearranges a share of the texts for fill-in-the-middle: a span moves to the end, behind a token."""

from dataclasses import field

from pydantic.dataclasses import dataclass

from tokenloom.steps.base import Map
from tokenloom.steps.builtin.parameters import STRICT, Share, Text
from tokenloom.steps.rearranging import RearrangingStep
from tokenloom.tokenizers.marked import FIM_TOKENS, MARK, is_rearranged, rearranged


@dataclass(config=STRICT)
class Fim(Map):
    """The transformation of Bavarian et al., 2022. `steps/rearranging.py` runs it."""

    rate: Share = 0.5
    """The share of the texts that are rearranged."""
    suffix_first: Share = 0.5
    """The share of those in which the suffix comes before the prefix."""
    tokens: list[Text] = field(default_factory=lambda: list(FIM_TOKENS))
    """The three special tokens. By default `[<fim_prefix>, <fim_middle>, <fim_suffix>]`."""

    planned_as = RearrangingStep

    def __post_init__(self) -> None:
        if len(self.tokens) != 3 or len(set(self.tokens)) != 3:
            raise ValueError(
                "tokens should be three different ones: of the prefix, the middle and the suffix"
            )

    def __call__(self, marked: bytes, draw: list[float]) -> bytes:
        """Rearranges a marked text, given three numbers from 0 up to 1.

        Tokens that earlier steps placed stay where they are, and the longest text between them is cut.
        """
        if MARK not in marked:
            return self._rearranged(marked, *draw)
        if is_rearranged(marked):
            return marked
        pieces = marked.split(MARK)
        longest = max(range(0, len(pieces), 2), key=lambda number: len(pieces[number]))
        if pieces[longest]:
            pieces[longest] = self._rearranged(pieces[longest], *draw)
        return MARK.join(pieces)

    def _rearranged(self, data: bytes, layout: float, one: float, other: float) -> bytes:
        start, end = _cuts(data, min(one, other), max(one, other))
        parts = data[:start], data[start:end], data[end:]
        return rearranged(*parts, self.tokens, layout < self.suffix_first)


def _cuts(data: bytes, first: float, second: float) -> tuple[int, int]:
    """The byte offsets at these fractions of a text's characters. Either end of the text may be one."""
    if data.isascii():
        return int(first * (len(data) + 1)), int(second * (len(data) + 1))
    text = data.decode()
    start, end = int(first * (len(text) + 1)), int(second * (len(text) + 1))
    return len(text[:start].encode()), len(data) - len(text[end:].encode())
