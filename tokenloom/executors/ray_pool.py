"""A Ray Data actor pool that lasts for a whole job, and takes blocks as the job makes them.

A Ray Data actor needs seconds to start, and its process ends with its dataset. So a job has one
dataset, whose input never ends. Ray Data has no public way to make one: `_Execution` and the
classes below it extend its internals, which is one reason why Ray's version is pinned.
"""

import itertools
import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
import ray.data
from ray.data._internal.actor_autoscaler import ActorPoolScalingRequest
from ray.data._internal.execution.backpressure_policy import (
    ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY,
)
from ray.data._internal.execution.interfaces import BlockEntry, PhysicalOperator, RefBundle
from ray.data._internal.execution.metadata_fetcher import InlineMetadataFetcher
from ray.data.block import BlockAccessor

from tokenloom.executors import ray_worker
from tokenloom.executors.ray_execution import Execution, last_operator
from tokenloom.executors.ray_pace import Demand, Load, Outlook, assign
from tokenloom.executors.ray_worker import Answer

_PAUSE_SECONDS = 0.1
_RECOUNT_SECONDS = 1.0


@dataclass(eq=False)
class Call:
    """One call of `Executor.pool` or `Executor.run`."""

    setup: "ray.ObjectRef[bytes]"
    """The pickled `ray_worker.Setup`."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    answers: deque[Answer] = field(default_factory=deque)
    """Those that have arrived, and that the caller has not yet taken."""


class ActorPool:
    """The caller's side of the pool. Calls may be nested or interleaved, in one thread.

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

    @property
    def is_waiting_for_actors(self) -> bool:
        """Whether the pool is running, and none of its actors is."""
        execution = self._execution
        return execution is not None and not execution.actors.num_alive_actors()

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
                self._execution.put(bundle)
        return self._execution

    def stop(self) -> None:
        """Kill the actors. The next use starts others, which do the unfinished blocks."""
        if self._execution:
            self._execution.shutdown()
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
        self.expect(Outlook())

    def submit(self, call: Call, items: bytes) -> int:
        """Queue a block of pickled items, and return its ticket."""
        execution = self.start(1)
        ticket = next(self._tickets)
        block = ray_worker.request(ticket, call.name, items)
        entry = BlockEntry(ray.put(block), BlockAccessor.for_block(block).get_metadata())
        bundle = RefBundle((entry,), block.schema, owns_blocks=False)
        self._unfinished[ticket] = call, bundle
        execution.put(bundle)
        return ticket

    def expect(self, outlook: Outlook) -> None:
        """Share out the queued blocks by this outlook, until the next one."""
        if self._execution:
            self._execution.outlook = outlook

    def answer(self, call: Call) -> Answer:
        """Wait for the answer to any one of the call's blocks."""
        while not call.answers:
            for block in ray.get(self.start(1).outputs.get_next().block_refs):
                for answer in Answer.in_block(block):
                    owner, _ = self._unfinished.pop(answer.ticket)
                    owner.answers.append(answer)
        return call.answers.popleft()

    def _task_arguments(self) -> dict[str, Any]:
        return {ray_worker.SETUPS: {call.name: call.setup for call in self._calls}}


class _Execution(Execution):
    """One run of the dataset, from the start of its actors until they are killed.

    Its thread hands out the queued blocks between the steps of Ray Data's loop.
    """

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
        name = f"tokenloom_{uuid.uuid4().hex}"
        self._mapper = _endless_map(context, compute, name)
        self._mapper.add_map_task_kwargs_fn(task_arguments)
        super().__init__(context, name)
        # The default fetches in a thread, and finds an actor idle two steps of 0.1 s later.
        self._metadata_fetcher = InlineMetadataFetcher()
        self.actors = self._mapper.actor_pool
        self.outlook = Outlook()
        self._queue: deque[RefBundle] = deque()
        self._has_news = threading.Event()
        self._sizer = _Sizer(self.actors, self._queue, cores)
        self.outputs = self.execute(self._mapper)

    def put(self, bundle: RefBundle) -> None:
        self._queue.append(bundle)
        self._has_news.set()

    def shutdown(self, force: bool = True, exception: Exception | None = None) -> None:
        self._is_stopping = True
        self._has_news.set()
        super().shutdown(force, exception)

    def _scheduling_loop_step(self, topology: Any) -> bool:
        self._actor_autoscaler = self._sizer  # `execute` sets Ray's own, just before this loop.
        self._has_news.clear()
        self._hand_out()
        # Ray's loop pauses only by waiting for tasks.
        if not self._mapper.get_active_tasks() and not self._is_stopping:
            self._has_news.wait(_PAUSE_SECONDS)
            self._hand_out()
        return super()._scheduling_loop_step(topology)

    def _hand_out(self) -> None:
        """Give queued blocks to the actors that `assign` chooses."""
        if not self._queue:
            return
        alive = list(self.actors._alive_actors_to_in_flight_tasks_heap)
        states = [self.actors._running_actors[actor] for actor in alive]
        loads = [Load(state.actor_location, state.num_tasks_in_flight) for state in states]
        for number in assign(loads, len(self._queue), self.outlook):
            # Ray Data would choose the least busy actor, however slow.
            self.actors.select_actors = lambda taker=alive[number], **_: taker
            self._mapper.add_input(self._queue.popleft(), 0)
            del self.actors.select_actors


def _endless_map(
    context: ray.data.DataContext, compute: ray.data.ActorPoolStrategy, name: str
) -> Any:
    """The physical operator of a `map_batches` with `PoolActor`, whose input never ends."""
    with ray.data.DataContext.current(context):
        dataset = ray.data.from_blocks([ray_worker.request(0, "", b"")]).map_batches(
            ray_worker.PoolActor,
            fn_constructor_args=(name,),
            num_cpus=1,
            batch_size=None,
            batch_format="pyarrow",
            compute=compute,
        )
        mapper = last_operator(dataset)
    source = _EndlessInput("Input", [], context)
    mapper._input_dependencies = [source]  # In place of that one block.
    source._output_dependencies = [mapper]
    return mapper


class _EndlessInput(PhysicalOperator):  # type: ignore[misc]
    """Has no blocks, but keeps Ray Data from taking the next operator for finished."""

    def has_next(self) -> bool:
        return False

    def has_execution_finished(self) -> bool:
        return False

    def get_stats(self) -> dict[str, Any]:
        return {}

    def _get_next_inner(self) -> RefBundle:
        raise AssertionError("This operator has no blocks.")

    def _add_input_inner(self, refs: RefBundle, input_index: int) -> None:
        raise AssertionError("No operator comes before this one.")


class _Sizer:
    """Takes the place of Ray Data's actor autoscaler, which would end idle actors between stages."""

    def __init__(self, actors: Any, queue: deque[RefBundle], cores: Callable[[], int]) -> None:
        self._actors = actors
        self._queue = queue
        self._cores = cores
        self._counted_at = -math.inf
        self._most = 1
        self._demand = Demand()
        self._demand.peak(time.monotonic(), actors.initial_size())

    def try_trigger_scaling(self) -> None:
        now = time.monotonic()
        if now > self._counted_at + _RECOUNT_SECONDS:
            self._counted_at = now
            # On a cluster without workers, one pending actor makes the autoscaler start a node.
            self._most = max(self._cores(), 1)
        blocks = len(self._queue) + self._actors.num_tasks_in_flight()
        needed = min(blocks, self._most)
        # An actor from a lost node still has its blocks, so the pool must shrink to leave it a CPU.
        kept = min(self._demand.peak(now, needed), self._most)
        size = self._actors.current_size()
        if self._queue and size < needed:
            self._actors.scale(ActorPoolScalingRequest(delta=needed - size, force=True))
        elif size > kept:
            self._release(size - kept)

    def _release(self, count: int) -> None:
        """End up to `count` actors that have no block: first those that have not started."""
        pending = set(self._actors._pending_actors.values())
        self._actors.scale(ActorPoolScalingRequest(delta=-count, force=True))
        # Ray Data only forgets these, so the cluster would still start nodes for them.
        for actor in pending - set(self._actors._pending_actors.values()):
            ray.kill(actor)
