"""A conversation as text, with a turn on each line, and as a list of turns."""

import re
from typing import NamedTuple

TAG = re.compile(r"^\[([^\[\]\n]+):\]", re.MULTILINE)


class Turn(NamedTuple):
    speaker: str
    speech: str


def parse(text: str) -> list[Turn]:
    """A line with no tag goes on with the turn before it."""
    _, *parts = TAG.split(text)
    return [
        Turn(" ".join(speaker.split()), " ".join(speech.split()))
        for speaker, speech in zip(parts[::2], parts[1::2], strict=True)
    ]


def tagged(turns: list[Turn]) -> str:
    return "\n".join(f"[{speaker}:] {speech}" for speaker, speech in turns)
