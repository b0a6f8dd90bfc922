"""The geometry of the charts, in percent of their frames, so that they fit any screen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Axis:
    """A linear axis from 0 to `top`."""

    top: float
    ticks: list[float]

    @classmethod
    def reaching(cls, largest: float) -> "Axis":
        """An axis that covers `largest` in at most five round steps."""
        largest = largest or 1
        power = 10 ** math.floor(math.log10(largest / 5))
        step = next(power * n for n in (1, 2, 5, 10) if power * n * 5 >= largest * (1 - 1e-9))
        count = math.ceil(largest / step - 1e-9)
        return cls(count * step, [n * step for n in range(count + 1)])

    def at(self, value: float) -> float:
        """A value's position on the axis, in percent."""
        return round(100 * value / self.top, 3)


SHARES = Axis(1, [0, 0.25, 0.5, 0.75, 1])


@dataclass(frozen=True)
class Column:
    """One bar of a histogram: the share of documents from `shortest` to `longest` tokens."""

    x: float
    width: float
    shortest: int
    longest: int
    share: float


@dataclass(frozen=True)
class Histogram:
    """A chart of document lengths, with their summary statistics."""

    columns: list[Column]
    axis: Axis
    ticks: list[tuple[float, int]]
    row: float | None
    """The position of `seq_len` on the x axis, if the dataset has rows."""
    median: int
    mean: float
    p99: int
    longest: int


def histograms(lengths: list[Mapping[int, float]], seq_len: int | None) -> list[Histogram]:
    """A histogram for each mapping from length to document count, all on one logarithmic axis."""
    if not lengths:
        return []
    shortest, longest = min(map(min, lengths)), max(map(max, lengths))
    if seq_len:
        shortest, longest = min(shortest, seq_len), max(longest, seq_len)
    octaves = range((shortest - 1).bit_length() - 1, (longest - 1).bit_length() + 1)
    return [_histogram(counts, octaves, seq_len) for counts in lengths]


def _histogram(counts: Mapping[int, float], octaves: range, seq_len: int | None) -> Histogram:
    def at(octave: float) -> float:
        return round(100 * (octave - octaves[0]) / (len(octaves) - 1), 3)

    lengths = np.array(sorted(counts))
    shares = np.array([counts[length] for length in lengths.tolist()]) / sum(counts.values())
    # Narrow columns hold unequal numbers of small lengths, which would show as false peaks.
    per_octave = 4 if octaves[0] >= 4 and len(octaves) <= 13 else 2
    # A column includes its right edge, so documents that just fill a row are left of its line.
    bins = np.ceil(np.log2(lengths) * per_octave).astype(np.int64)
    columns = [
        Column(
            at((number - 1) / per_octave),
            at(octaves[0] + 1 / per_octave),
            math.floor(2 ** ((number - 1) / per_octave)) + 1,
            math.floor(2 ** (number / per_octave)),
            float(shares[bins == number].sum()),
        )
        for number in np.unique(bins).tolist()
    ]
    median, p99 = lengths[np.searchsorted(np.cumsum(shares), [0.5 - 1e-9, 0.99 - 1e-9])].tolist()
    return Histogram(
        columns,
        Axis.reaching(max(column.share for column in columns)),
        [(at(n), 2**n) for n in octaves[:: math.ceil(len(octaves) / 6)] if n >= 0],
        at(math.log2(seq_len)) if seq_len else None,
        median,
        float(lengths @ shares),
        p99,
        int(lengths[-1]),
    )
