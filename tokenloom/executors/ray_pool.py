"""A Ray Data actor pool that lasts for a whole job, and takes blocks as the job makes them.

A Ray Data actor needs seconds to start, and its process ends with its dataset. So a job has one
dataset, whose input never ends. Ray Data has no public way to make one: `_Feed` and `_Execution`
extend its internals, which is one reason why Ray's version is pinned.
"""

import itertools
import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
import ray.data
from ray.data._internal.actor_autoscaler import ActorPoolScalingRequest
from ray.data._internal.execution.backpressure_policy import (
    ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY,
)
from ray.data._internal.execution.interfaces import BlockEntry, PhysicalOperator, RefBundle
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.data._internal.logical.optimizers import get_execution_plan
from ray.data.block import BlockAccessor

from tokenloom.executors import ray_worker
from tokenloom.executors.ray_pace import LAST_ROUNDS, Load, places_for

IDLE_SECONDS = 60.0
"""Idle actors give back their CPUs once there has been no new block for this long."""
_PAUSE_SECONDS = 0.1


@dataclass(eq=False)
class Call:
    """One call of `Executor.pool` or `Executor.run`."""

    setup: "ray.ObjectRef[bytes]"
    """The pickled `ray_worker.Setup`."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    results: deque[dict[str, Any]] = field(default_factory=deque)
    """The answers of `PoolActor` that the caller has not yet taken."""


class ActorPool:
    """The driver's side of the pool. Calls may be nested or interleaved, in one thread.

    The pool has an actor for each unfinished block, up to `cores()`.
    """

    def __init__(self, context: ray.data.DataContext, cores: Callable[[], int], most: int | None):
        self._context = context
        self._cores = cores
        self._most = most
        self._execution: _Execution | None = None
        self._calls: list[Call] = []
        self._tickets = itertools.count()
        self._unfinished: dict[int, tuple[Call, RefBundle]] = {}

    def start(self, actors: int) -> "_Execution":
        """Start this many actors, if the pool is not running. Does not wait for them."""
        if self._execution is None:
            compute = ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=actors,
                max_size=self._most,
                max_tasks_in_flight_per_actor=2,
                # Still one call at a time, but in the thread that has the task's arguments.
                enable_true_multi_threading=True,
            )
            self._execution = _Execution(self._context, compute, self._cores, self._task_arguments)
            for _, bundle in self._unfinished.values():
                self._execution.feed.put(bundle)
        return self._execution

    def stop(self) -> None:
        """Kill the actors. The next use starts others, which do the unfinished blocks."""
        if self._execution:
            self._execution.shutdown(force=True)
            self._execution = None

    def open(self, setup: bytes) -> Call:
        call = Call(ray.put(setup))
        self._calls = [*self._calls, call]  # A new list, since the execution's thread reads it.
        return call

    def close(self, call: Call) -> None:
        """End a call. If some of its blocks are unfinished, stop the actors that may be on them."""
        others = {key: each for key, each in self._unfinished.items() if each[0] is not call}
        if len(others) < len(self._unfinished):
            self._unfinished = others
            self.stop()
        self._calls = [each for each in self._calls if each is not call]
        self.avoid({})

    def submit(self, call: Call, items: bytes) -> int:
        """Queue a block of pickled items, and return its ticket."""
        execution = self.start(1)
        ticket = next(self._tickets)
        block = ray_worker.request(ticket, call.name, items)
        entry = BlockEntry(ray.put(block), BlockAccessor.for_block(block).get_metadata())
        bundle = RefBundle((entry,), block.schema, owns_blocks=False)
        self._unfinished[ticket] = call, bundle
        execution.feed.put(bundle)
        return ticket

    def avoid(self, slow_nodes: dict[str, float]) -> None:
        """Keep the last blocks from these nodes, until the call ends."""
        if self._execution:
            self._execution.feed.slow_nodes = slow_nodes

    def result(self, call: Call) -> dict[str, Any]:
        """Wait for the answer to any one of the call's blocks."""
        while not call.results:
            for block in ray.get(self.start(1).outputs.get_next().block_refs):
                for row in block.to_pylist():
                    owner, _ = self._unfinished.pop(row["ticket"])
                    owner.results.append(row)
        return call.results.popleft()

    def _task_arguments(self) -> dict[str, Any]:
        return {ray_worker.SETUPS: {call.name: call.setup for call in self._calls}}


class _Feed(PhysicalOperator):  # type: ignore[misc]
    """The dataset's input. It holds each block back until an actor can take it."""

    def __init__(self, context: ray.data.DataContext) -> None:
        super().__init__("Input", [], context)
        self.waiting: deque[RefBundle] = deque()
        self.has_news = threading.Event()
        self.last_given_at = math.inf  # Actors that were started early wait for the first block.
        self.slow_nodes: dict[str, float] = {}
        self._given = 0

    @property
    def mapper(self) -> Any:
        return self.output_dependencies[0]

    @property
    def actors(self) -> Any:
        return self.mapper.get_autoscaling_actor_pools()[0]

    @property
    def on_the_way(self) -> int:
        """The blocks that have left this operator, and not yet reached an actor."""
        return int(self._given - self.mapper.metrics.num_tasks_submitted)

    def put(self, bundle: RefBundle) -> None:
        self.waiting.append(bundle)
        self.has_news.set()

    def has_next(self) -> bool:
        actors = self.actors
        if self.slow_nodes:  # Only then is it worth looking at each of what may be thousands.
            room = sum(self._places().values())
        elif len(self.waiting) > LAST_ROUNDS * actors.current_size():
            room = 2 * actors.num_alive_actors() - actors.num_tasks_in_flight()
        else:
            room = actors.num_idle_actors()
        return bool(self.waiting) and room > self.on_the_way

    def choose_actor(self, least_busy: Callable[..., Any], *given: Any, **options: Any) -> Any:
        """Takes the place of Ray Data's choice, which is the `least_busy` actor however slow."""
        places = self._places() if self.slow_nodes else {}
        best = max(places, key=places.__getitem__, default=None)
        return best if places.get(best) else least_busy(*given, **options)

    def _places(self) -> dict[Any, int]:
        states = self.actors._running_actors
        alive = self.actors._alive_actors_to_in_flight_tasks_heap
        loads = [
            Load(states[each].actor_location, states[each].num_tasks_in_flight) for each in alive
        ]
        waiting = len(self.waiting) + self.on_the_way
        return dict(zip(alive, places_for(loads, waiting, self.slow_nodes), strict=True))

    def _get_next_inner(self) -> RefBundle:
        self._given += 1
        self.last_given_at = time.monotonic()
        return self.waiting.popleft()

    def _add_input_inner(self, refs: RefBundle, input_index: int) -> None:
        raise AssertionError("The feed has no operator before it.")

    def has_execution_finished(self) -> bool:
        return False

    def get_stats(self) -> dict[str, Any]:
        return {}


class _Sizer:
    """Takes the place of Ray Data's actor autoscaler, which would end idle actors between stages."""

    def __init__(self, feed: _Feed, cores: Callable[[], int]) -> None:
        self._feed = feed
        self._cores = cores
        self._last_counted = 0.0
        self._most = 1

    def try_trigger_scaling(self) -> None:
        actors = self._feed.actors
        now = time.monotonic()
        if waiting := len(self._feed.waiting) + self._feed.on_the_way:
            if now > self._last_counted + 1:
                self._last_counted = now
                # On a cluster without workers, one pending actor makes the autoscaler start a node.
                self._most = max(self._cores(), 1)
            wanted = min(waiting + actors.num_tasks_in_flight(), self._most)
            change = max(wanted - actors.current_size(), 0)
        elif now > self._feed.last_given_at + IDLE_SECONDS:
            change = -actors.current_size()  # Ray spares the actors that have a block.
        elif actors.num_restarting_actors():
            # An actor from a lost node still has its blocks, and may need an idle actor's CPU.
            change = min(self._cores() - actors.current_size(), 0)
        else:
            change = 0
        if change:
            actors.scale(ActorPoolScalingRequest(delta=change, force=True))


class _Execution(StreamingExecutor):  # type: ignore[misc]
    """One run of the dataset, from the start of its actors until they are killed."""

    def __init__(
        self,
        context: ray.data.DataContext,
        compute: ray.data.ActorPoolStrategy,
        cores: Callable[[], int],
        task_arguments: Callable[[], dict[str, Any]],
    ) -> None:
        context = context.copy()
        # The blocks are small, and the caller limits how many there are.
        context.set_config(ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY, [])
        context.op_resource_reservation_enabled = False
        # Every block is on the driver's node, whose actors would otherwise get two before others one.
        context.execution_options._actor_locality_enabled = False
        self.feed = _Feed(context)
        self._sizer = _Sizer(self.feed, cores)
        name = f"tokenloom_{uuid.uuid4().hex}"
        with ray.data.DataContext.current(context):
            dataset = ray.data.from_blocks([ray_worker.request(0, "", b"")]).map_batches(
                ray_worker.PoolActor,
                fn_constructor_args=(name,),
                num_cpus=1,
                batch_size=None,
                batch_format="pyarrow",
                compute=compute,
            )
            mapper: Any = get_execution_plan(dataset._logical_plan)[0].dag
        mapper._input_dependencies = [self.feed]  # In place of that one block.
        self.feed._output_dependencies = [mapper]
        actors = self.feed.actors
        actors.select_actors = partial(self.feed.choose_actor, actors.select_actors)
        mapper.add_map_task_kwargs_fn(task_arguments)
        super().__init__(context, name)
        self.outputs = self.execute(mapper)

    def _scheduling_loop_step(self, topology: Any) -> bool:
        self._actor_autoscaler = self._sizer
        if not self.feed.mapper.get_active_tasks():
            # Ray's loop pauses only by waiting for tasks.
            self.feed.has_news.wait(0.002 if self.feed.waiting else _PAUSE_SECONDS)
            self.feed.has_news.clear()
        return super()._scheduling_loop_step(topology)

    def shutdown(self, force: bool, exception: Exception | None = None) -> None:
        """Always by force, or a step that never returns would keep its CPU."""
        self.feed.has_news.set()
        super().shutdown(True, exception)
