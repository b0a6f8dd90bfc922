"""The interface that every engine offers to the stages of a job, and the simplest engine."""

import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

T = TypeVar("T")
Item = TypeVar("Item")


class Executor(Protocol):
    """Runs functions, possibly in other processes, so they and their results must be picklable.

    Work whose process dies is run again, so it must be safe to repeat. Results come in any order,
    each as `(position, result)`. A `TokenloomError` in a task is raised in the caller.
    """

    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        """Call a worker on each item, for work with a costly set-up such as loading a model.

        Each process makes one worker, which has `gpus` GPUs. An item that kills its process three
        times is an error that names it by `str(item)`.
        """

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Call each task. Tasks are drawn from the iterable only as fast as they finish."""

    def on_every_node(self, check: Callable[[], None]) -> None:
        """Call `check` on every other machine that may get work, now or once it joins."""

    def describe(self) -> dict[str, Any]:
        """The engine's name, number of workers and hosts, as recorded in run.json."""


Pool = tuple[Callable[[], Callable[[Any], Any]], float]
"""What makes a pool's workers, and the GPUs that each has."""


@runtime_checkable
class SlowToStart(Executor, Protocol):
    def start_workers(self, most: int) -> None:
        """Start up to `most` workers, without waiting, so that they are ready when there is work."""


@runtime_checkable
class GpuExecutor(Executor, Protocol):
    def pools(self, pools: Sequence[Pool], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Like `pool`, but each pool's result is the next one's item. They all work at once."""


def in_order(results: Iterable[tuple[int, T]]) -> list[T]:
    """The results of `Executor.pool` or `Executor.run`, sorted by position."""
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


def is_ray_running() -> bool:
    """Whether the caller has started or joined a Ray cluster. Does not import Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


class InlineExecutor:
    """The inline engine: every task runs in the calling process, one after another."""

    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        return enumerate(map(make_worker(), items))

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        return enumerate(task() for task in tasks)

    def on_every_node(self, check: Callable[[], None]) -> None:
        """There are no other machines."""

    def describe(self) -> dict[str, Any]:
        return {"engine": "inline", "workers": 1, "hosts": [socket.gethostname()]}
