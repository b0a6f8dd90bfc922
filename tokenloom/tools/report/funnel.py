"""From the records read to those kept: each reason in its turn, with samples of what it dropped."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from tokenloom.dataset.lines import json_lines
from tokenloom.dataset.manifest import SKIPPED
from tokenloom.dataset.reader import Dataset
from tokenloom.steps.documents import BAD_RECORD
from tokenloom.terminal import plural, shorten

MOST_REASONS = 24
_SAMPLES, _CHARACTERS = 3, 500
_MOST_SKIPPED = 100_000
"""Lines that are read of a file that can be as long as the input."""
_BEFORE_STEPS = [BAD_RECORD, "empty"]
_AFTER_STEPS = ["contaminated", "reference", "duplicate", "near_duplicate", "too_long"]
_AFTER_STEPS += ["nothing_to_train_on", "quota", "budget"]


@dataclass
class Drop:
    reason: str
    records: int
    left: int
    """The records that remain after it."""
    samples: list[dict[str, Any]] = field(default_factory=list)


def funnels(data: Dataset, sources: Collection[str]) -> dict[str, list[Drop]]:
    found = {
        keys["name"]: list(_drops(data, keys))
        for keys in data.manifest["job"]["sources"]
        if keys["name"] in sources
    }
    drops = {(source, drop.reason): drop for source, own in found.items() for drop in own}
    skipped = (
        line | {"reason": BAD_RECORD, "text": line["excerpt"] or ""}
        for line in json_lines(data._folder, data.manifest, SKIPPED, _MOST_SKIPPED)
    )
    for sample in itertools.chain(data.dropped(), skipped):
        drop = drops.get((sample["source"], sample["reason"]))
        if drop and len(drop.samples) < _SAMPLES:
            drop.samples.append(sample | {"text": shorten(sample["text"], _CHARACTERS)})
    return found


def _drops(data: Dataset, keys: dict[str, Any]) -> Iterator[Drop]:
    counts = data.manifest["sources"][keys["name"]]
    dropped, left = counts["dropped"], counts["read"]
    steps = [_step_name(str(next(iter(step.values())))) for step in keys["steps"]]
    turns = [*_BEFORE_STEPS, *steps, None, *_AFTER_STEPS]

    def turn(reason: str) -> int:
        step = reason.partition(".")[0]
        return turns.index(step if step in turns else None)

    largest = sorted(dropped, key=lambda reason: (-dropped[reason], reason))
    for reason in sorted(largest[:MOST_REASONS], key=turn):
        left -= dropped[reason]
        yield Drop(reason, dropped[reason], left)
    if rest := largest[MOST_REASONS:]:
        yield Drop(plural(len(rest), "other reason"), left - counts["kept"], counts["kept"])


def _step_name(reference: str) -> str:
    """What a step's reasons begin with, given `name`, `file.py:name` or `<python f.name>`."""
    return "".join(re.findall(r"\w+", reference)[-1:])
