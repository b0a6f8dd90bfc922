"""What a stage may ask of an engine. A task may run twice, and results come in any order."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


class Executor(Protocol):
    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        """Give the items to long-lived workers with `gpus` each. Yields positions and results."""

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Call each task, drawing them only as fast as they run. Yields positions and results."""

    def on_every_node(self, check: Callable[[], None]) -> None:
        """Call `check` on every other machine that may get work, now or once it joins."""

    def describe(self) -> dict[str, Any]:
        """For run.json."""


def in_order(results: Iterable[tuple[int, T]]) -> list[T]:
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


def is_ray_running() -> bool:
    """Whether the caller has started or joined one. Imports nothing."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
