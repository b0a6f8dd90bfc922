"""What runs in Ray's worker processes. It imports little, since each of them pays for that."""

import gc
import os
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

import cloudpickle
import pyarrow as pa
import ray
from ray.experimental import internal_kv

from tokenloom.errors import TokenloomError
from tokenloom.executors.base import T
from tokenloom.executors.packed import pack, unpack
from tokenloom.executors.ray_pace import TASK_SECONDS, Numbered
from tokenloom.executors.worker import (
    ITEM_ATTEMPTS,
    ITEM_KILLS_WORKERS,
    TASK_ATTEMPTS,
    TASK_KILLS_WORKERS,
    Failure,
    call,
)
from tokenloom.steps.interrupts import LAST_TRY
from tokenloom.usercode.interpreter import COLLECT_AFTER

SETUPS = "tokenloom_setups"
"""The task argument that has a reference to the `Setup` of each call that has not ended."""


@cache
def check_node(check: bytes) -> None:
    """Call the pickled `check` until it has passed here, and put this node's name before its error."""
    try:
        cloudpickle.loads(check)()
    except TokenloomError as error:
        node = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        raise type(error)(f"The node {node} {error}") from None


@dataclass(frozen=True)
class Setup:
    """What an actor needs for the items of one call."""

    make_worker: Callable[[], Callable[[Any], Any]] | None
    """None if the items are tasks."""
    check: bytes | None
    """The pickled check of a node, which may have joined since `Executor.on_every_node`."""


@dataclass(frozen=True)
class Task:
    """An item of `Executor.run`. It is unpickled within its try, since that too can kill a worker."""

    pickled: bytes

    def run(self) -> Any:
        return cloudpickle.loads(self.pickled)()


def request(ticket: int, call_name: str, items: bytes) -> pa.Table:
    """A block for `PoolActor`. `items` is a pickled list of positions and items."""
    pickled = pa.array([items], pa.large_binary())
    return pa.table({"ticket": [ticket], "call": [call_name], "items": pickled})


@dataclass(frozen=True)
class Answer:
    """What `PoolActor` made of a `request`."""

    ticket: int
    results: bytes
    """A pickled list of positions and results."""
    seconds: float
    node: str

    def to_block(self) -> pa.Table:
        return pa.Table.from_pylist([asdict(self)], _ANSWER)

    @classmethod
    def in_block(cls, block: pa.Table) -> list["Answer"]:
        return [cls(**row) for row in block.to_pylist()]


_ANSWER = pa.schema(
    {"ticket": pa.int64(), "results": pa.large_binary(), "seconds": pa.float64(), "node": pa.utf8()}
)


class PoolActor:
    """An actor of the job's pool of CPUs, which Ray Data calls with one `request` at a time."""

    def __init__(self, execution: str) -> None:
        _prepare_process()
        self._execution = execution
        self._workers: dict[str, _Worker] = {}

    def __call__(self, block: pa.Table) -> pa.Table:
        [row] = block.to_pylist()
        worker = self._worker_of(row["call"])
        started = time.monotonic()
        results = _dumped(
            lambda: worker.results(cloudpickle.loads(row["items"])), cloudpickle.dumps
        )
        node = ray.get_runtime_context().get_node_id()
        return Answer(row["ticket"], results, time.monotonic() - started, node).to_block()

    def _worker_of(self, call_name: str) -> "_Worker":
        """The call's worker. Those of calls that have ended are freed."""
        # Not at the top, since the plain task that checks a node need not import Ray Data.
        from ray.data._internal.execution.interfaces import TaskContext

        setups = TaskContext.get_current().kwargs[SETUPS]
        ended = self._workers.keys() - setups.keys()
        held_steps = any(self._workers[name].holds_steps for name in ended)
        for name in ended:
            del self._workers[name]
        if held_steps:
            gc.collect()  # A stage's models must not add to the next stage's memory.
            if not self._workers:
                gc.freeze()  # What is left is the modules and the tokenizer, which stay.
        if call_name not in self._workers:
            name = f"{self._execution}/{call_name}"
            self._workers[call_name] = _Worker(ray.get(setups[call_name]), name)
        return self._workers[call_name]


class ChainActor:
    """An actor of one pool in a chain. Its results are the next pool's items."""

    def __init__(self, setup: bytes, name: str) -> None:
        _prepare_process()
        self._worker = _Worker(setup, name)

    def __call__(self, block: pa.Table) -> pa.Table:
        return _dumped(lambda: self._worker.results(unpack(block)), pack)


def _prepare_process() -> None:
    # An actor has one core; the reference tokenizer would start a thread for each it can see.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    gc.freeze()  # Or all that Ray imported is searched again and again while the rest loads.
    gc.set_threshold(COLLECT_AFTER)


def _dumped(work: Callable[[], Numbered], dump: Callable[[Numbered], T]) -> T:
    """The dumped results of `work`. No exception reaches Ray Data, which would end the whole pool."""
    try:
        return dump(work())
    except Exception as error:
        failure = Failure(TokenloomError(explain(error)), traceback.format_exc())
        return dump([(0, failure)])


def explain(error: Exception) -> str:
    """An error on a worker, or one of Ray's, which can run to pages, as a sentence and a remedy."""
    lines = str(error).strip().splitlines() or [""]
    if missing := next((line for line in lines if "No module named" in line), None):
        return f"A node lacks a package ({missing.strip()}). Install the same ones on every node."
    if isinstance(error, ray.exceptions.WorkerCrashedError | ray.exceptions.OutOfMemoryError):
        return TASK_KILLS_WORKERS
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = lines[-1]
    else:
        cause = f"{type(error).__name__}: {lines[0]}"
    return f"A task failed on Ray: {cause}\nRun with --verbose to see more."


class _Worker:
    """Works on the items of one call. `name` sets their tries apart from those of other calls."""

    def __init__(self, setup: bytes, name: str) -> None:
        self._setup = setup
        self._name = name
        self._work: Callable[[Any], Any] | None = None

    @property
    def holds_steps(self) -> bool:
        """Whether the call is a pool's, and has made its worker here."""
        return self._work not in (None, Task.run)

    def results(self, items: Numbered) -> Numbered:
        """The result of each item, up to the first failure. Tasks also end after `TASK_SECONDS`."""
        results = []
        deadline = time.monotonic() + TASK_SECONDS
        for position, item in items:
            attempt = partial(self._attempt, position, item)
            result = item if isinstance(item, Failure) else call(attempt)
            results.append((position, result))
            is_late = isinstance(item, Task) and time.monotonic() > deadline
            if is_late or isinstance(result, Failure):
                break
        return results

    def _attempt(self, position: int, item: Any) -> Any:
        """Work on one item. Ray Data would retry it for ever, so tries are counted in Ray's store."""
        is_task = isinstance(item, Task)
        attempts = TASK_ATTEMPTS if is_task else ITEM_ATTEMPTS
        key = f"tokenloom/{self._name}/{position}"
        this_node = ray.get_runtime_context().get_node_id()
        tried_on = (internal_kv._internal_kv_get(key) or b"").decode().split()
        if len(tried_on) >= attempts - 1:
            # A try on a node that has since been lost says nothing about the item.
            alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
            deaths = sum(node in alive for node in tried_on)
            if deaths >= attempts:
                raise TokenloomError(
                    TASK_KILLS_WORKERS if is_task else f"{item}: {ITEM_KILLS_WORKERS}"
                )
            LAST_TRY.set(deaths == attempts - 1)
        internal_kv._internal_kv_put(key, " ".join([*tried_on, this_node]).encode())
        try:
            if self._work is None:
                # Made here, not in __init__, so that a failure is counted and keeps its message.
                self._work = self._make()
            return self._work(item)
        finally:
            internal_kv._internal_kv_del(key)

    def _make(self) -> Callable[[Any], Any]:
        setup: Setup = cloudpickle.loads(self._setup)
        if setup.check:
            check_node(setup.check)
        return setup.make_worker() if setup.make_worker else Task.run
