"""The engine ray: one Ray Data pool of actors for all of a job's work on CPUs (`ray_pool.py`).

A stage that needs GPUs has pools of its own, which end with it (`ray_chain.py`).
"""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import cloudpickle
import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tokenloom.errors import TokenloomError
from tokenloom.executors import ray_worker, worker
from tokenloom.executors.base import Item, Pool, T
from tokenloom.executors.ray_chain import PoolChain, gpus_needed
from tokenloom.executors.ray_pace import LAST_ROUNDS, ItemBlocks, Numbered, TaskBlocks
from tokenloom.executors.ray_pool import ActorPool
from tokenloom.executors.ray_worker import Setup, Task
from tokenloom.progress import Reporter

Results = Generator[tuple[int, Any], None, None]

_BLOCKS_PER_WORKER = 2 + LAST_ROUNDS + 1
"""Unfinished blocks: an actor's two, and enough in the queue to tell when the last rounds begin."""
_POLL_SECONDS = 5.0
"""Seconds between looks at whether the run has any workers."""
_SECONDS_TO_START = 60.0
_NO_CPUS = (
    "Waiting for workers: the cluster has no CPUs yet. "
    "The request is posted, and nodes are used as they join."
)
_NO_FREE_CPUS = (
    "Waiting for workers: none has started. Other work may be holding all of the cluster's CPUs, "
    "which `ray status` shows."
)


class RayExecutor:
    """Runs tasks on a Ray that is up. `private` says that tokenloom started it, so it cannot grow."""

    def __init__(self, workers: int | None, private: bool, verbose: bool, report: Reporter) -> None:
        self._workers = workers
        self._private = private
        self._verbose = verbose
        self._report = report
        self._check: bytes | None = None
        self._most_workers = 0
        self._actors = ActorPool(self._context(), self._cores, workers)
        self._calls = WeakSet[Results]()

    def start_workers(self, most: int) -> None:
        self._actors.start(max(min(most, self._cores()), 1))

    def close(self) -> None:
        """Kill all actors, also those of a call that an exception's traceback keeps from ending."""
        for results in list(self._calls):
            results.close()
        self._actors.stop()

    def pool(
        self, make_worker: Callable[[], Callable[[Item], T]], items: Sequence[Item], gpus: float = 0
    ) -> Iterator[tuple[int, T]]:
        if gpus:
            return self.pools([(make_worker, gpus)], items)
        blocks = ItemBlocks(items, max(self._cores(), 1), can_grow=not self._private)
        return self._tracked(self._on_pool(Setup(make_worker, self._check), blocks))

    def run(self, tasks: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        blocks = TaskBlocks(enumerate(Task(cloudpickle.dumps(task)) for task in tasks))
        return self._tracked(self._on_pool(Setup(None, self._check), blocks))

    def pools(self, pools: Sequence[Pool], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        return self._tracked(self._on_chain(pools, items))

    def on_every_node(self, check: Callable[[], None]) -> None:
        if self._private:
            return
        self._check = cloudpickle.dumps(check)
        call = ray.remote(num_cpus=0)(worker.call)
        this_node = ray.get_runtime_context().get_node_id()
        calls = [
            call.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)
            ).remote(partial(ray_worker.check_node, self._check))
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

    def _tracked(self, results: Results) -> Results:
        self._calls.add(results)
        return results

    def _on_pool(self, setup: Setup, blocks: ItemBlocks | TaskBlocks) -> Results:
        call = self._actors.open(cloudpickle.dumps(setup))
        unfinished: dict[int, Numbered] = {}
        try:
            with self._watching():
                while True:
                    window = _BLOCKS_PER_WORKER * max(self._most_workers, 2)
                    while len(unfinished) < window and (block := blocks.next()):
                        unfinished[self._actors.submit(call, cloudpickle.dumps(block))] = block
                    if not unfinished:
                        return
                    self._actors.expect(blocks.outlook())
                    answer = self._actors.answer(call)
                    results = cloudpickle.loads(answer.results)
                    block = unfinished.pop(answer.ticket)
                    blocks.answered(block, len(results), answer.seconds, answer.node)
                    for position, result in results:
                        yield position, worker.unwrap(result)
        finally:
            self._actors.close(call)

    def _on_chain(self, pools: Sequence[Pool], items: Sequence[Any]) -> Results:
        self._actors.stop()  # These pools need its CPUs.
        chain = PoolChain(
            pools,
            self._check,
            cores=max(self._cores(), 1),
            copies=self._copies_for([gpus for _, gpus in pools if gpus]),
            workers=self._workers,
            can_grow=not self._private,
        )
        with self._watching(), closing(chain.results(items, self._context())) as results:
            for position, result in results:
                yield position, worker.unwrap(result)

    def _copies_for(self, shares: list[float]) -> int:
        """How many actors fit now in each of the pools that have these GPUs, but at least 1."""
        needed = gpus_needed(shares)
        found = ray.cluster_resources().get("GPU", 0)
        if found >= needed:
            return int(found / needed)
        asking = "A step asks" if len(shares) == 1 else f"{len(shares)} steps that run at once ask"
        problem = f"{asking} for {needed:g} GPU, and Ray finds {found:g}"
        if self._private:
            sharing = "" if len(shares) == 1 else " Steps can share one, as with gpus: 0.5."
            raise TokenloomError(
                f"{problem} on this machine. "
                f"Use a cluster that has them, or give a step gpus: 0 to run on the CPU.{sharing}"
            )
        self._report.say(f"Waiting for GPUs: the request is posted to the cluster. {problem}.")
        return 1

    def _cores(self) -> int:
        cores = int(ray.cluster_resources().get("CPU", 0))
        cores = min(cores, self._workers or cores)
        self._most_workers = max(self._most_workers, cores)
        return cores

    def _context(self) -> ray.data.DataContext:
        context = ray.data.DataContext.get_current().copy()
        context.target_max_block_size = None  # Otherwise Ray splits and merges the blocks.
        context.enable_progress_bars = self._verbose
        context.print_on_execution_start = self._verbose
        context.raise_original_map_exception = True
        # One large compressed file, or a wait for nodes, may take any time.
        context.execution_no_progress_timeout_s = -1
        return context

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Says what the run is waiting for, and puts Ray's own failures in a sentence."""
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[done], daemon=True)
        watcher.start()
        try:
            yield
        except ray.exceptions.RayError as error:
            raise TokenloomError(ray_worker.explain(error)) from error
        finally:
            done.set()
            watcher.join()

    def _watch(self, done: threading.Event) -> None:
        said = None
        waiting_since = time.monotonic()
        pause = 0.5
        while not done.wait(pause):
            has_cores = self._cores() > 0
            if not has_cores or not self._actors.is_waiting_for_actors:
                waiting_since = time.monotonic()
            if not has_cores:
                news = _NO_CPUS
            elif time.monotonic() > waiting_since + _SECONDS_TO_START:
                news = _NO_FREE_CPUS
            else:
                news = None
            if news and news != said:
                self._report.say(news)
            said = news
            pause = _POLL_SECONDS
