"""How often a trainer should draw from each group.

A dataset's mass is its words plus its turns, divided by its penalty, and by 4 if it is not spontaneous.
Its rate is 100 times its share of its language's mass, times that language's share.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenloom import JobError

from .corpus import COUNTS, Member
from .source import paragraphs
from .turns import parse

_NOT_SPONTANEOUS = 4


def counts_of(member: Member, root: Path) -> dict[str, int]:
    """From metadata.csv, or else measured on the file as it is. Tags are not words."""
    measured = Counter[str]()
    if len(member.counts) < len(COUNTS):
        for turns in map(parse, paragraphs(root / member.file)):
            words = sum(len(turn.speech.split()) for turn in turns)
            measured.update(conversations=1, turns=len(turns), words=words)
    return {count: member.counts.get(count, measured[count]) for count in COUNTS}


def check(
    members: Sequence[Member], shares: Mapping[str, float], penalties: Mapping[str, float]
) -> None:
    if unknown := penalties.keys() - {member.dataset for member in members}:
        raise JobError(
            f'penalties: there is no dataset "{min(unknown)}". Name it as its folder is named.'
        )
    if shares and (unshared := {member.language for member in members} - shares.keys()):
        raise JobError(f'shares: the corpus has the language "{min(unshared)}". Give it a share.')


def sampling_rates(
    counted: Sequence[tuple[Member, dict[str, int]]],
    shares: Mapping[str, float],
    penalties: Mapping[str, float],
) -> dict[str, float]:
    """By group. Without `shares`, the languages have equal ones."""
    masses: list[tuple[Member, float]] = []
    for member, counts in counted:
        divisor = penalties.get(member.dataset, 1) * (1 if member.spontaneous else _NOT_SPONTANEOUS)
        mass = (counts["words"] + counts["turns"]) / divisor
        masses.append((member, mass if member.split == "train" else 0))
    totals = {
        language: math.fsum(mass for member, mass in masses if member.language == language)
        for language in {member.language for member, mass in masses if mass}
    }
    rates = {member.group: 0.0 for member, _ in masses}
    for member, mass in masses:
        if mass:
            share = shares.get(member.language, 1 / len(totals))
            rates[member.group] += 100 * mass / totals[member.language] * share
    return rates
