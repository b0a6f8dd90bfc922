"""How work is shared among Ray's actors: what a block holds, who gets it, and how many actors stay.

A *block* is one Ray Data task: some items of `Executor.pool`, or some tasks of `Executor.run`.
Nothing here calls Ray.
"""

import itertools
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

Numbered = list[tuple[int, Any]]
"""Items or results, each with its position."""

LAST_ROUNDS = 4
"""With fewer blocks than this left for each actor, a block goes only to an idle actor.

Until then each actor has a second block in reserve, so that it never waits for the driver.
"""
TASK_SECONDS = 0.25
"""After this long an actor starts no more of a block's tasks, and leaves them to all actors."""
IDLE_SECONDS = 60.0
"""An actor gives back its CPU once the job has not needed it for this long."""

_MOST_BLOCKS = 2**14
"""Ray Data's start-up and the driver's memory grow with the number of blocks."""
_CORES_PER_ITEM = 32
"""One driver schedules about a hundred blocks a second, so a larger cluster needs larger ones."""
_ENOUGH_ITEMS = 4
"""This many items hide the 15 ms that a block costs."""
_MOST_TASKS = 16
_BLOCKS_LEFT = 12
"""A block is at most this fraction of a core's remaining items. An actor holds two blocks, so even
one that is five times slower than the others finishes those in time."""
_SLOW = 2
"""A node is slow if its usual item takes this many times as long as the usual node's."""
_FEWEST_ITEMS = 3
_RECENT_ITEMS = 16


def share_out(items: int, cores: int, can_grow: bool) -> Iterator[slice]:
    """Group a pool's items into blocks. These shrink towards the end, so that all cores end together.

    A cluster that `can_grow` is given as many as its driver can schedule, for nodes yet to join.
    """
    most = max(math.ceil(cores / _CORES_PER_ITEM), 1 if can_grow else _ENOUGH_ITEMS)
    least = max(math.ceil(items / _MOST_BLOCKS), 1)
    start = 0
    while start < items:
        size = max(min(most, (items - start) // (_BLOCKS_LEFT * cores)), least)
        yield slice(start, start + size)
        start += size


@dataclass(frozen=True)
class Outlook:
    """What the caller knows of a stage beyond the blocks that it has queued."""

    unqueued: int = 0
    """How many blocks are still to come."""
    slow_nodes: Mapping[str, float] = field(default_factory=dict)
    """How many times as long as the usual node each slow one takes."""
    timed_nodes: frozenset[str] | None = None
    """The nodes whose pace is known by now, or None if the stage measures none."""

    def is_unknown(self, node: str) -> bool:
        return self.timed_nodes is not None and node not in self.timed_nodes


class ItemBlocks:
    """The blocks of a pool's items. Their times show which nodes are slow."""

    def __init__(self, items: Sequence[Any], cores: int, can_grow: bool) -> None:
        numbered = list(enumerate(items))
        self._blocks = deque(numbered[some] for some in share_out(len(items), cores, can_grow))
        self._recent = defaultdict[str, deque[float]](partial(deque, maxlen=_RECENT_ITEMS))
        self._paces: dict[str, float] = {}

    def next(self) -> Numbered:
        """The next block, which is empty if there is none."""
        return self._blocks.popleft() if self._blocks else []

    def answered(self, block: Numbered, done: int, seconds: float, node: str) -> None:
        self._recent[node].append(seconds / done)
        if len(self._recent[node]) >= _FEWEST_ITEMS:
            self._paces[node] = statistics.median(self._recent[node])

    def outlook(self) -> Outlook:
        usual = statistics.median_low(self._paces.values() or [0])
        slow = {node: own / usual for node, own in self._paces.items() if own > _SLOW * usual > 0}
        return Outlook(len(self._blocks), slow, frozenset(self._paces))


class TaskBlocks:
    """The blocks of tasks, whose lengths are not known. Blocks grow while their tasks are short."""

    def __init__(self, tasks: Iterator[tuple[int, Any]]) -> None:
        self._tasks = tasks
        self._left: deque[tuple[int, Any]] = deque()
        self._size = 1

    def next(self) -> Numbered:
        """The next block, which is empty if no task is waiting."""
        block = [self._left.popleft() for _ in range(min(self._size, len(self._left)))]
        return block + list(itertools.islice(self._tasks, self._size - len(block)))

    def answered(self, block: Numbered, done: int, seconds: float, node: str) -> None:
        """The tasks that the actor left go out again."""
        self._left.extend(block[done:])
        fit = int(done * TASK_SECONDS / 2 / max(seconds, 1e-6))
        self._size = max(min(fit, 2 * self._size, _MOST_TASKS), 1)

    def outlook(self) -> Outlook:
        """Tasks are not counted ahead, and differ too much to tell a node's pace."""
        return Outlook()


class Load(NamedTuple):
    node: str
    blocks: int
    """How many blocks the actor has."""


def assign(actors: Sequence[Load], queued: int, outlook: Outlook) -> list[int]:
    """The position in `actors` of the taker of each queued block that should go out now.

    A slow actor gets no block that the others would have to wait for. An actor that is slow, or may
    yet turn out to be, has none in reserve.
    """
    slow = outlook.slow_nodes
    fast = [number for number, actor in enumerate(actors) if actor.node not in slow]
    if not fast:  # Then there is nobody to wait for.
        slow = {}
        fast = list(range(len(actors)))
    rounds = (queued + outlook.unqueued) / max(len(fast), 1)
    takers = [number for number in fast if not actors[number].blocks]
    for number, actor in enumerate(actors):
        if actor.node in slow and not actor.blocks and rounds >= slow[actor.node] - 1:
            takers.append(number)
    if rounds > LAST_ROUNDS:
        for number in fast:
            if actors[number].blocks < 2 and not outlook.is_unknown(actors[number].node):
                takers.append(number)
    return takers[:queued]


class Demand:
    """Remembers how many actors a job has needed, since the next stage is likely to need as many."""

    def __init__(self) -> None:
        self._peaks: deque[tuple[float, int]] = deque()
        """Each time since which fewer actors have been needed, with the number that were then."""

    def peak(self, now: float, actors: int) -> int:
        """Note that `actors` are needed now. Returns the most that were in the last `IDLE_SECONDS`."""
        while self._peaks and self._peaks[-1][1] <= actors:
            self._peaks.pop()
        self._peaks.append((now, actors))
        while self._peaks[0][0] < now - IDLE_SECONDS:
            self._peaks.popleft()
        return self._peaks[0][1]
