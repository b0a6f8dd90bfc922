"""The geometry of a score's two charts: its histogram, and what each threshold keeps."""

import itertools
from dataclasses import dataclass

from tokenloom.dataset.scores import ScoredText, Spread, Threshold, histogram, landmarks
from tokenloom.tools.report.charts import Axis

_MOST_TICKS = 6


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class ScoreView:
    """Positions are in percent of the charts' width. Both charts have the same x axis."""

    spread: Spread
    ticks: list[tuple[float, float]]
    bins: list[Bar]
    axis: Axis
    kept: list[tuple[Bar, Threshold]]
    """A bar that ends at each threshold, as high as the share of the `unit` that it keeps."""
    unit: str
    landmarks: list[Threshold]
    deciles: dict[int, list[ScoredText]]


def score_view(spread: Spread) -> ScoreView:
    edges, thresholds = spread["bins"], spread["thresholds"]

    def at(score: float) -> float:
        share = (score / 2 - edges[0] / 2) / (
            edges[-1] / 2 - edges[0] / 2
        )  # Halves cannot overflow.
        return round(100 * min(max(share, 0), 1), 3)

    def bar(low: float, high: float, share: float) -> Bar:
        return Bar(at(low), round(at(high) - at(low), 3), share, low, high)

    def size(threshold: Threshold) -> int:
        return threshold.get("tokens", threshold["bytes"])

    shares = histogram(spread)
    bins = [bar(*ends, s) for ends, s in zip(itertools.pairwise(edges), shares, strict=True) if s]
    lows = [edges[0], *(threshold["at"] for threshold in thresholds)]
    kept = [
        (bar(low, threshold["at"], size(threshold) / max(size(thresholds[0]), 1)), threshold)
        for low, threshold in zip(lows, thresholds, strict=False)
    ]
    by_decile = itertools.groupby(spread["samples"], lambda text: text["decile"])
    return ScoreView(
        spread,
        [(at(edge), edge) for edge in edges[:: _stride(len(edges) - 1)]],
        bins,
        Axis.reaching(max(shares)),
        [pair for pair in kept if pair[0].width > 0],
        "tokens" if "tokens" in thresholds[0] else "bytes",
        landmarks(spread),
        {decile: list(texts) for decile, texts in by_decile},
    )


def _stride(bins: int) -> int:
    return next(stride for stride in (1, 2, 4, 10, bins) if bins / stride <= _MOST_TICKS)
