"""The engine ray: one Ray Data pool of actors for all of a job's work on CPUs.

A stage that needs GPUs has pools of its own, which end with it.
"""

import itertools
import math
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tokenloom.errors import TokenloomError
from tokenloom.executors import ray_worker, worker
from tokenloom.executors.base import Item, Pool, T
from tokenloom.executors.packed import Packed
from tokenloom.executors.ray_pace import LAST_ROUNDS, Paces
from tokenloom.executors.ray_pool import ActorPool
from tokenloom.executors.ray_worker import Numbered, Setup, Task
from tokenloom.progress import Reporter

_POLL_SECONDS = 5.0
"""Seconds between looks at whether the cluster has any CPUs."""
_MOST_TASKS = 2**14
"""Ray Data's start-up and the driver's memory grow with the number of blocks."""
_CORES_PER_ITEM = 32
"""One driver schedules about a hundred blocks a second, so a larger cluster needs larger ones."""
_ENOUGH = 4
"""This many items hide the 15 ms that a task costs."""
_MOST_IN_BLOCK = 16
_TASKS_LEFT = 12
"""A task is at most this fraction of a core's remaining items. An actor holds two tasks, so even
one that is five times slower than the others finishes those in time."""


class RayExecutor:
    """Runs tasks on a Ray that is up. `private` says that tokenloom started it, so it cannot grow."""

    def __init__(self, workers: int | None, private: bool, verbose: bool, report: Reporter) -> None:
        self._workers = workers
        self._private = private
        self._verbose = verbose
        self._report = report
        self._check: Callable[[], None] | None = None
        self._most_workers = 0
        self._actors = ActorPool(self._context(), self._cores, workers)

    def start_workers(self, most: int) -> None:
        self._actors.start(max(min(most, self._cores()), 1))

    def close(self) -> None:
        self._actors.stop()

    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        if gpus:
            return self.pools([(make_worker, gpus)], items)
        numbered = list(enumerate(items))
        shares = share_out(len(items), max(self._cores(), 1), not self._private)
        blocks = (numbered[some] for some in shares)
        return self._map(Setup(make_worker, self._check), lambda: next(blocks, []), lambda *_: None)

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        blocks = TaskBlocks(enumerate(Task(cloudpickle.dumps(task)) for task in tasks))
        return self._map(Setup(None, None), blocks.next, blocks.answered)

    def _map(
        self,
        setup: Setup,
        next_block: Callable[[], Numbered],
        answered: Callable[[Numbered, int, float], None],
    ) -> Iterator[tuple[int, Any]]:
        """The results of blocks of items, from the job's pool.

        `answered` is given each block, how many of its items were done, and the seconds they took.
        """
        call = self._actors.open(cloudpickle.dumps(setup))
        unfinished: dict[int, Numbered] = {}
        paces = Paces()
        try:
            with self._watching():
                while True:
                    # Enough that the pool can tell when the last rounds begin.
                    window = (LAST_ROUNDS + 3) * max(self._most_workers, 2)
                    while len(unfinished) < window and (block := next_block()):
                        unfinished[self._actors.submit(call, cloudpickle.dumps(block))] = block
                    if not unfinished:
                        return
                    answer = self._actors.result(call)
                    results = cloudpickle.loads(answer["results"])
                    answered(unfinished.pop(answer["ticket"]), len(results), answer["seconds"])
                    if setup.make_worker:  # Tasks differ too much to tell a node's pace.
                        paces.add(answer["node"], answer["seconds"] / len(results))
                        self._actors.avoid(paces.slow_nodes())
                    for position, result in results:
                        yield position, worker.unwrap(result)
        finally:
            self._actors.close(call)

    def pools(self, pools: Sequence[Pool], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        self._actors.stop()  # These pools need its CPUs.
        cores = max(self._cores(), 1)
        is_chain = len(pools) > 1
        copies = self._copies_for(sum(gpus for _, gpus in pools))
        numbered = list(enumerate(items))
        # In a chain, a task's documents are all held at once, so it has as few items as can be.
        shares = share_out(len(items), min(cores, copies), is_chain or not self._private)
        tasks = [Packed.of(numbered[some]).to_block() for some in shares]
        with ray.data.DataContext.current(self._context()), self._watching():
            results: ray.data.Dataset = ray.data.from_blocks(tasks)
            for make_worker, gpus in pools:
                setup = cloudpickle.dumps(Setup(make_worker, self._check))
                results = results.map_batches(
                    ray_worker.ChainActor,
                    fn_constructor_args=(setup, uuid.uuid4().hex),
                    num_gpus=gpus,
                    batch_size=1,  # A block is one row, and Ray wants a number when it gives GPUs.
                    batch_format="pyarrow",
                    **self._scaling(pools, gpus, copies, len(tasks)),
                )
            for block in results.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for position, result in Packed.from_block(block).value():
                    yield position, worker.unwrap(result)

    def on_every_node(self, check: Callable[[], None]) -> None:
        if self._private:
            return
        self._check = check
        call = ray.remote(num_cpus=0)(worker.call)
        this_node = ray.get_runtime_context().get_node_id()
        calls = [
            call.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)
            ).remote(partial(ray_worker.check_node, check))
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != this_node
        ]
        with self._watching():
            for result in ray.get(calls):
                worker.unwrap(result)

    def describe(self) -> dict[str, Any]:
        hosts = sorted({node["NodeManagerHostname"] for node in ray.nodes()})
        return {
            "engine": "ray",
            "ray": ray.__version__,
            "workers": self._most_workers,
            "hosts": hosts,
        }

    def _copies_for(self, gpus: float) -> int:
        """How many workers with `gpus` GPUs each fit now, but at least 1."""
        fit = int(ray.cluster_resources().get("GPU", 0) / gpus)
        if not fit and self._private:
            raise TokenloomError(
                f"A step asks for {gpus:g} GPU, and Ray finds too few on this machine. "
                "Use a cluster that has them, or give the step gpus: 0 to run on the CPU."
            )
        if not fit:
            self._report.say("Waiting for GPUs: the request is posted to the cluster.")
        return max(fit, 1)

    def _scaling(
        self, pools: Sequence[Pool], gpus: float, copies: int, tasks: int
    ) -> dict[str, Any]:
        """The options that say how many actors one of the `pools` has, and the CPUs of each.

        In a chain, a GPU's actor takes no CPU, or the other pools could fill its node and starve it.
        Those start with one actor and grow as they fall behind.
        """
        cores = max(self._cores(), 1)
        most = min(self._workers or tasks, tasks)
        if len(pools) == 1:
            cpus = 1.0
            first = min(cores, copies, most)
        elif gpus:
            cpus = 0
            first = min(copies, most)
        else:
            cpu_pools = sum(not pool_gpus for _, pool_gpus in pools)
            cpus = min(int(cores / cpu_pools * 100) / 100, 1)
            first = 1
            if self._private:
                most = min(most, max(cores - cpu_pools + 1, 1))
        if self._private and (len(pools) == 1 or gpus):
            compute = ray.data.ActorPoolStrategy(size=first)
        else:
            compute = ray.data.ActorPoolStrategy(min_size=1, initial_size=first, max_size=most)
        return {"num_cpus": cpus, "compute": compute}

    def _cores(self) -> int:
        cores = int(ray.cluster_resources().get("CPU", 0))
        cores = min(cores, self._workers or cores)
        self._most_workers = max(self._most_workers, cores)
        return cores

    def _context(self) -> ray.data.DataContext:
        context = ray.data.DataContext.get_current().copy()
        context.target_max_block_size = None  # Otherwise Ray splits and merges the blocks.
        context.enable_progress_bars = context.print_on_execution_start = self._verbose
        context.raise_original_map_exception = True
        # One large compressed file, or a wait for nodes, may take any time.
        context.execution_no_progress_timeout_s = -1
        return context

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Says what the run is waiting for, and puts Ray's own failures in a sentence."""
        done = threading.Event()

        def watch() -> None:
            had_cores = True
            pause = 0.5
            while not done.wait(pause):
                has_cores = self._cores() > 0
                if had_cores and not has_cores:
                    self._report.say(
                        "Waiting for workers: the cluster has no CPUs yet. "
                        "The request is posted, and nodes are used as they join."
                    )
                had_cores = has_cores
                pause = _POLL_SECONDS

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except ray.exceptions.RayError as error:
            raise TokenloomError(ray_worker.explain(error)) from error
        finally:
            done.set()
            watcher.join()


class TaskBlocks:
    """Groups tasks of unknown length into blocks, each of which costs Ray Data about 15 ms.

    Blocks grow while their tasks are short. The tasks that an actor left go out again.
    """

    def __init__(self, tasks: Iterator[tuple[int, Task]]) -> None:
        self._tasks = tasks
        self._left: deque[tuple[int, Task]] = deque()
        self._size = 1

    def next(self) -> Numbered:
        """The next block, which is empty if no task is waiting."""
        block = [self._left.popleft() for _ in range(min(self._size, len(self._left)))]
        return block + list(itertools.islice(self._tasks, self._size - len(block)))

    def answered(self, block: Numbered, done: int, seconds: float) -> None:
        self._left.extend(block[done:])
        fit = int(done * ray_worker.TASK_SECONDS / 2 / max(seconds, 1e-6))
        self._size = max(min(fit, 2 * self._size, _MOST_IN_BLOCK), 1)


def share_out(items: int, cores: int, can_grow: bool) -> Iterator[slice]:
    """Group a pool's items into tasks. Tasks shrink towards the end, so that all cores finish together.

    A cluster that `can_grow` is given as many as its driver can schedule, for nodes yet to join.
    """
    most = max(math.ceil(cores / _CORES_PER_ITEM), 1 if can_grow else _ENOUGH)
    least = max(math.ceil(items / _MOST_TASKS), 1)
    start = 0
    while start < items:
        size = max(min(most, (items - start) // (_TASKS_LEFT * cores)), least)
        yield slice(start, start + size)
        start += size
