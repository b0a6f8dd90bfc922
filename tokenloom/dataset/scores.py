"""`scores.json`: how each score was spread, before any threshold.

Each score is under its column's name, or `COLUMN in SOURCE` if it is one source's of several. Only
finite numbers count.
"""

import itertools
from functools import partial
from typing import NotRequired, TypedDict

import msgspec

from tokenloom.dataset.manifest import Manifest, damaged
from tokenloom.dataset.work import SCORES, Work
from tokenloom.storage.checksums import SummedFolder
from tokenloom.storage.location import Location


class Threshold(TypedDict):
    """The size of the documents that have a score of `at` or more."""

    at: float
    documents: int
    bytes: int
    tokens: NotRequired[int]
    """An estimate, since dropped documents are not tokenized."""


class ScoredText(TypedDict):
    decile: int
    """From 0, the lowest tenth, to 9."""
    score: float
    source: str
    text: str
    file: NotRequired[str]
    record: NotRequired[int]
    """Only an estimate lacks these two."""


class Spread(TypedDict):
    thresholds: list[Threshold]
    """In rising order, from one that keeps all. About each hundredth of the documents has one."""
    bins: list[float]
    """The equally spaced edges of a histogram. Those above the lowest score are thresholds too."""
    lowest: float
    highest: float
    samples: list[ScoredText]


def write_scores(spreads: dict[str, Spread], output: SummedFolder, work: SummedFolder) -> None:
    """Write the numbers to the dataset, and a copy with the samples to the work folder."""
    output.write(SCORES, without_samples(spreads))
    if any(spread["samples"] for spread in spreads.values()):
        work.write(SCORES, msgspec.json.encode(spreads) + b"\n")


def without_samples(spreads: dict[str, Spread]) -> bytes:
    numbers = {title: {**spread, "samples": []} for title, spread in spreads.items()}
    return msgspec.json.encode(numbers) + b"\n"


def read_scores(folder: Location, manifest: Manifest, work: Work | None) -> dict[str, Spread]:
    """Each score's spread, by its title. It has samples if `work` does."""
    if SCORES not in manifest["files"]:
        return {}
    if work and SCORES in work.record["files"]:
        folder = work.folder
    try:
        return msgspec.json.decode((folder / SCORES).read(), type=dict[str, Spread])
    except msgspec.DecodeError:
        raise damaged(folder / SCORES) from None


def histogram(spread: Spread) -> list[float]:
    """The share of the documents in each bin. The two outer bins also have all that lies beyond."""
    thresholds = spread["thresholds"]
    above = [next((t["documents"] for t in thresholds if t["at"] >= e), 0) for e in spread["bins"]]
    above[0] = thresholds[0]["documents"]
    above[-1] = 0
    return [(more - fewer) / max(above[0], 1) for more, fewer in itertools.pairwise(above)]


def landmarks(spread: Spread) -> list[Threshold]:
    """Thresholds that keep all, then about 90% and so on to 10%, 5% and 1%. Short ones are preferred."""
    thresholds = spread["thresholds"]
    total = max(thresholds[0]["documents"], 1)
    shares = [*(tenths / 10 for tenths in range(9, 0, -1)), 0.05, 0.01]

    def distance(share: float, threshold: Threshold) -> float:
        return abs(threshold["documents"] / total - share) + len(repr(threshold["at"])) / 500

    nearest = [thresholds[0], *(min(thresholds, key=partial(distance, share)) for share in shares)]
    return list({threshold["at"]: threshold for threshold in nearest}.values())
