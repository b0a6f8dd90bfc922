"""Runs a stage that has steps for GPUs as a chain of pools, so that no GPU waits for a CPU's work.

Each such step gets a pool of its own, and so does each run of other steps. A unit's documents go from
one pool to the next as a *parcel* (`parcels.py`). Only the last pool writes. With `take: first`, or a
column that cannot be pickled, the GPU's worker runs the whole stage instead.
"""

import itertools
import statistics
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tokenloom.document import Batch
from tokenloom.executors.base import Executor, GpuExecutor
from tokenloom.plan.plan import Stage
from tokenloom.runner.parcels import Parcel, UnsendableError
from tokenloom.runner.worker import IncompleteError, Outcome, Stages, StageWorker, Task
from tokenloom.steps.blame import started
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.step import Step
from tokenloom.storage.location import Location
from tokenloom.store.cache import Compute
from tokenloom.store.cache_files import cache_folder


def run_tasks(
    executor: Executor,
    worker: "partial[StageWorker]",
    tasks: Sequence[Task],
    stored: Collection[str],
    scratch: Location,
) -> Iterator[tuple[int, Outcome]]:
    """The outcome of each task, by its position. `stored` are the names of the files in the store.

    Work that needs no GPU after all, because it is cached, is done without asking for one.
    """
    stages: Stages = worker.args[0]
    gpus_of = {source: stage.gpus for source, (_, _, stage) in stages.items()}
    left = dict(enumerate(tasks))

    def settled(
        chosen: list[int], results: Iterator[tuple[int, object]]
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield the outcomes of the `chosen` tasks. A task that got none is left for the next try."""
        if not chosen:
            return
        for position, result in results:
            if isinstance(result, Outcome):
                del left[chosen[position]]
                yield chosen[position], result

    if isinstance(executor, GpuExecutor):
        left = {number: tasks[number] for number in largest_first([t.unit.work for t in tasks])}
        folders = {}
        shapes = {}  # The GPUs of each pool in a source's chain.
        for source, (_, _, stage) in stages.items():
            folders[source] = [cache_folder(step) for step in stage.functions if step.gpus]
            shapes[source] = tuple(gpus for gpus, _ in _split(stage)) if stage.gpus else ()
        chosen = [n for n, t in left.items() if _may_be_cached(t, folders[t.source], stored)]
        trying = partial(_WithoutGpus, *worker.args)
        yield from settled(chosen, executor.pool(trying, [left[n] for n in chosen]))
        chains = defaultdict(list)
        for number, task in left.items():
            # A quota is counted in what the last step makes, and tells the reader when to stop.
            if shapes[task.source] and not task.stop:
                chains[shapes[task.source]].append(number)
        for shape, chosen in chains.items():
            own = {left[n].source: stages[left[n].source] for n in chosen}
            pools = [
                (partial(_Link, number, scratch, own, *worker.args[1:]), gpus)
                for number, gpus in enumerate(shape)
            ]
            yield from settled(chosen, executor.pools(pools, [left[n] for n in chosen]))
    for gpus in sorted({gpus_of[task.source] for task in left.values()}):
        chosen = [number for number, task in left.items() if gpus_of[task.source] == gpus]
        yield from settled(chosen, executor.pool(worker, [left[n] for n in chosen], gpus))


def largest_first(sizes: Sequence[int]) -> list[int]:
    """The positions of units in the order to start them, so that no cluster waits for a large last one.

    Units of about the usual size keep the input's order.
    """
    usual = 1.5 * statistics.median(sizes or [0])
    return sorted(range(len(sizes)), key=lambda number: -max(sizes[number], usual))


def _may_be_cached(task: Task, folders: list[str], stored: Collection[str]) -> bool:
    """`folders` hold the caches of the stage's steps for GPUs."""
    views = [task.cached.get(folder) for folder in folders]
    has_results = all(view and (view.files or not view.is_whole) for view in views)
    return bool(folders) and (task.part() in stored or has_results)


def _split(stage: Stage) -> list[tuple[float, tuple[Step, ...]]]:
    """The GPUs and the steps of each pool. The first, which reads, may have no step, nor may the last."""
    pools: list[tuple[float, tuple[Step, ...]]] = []
    for has_gpus, run in itertools.groupby(stage.steps, lambda step: step.gpus > 0):
        steps = tuple(run)
        if has_gpus:
            pools += [(step.gpus, (step,)) for step in steps]
        else:
            pools.append((0, steps))
    if stage.steps[0].gpus:
        pools.insert(0, (0, ()))
    if stage.steps[-1].gpus:
        pools.append((0, ()))
    return pools


class _NeedsGpuError(Exception):
    pass


class _WithoutGpus(StageWorker):
    """Runs a whole stage on the CPU, but gives up on a unit as soon as a GPU's step must be called."""

    def __call__(self, task: Task) -> Outcome | None:  # type: ignore[override]
        try:
            return super().__call__(task)
        except _NeedsGpuError:
            return None

    def compute(self, step: FunctionStep, compute: Compute, documents: Documents) -> Batch:
        if step.gpus:
            raise _NeedsGpuError
        return super().compute(step, compute, documents)


class _Link(StageWorker):
    """A worker of one pool in the chain. It hands the task on with its documents, or writes the part.

    A task whose documents cannot be sent becomes None, and is left for one worker to do whole.
    One that is deferred becomes its `Outcome`.
    """

    def __init__(self, number: int, scratch: Location, stages: Stages, *arguments: Any) -> None:
        own = {}
        for source, (fields, request, stage) in stages.items():
            pools = _split(stage)
            own[source] = fields, request, replace(stage, steps=pools[number][1])
            for step in (step for _, steps in pools[:number] for step in steps):
                if isinstance(step, FunctionStep):  # Columns may hold values of its own classes.
                    started(step.definition.code.load, step.name)
        super().__init__(own, *arguments)
        self._is_last = number == len(pools) - 1
        self._scratch = scratch

    def __call__(self, task: Task | Outcome | None) -> Task | Outcome | None:  # type: ignore[override]
        if not isinstance(task, Task):
            return task
        before = task.parcel or Parcel()
        overflow = self._scratch / task.part()
        if self._is_last:
            outcome = super().__call__(task)
            overflow.remove_tree()
            varying = before.varying | outcome.varying
            return replace(outcome, cache={**before.cache, **outcome.cache}, varying=varying)
        with self.cache_of(task) as cache:
            try:
                parcel = Parcel.of(self.documents(task, cache), overflow / uuid.uuid4().hex)
            except UnsendableError:
                return None
            except IncompleteError:
                parcel = before
            wanted = cache.wanted()
        counts = {**before.cache, **cache.counts}
        varying = before.varying | self.recheck.varying
        if wanted:
            return Outcome(None, cache=counts, varying=varying, wanted=wanted)
        return replace(task, parcel=replace(parcel, cache=counts, varying=varying))
