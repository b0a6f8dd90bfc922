"""Keeps the last blocks of a stage from slow nodes, for which all the others would have to wait."""

import statistics
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

LAST_ROUNDS = 4
"""With fewer blocks than this left for each actor, a block goes only to an idle actor.

Until then each actor has a second block in reserve, so that it never waits for the driver.
"""
_SLOW = 2
"""A node is slow if its usual item takes this many times as long as the usual node's."""
_FEWEST_ITEMS = 3
_RECENT_ITEMS = 16


class Paces:
    """How long each node takes for an item."""

    def __init__(self) -> None:
        self._recent = defaultdict[str, deque[float]](partial(deque, maxlen=_RECENT_ITEMS))
        self._usual: dict[str, float] = {}

    def add(self, node: str, seconds: float) -> None:
        self._recent[node].append(seconds)
        if len(self._recent[node]) >= _FEWEST_ITEMS:
            self._usual[node] = statistics.median(self._recent[node])

    def slow_nodes(self) -> dict[str, float]:
        """How many times as long as the usual node each slow one takes."""
        usual = statistics.median_low(self._usual.values() or [0])
        return {node: own / usual for node, own in self._usual.items() if own > _SLOW * usual > 0}


class Load(NamedTuple):
    node: str
    blocks: int
    """How many blocks the actor has."""


def places_for(actors: list[Load], waiting: int, slow_nodes: Mapping[str, float]) -> list[int]:
    """How many more blocks each actor may be given now.

    A slow actor has none in reserve, and gets none that the others would be done with before it.
    """
    fast = sum(actor.node not in slow_nodes for actor in actors)
    rounds = waiting / (fast or len(actors) or 1)
    places = []
    for actor in actors:
        if fast and actor.node in slow_nodes:
            most = int(rounds >= min(slow_nodes[actor.node] - 1, LAST_ROUNDS))
        else:
            most = 2 if rounds > LAST_ROUNDS else 1
        places.append(max(most - actor.blocks, 0))
    return places
