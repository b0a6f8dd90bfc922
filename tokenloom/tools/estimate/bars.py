"""Error bars, from *replicates*: what the estimate might have been with other luck."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.arrays import Array

CONFIDENCE = 0.95
_FRACTIONS = {"dropped_shares", "share", "epochs"}


@dataclass(frozen=True)
class Luck:
    """All that is left to chance. Without an `rng` each result is its mean, for the estimate itself."""

    rng: np.random.Generator | None

    def of_probes(self, masses: Array) -> Array:
        """What each probe's weights are multiplied by, given how much of the input it stands for.

        Neighbours are paired, and one of each pair hands its share to the other. So the error comes
        from how much neighbours differ, and not from differences between regions, which strata remove.
        """
        factors, count = np.ones(len(masses)), len(masses)
        if self.rng and count > 1:
            first = np.arange(self.rng.integers(2), count - count % 2, 2)
            second = (first + 1) % count
            moved = np.minimum(masses[first], masses[second]) * self.rng.choice([-1, 1], len(first))
            factors[first] += moved / masses[first]
            factors[second] -= moved / masses[second]
        return factors

    def of_hashes(self, counts: Array, share: float) -> Array:
        """How many there are of `counts` things, if each comes `share` times, a fraction by its hash."""
        if not self.rng or not share % 1:
            return counts * share
        trials = np.ceil(counts).astype(np.int64).clip(1)
        return counts * (share // 1 + self.rng.binomial(trials, share % 1) / trials)

    def of_boundary(self, sizes: Array, counts: Array) -> float:
        """How far an amount ends from the edge of the document that it falls in."""
        if not self.rng or not (ends := np.cumsum(sizes * counts)).any():
            return 0
        size = sizes[np.searchsorted(ends, self.rng.random() * ends[-1])]
        return int(self.rng.integers(int(size)))


def values_and_errors(trees: list[Any], probes: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """The numbers of the first tree, and half the width of their intervals, by the other trees.

    Estimated numbers are NumPy floats. `probes` is the fewest that any source had.
    """
    # Student's t, nearly: a few probes or replicates are a poor guide to their own error.
    freedom = max(min(probes * 2 / 3, len(trees)) - 1, 1)
    width = 1.96 + 2.4 / freedom + 3 / freedom**2
    values = _combined(trees, lambda each: each[0], lambda constant: constant)
    errors = _combined(
        trees,
        lambda each: width * np.sqrt(np.mean((each[1:] - each[0]) ** 2)),
        lambda constant: None if isinstance(constant, str) else 0,
    )
    return values, errors


def withhold_errors(errors: dict[str, Any], sources: Collection[str]) -> None:
    """Set to None each error that depends on `sources`, of which only starts were sampled.

    Replicates show how starts differ from one another, and not how they differ from what follows.
    """
    for key in ("streams", "bytes", "seconds"):
        errors[key] = _unknown(errors[key])
    for name, source in errors["sources"].items():
        # What a source gives to a mix depends on the others.
        for key in source if name in sources else source.keys() & {"mix", "phases"}:
            source[key] = _unknown(source[key])


def _unknown(tree: Any) -> Any:
    return (
        {key: _unknown(branch) for key, branch in tree.items()} if isinstance(tree, dict) else None
    )


def _combined(
    trees: list[Any],
    of_estimates: Callable[[Array], float],
    of_constant: Callable[[Any], Any],
    digits: int | None = None,
) -> Any:
    if isinstance(trees[0], np.floating):
        return round(float(of_estimates(np.array([tree or 0 for tree in trees]))), digits)
    if not isinstance(trees[0], dict):
        return of_constant(trees[0])
    made = {}
    for key in trees[0]:
        branches = [(tree or {}).get(key) for tree in trees]
        made[key] = _combined(
            branches, of_estimates, of_constant, 6 if key in _FRACTIONS else digits
        )
    return {key: value for key, value in made.items() if value is not None}
