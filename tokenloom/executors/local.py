"""The local engine: long-lived worker processes on this machine, without Ray."""

import io
import itertools
import math
import operator
import pickle
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from queue import LifoQueue
from typing import Any

import cloudpickle

from tokenloom.errors import JobError, TokenloomError
from tokenloom.executors import failures
from tokenloom.executors.base import Item, T
from tokenloom.executors.inline import InlineExecutor
from tokenloom.executors.process import Call, WorkerProcess
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location
from tokenloom.usercode import forks

NO_GPUS = (
    "A step asks for a GPU, and the engine local has none to give. "
    "Use --engine ray or auto, or give the step gpus: 0 to run on the CPU."
)
_SECONDS_PER_FORK = 0.2


class LocalExecutor:
    """Runs tasks in up to `workers` processes, which all calls share until `close`.

    A process starts only when there is a task that no idle one can take. In the driver, a thread
    waits on each busy process, so calls may be nested or interleaved.

    With `fall_back`, work that cannot be sent to another process is not an error: it runs in the
    driver, as does everything after it.
    """

    def __init__(self, workers: int, verbose: bool, report: Reporter, fall_back: bool) -> None:
        self._report, self._fall_back, self._is_inline = report, fall_back, False
        self._processes = [WorkerProcess(verbose) for _ in range(workers)]
        self._idle = LifoQueue[WorkerProcess]()  # Those that have started stay on top.
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(workers)
        self._pool_numbers = itertools.count()
        self._calls: list[Call] = []

    def fork(self, seconds: float) -> None:
        """Start now, as forks, the processes that `seconds` of work can keep busy, if that is safe."""
        if forks.is_safe():
            for process in self._processes[-1 - math.ceil(seconds / _SECONDS_PER_FORK) :]:
                process.start(fork=True)

    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        if gpus:
            raise JobError(NO_GPUS)
        call = Call(next(self._pool_numbers), self._pickle(make_worker))
        own_worker = cache(make_worker)
        return self._map(call, items, lambda item: own_worker()(item))

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        return self._map(Call(), tasks, operator.call)

    def on_every_node(self, check: Callable[[], None]) -> None:
        """There are no other machines."""

    def describe(self) -> dict[str, Any]:
        if self._is_inline:
            return InlineExecutor().describe()
        return {"engine": "local", "workers": len(self._processes), "hosts": [socket.gethostname()]}

    def close(self) -> None:
        """Kill the processes that are busy, and let the idle ones exit."""
        for call in list(self._calls):
            self._end(call)
        self._threads.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(len(self._processes)) as threads:
            list(threads.map(WorkerProcess.stop, self._processes))

    def _map(
        self, call: Call, items: Iterable[Item], in_driver: Callable[[Item], T]
    ) -> Iterator[tuple[int, T]]:
        waiting = enumerate(items)
        running: dict[Future[Any], int] = {}
        self._calls.append(call)
        try:
            while True:
                for position, item in waiting:
                    if (pickled := self._pickle(item)) is None:
                        yield position, in_driver(item)
                        continue
                    running[self._threads.submit(self._attempt, call, item, pickled)] = position
                    # One in reserve for each process, to take up while the caller is busy.
                    if len(running) >= 2 * len(self._processes):
                        break
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(done), failures.unwrap(pickle.loads(done.result()))
        finally:
            for future in running:
                future.cancel()
            self._end(call)
            self._calls.remove(call)

    def _attempt(self, call: Call, item: Any, pickled: bytes) -> bytes:
        """In a thread: get the answer from an idle process, and try again if that dies."""
        is_task, process = call.pool is None, self._idle.get()
        try:
            for left in range(failures.TASK_ATTEMPTS if is_task else failures.ITEM_ATTEMPTS, 0, -1):
                if not call.has_ended and (answer := process.ask(call, pickled, left == 1)):
                    return answer
        finally:
            self._idle.put(process)
        raise TokenloomError(
            failures.TASK_KILLS_WORKERS if is_task else f"{item}: {failures.ITEM_KILLS_WORKERS}"
        )

    def _end(self, call: Call) -> None:
        call.has_ended = True
        for process in self._processes:
            process.end(call)

    def _pickle(self, value: Any) -> bytes | None:
        """The bytes to send to a worker, or None if the driver is to do the work itself."""
        if self._is_inline:
            return None
        try:
            _Pickler(file := io.BytesIO()).dump(value)
            return file.getvalue()
        except Exception as error:
            if self._fall_back:
                self._is_inline = True
                self._report.say("Running in one process: the job cannot be sent to others.")
                return None
            if isinstance(error, TokenloomError):
                raise
            raise JobError(
                f"The job cannot be sent to worker processes: {error}. Use the engine inline."
            ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Refuses a location that a new process could not open."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Location) and not value.is_local:
            from fsspec.registry import known_implementations

            # A file system that was registered by calling fsspec is not among the known ones.
            for protocol in value.url.partition("://")[0].split("::"):
                if protocol == "memory" or protocol not in known_implementations:
                    raise pickle.PicklingError(f"only this process can open {value}")
        return super().reducer_override(value)
