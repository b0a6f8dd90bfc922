"""The inline engine: every task runs in the calling process, one after another."""

import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tokenloom.executors.base import Item, T


class InlineExecutor:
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
