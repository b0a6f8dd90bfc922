"""Turns arrays of replicates into plain numbers and their error bars."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tokenloom.arrays import Array

CONFIDENCE = 0.95


def values_of(counts: dict[str, Any]) -> dict[str, Any]:
    return _each(counts, lambda replicates: replicates[0], lambda constant: constant)


def errors_of(counts: dict[str, Any], probes: int) -> dict[str, Any]:
    """Half the width of each number's interval, given the fewest probes that a source had."""
    # Student's t, nearly: a few probes are a poor guide to their own error.
    freedom = max(probes * 2 / 3 - 1, 1)
    width = 1.96 + 2.4 / freedom + 3 / freedom**2

    def error(replicates: Array) -> float:
        return width * np.sqrt(np.mean((replicates[1:] - replicates[0]) ** 2))

    return _each(counts, error, lambda constant: 0 if isinstance(constant, int | float) else None)


def _each(
    tree: dict[str, Any],
    of_array: Callable[[Array], float],
    of_constant: Callable[[Any], Any],
    digits: int | None = None,
) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            made[key] = _each(value, of_array, of_constant, 6 if key == "dropped_shares" else None)
        elif isinstance(value, np.ndarray):
            is_fraction = "epochs" in tree and key != "tokens"
            made[key] = round(float(of_array(value)), 6 if is_fraction else digits)
        elif (constant := of_constant(value)) is not None:
            made[key] = constant
    return made
