"""Picks the engine for an amount of work, starts it, and keeps it for the rest of a run."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenloom.errors import JobError
from tokenloom.executors.base import Executor, InlineExecutor, SlowToStart, is_ray_running
from tokenloom.progress import Reporter
from tokenloom.usercode.interpreter import can_fork

LOCAL_SECONDS = 1.5
"""About what it costs to start and stop the local engine's workers, with their tokenizers."""
FORKED_SECONDS = 0.4
"""The same cost if the workers are forks, and not new interpreters."""

_CGROUP = Path("/sys/fs/cgroup")
_SMALL_EXPORT_SECONDS = 2
"""A shorter export does not repay sending it to workers, even if the engine is running."""


def cores() -> int:
    """How many cores this process may use, given its CPU affinity and its container's limit."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # With no limit, the quota is "max" or -1.
            quota, period = (int(n) for file in files for n in (_CGROUP / file).read_text().split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


@dataclass(frozen=True)
class EngineChoice:
    """What the user asked for with `--engine`, `--workers`, `--address` and `--verbose`."""

    name: str = "auto"
    workers: int | None = None
    address: str | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.name not in ("auto", "local", "ray", "inline"):
            raise JobError(f'engine: there is no "{self.name}". Use auto, local, ray or inline.')
        if self.workers is not None and self.workers < 1:
            raise JobError("workers: must be at least 1.")
        if self.name in ("inline", "local") and self.address:
            raise JobError(
                f"The engine {self.name} cannot use a cluster. Leave out one of the two."
            )

    @property
    def cluster(self) -> str | None:
        """The address to join: the one given, or the one that Ray sets for a submitted job."""
        address = self.address or os.environ.get("RAY_ADDRESS")
        return None if address == "local" else address or None

    @property
    def break_even(self) -> float:
        """The seconds of one core's work from which worker processes are used."""
        if self.name == "inline":
            return math.inf
        if self.name != "auto" or self.cluster or is_ray_running():
            return 0
        workers = min(self.workers or cores(), cores())
        cost = FORKED_SECONDS if can_fork() else LOCAL_SECONDS
        return cost * workers / (workers - 1) if workers > 1 else math.inf

    def engine_for(self, seconds: float) -> str:
        """The engine for work that would take one core `seconds`. Infinity means it needs GPUs."""
        if self.name != "auto":
            return self.name
        if seconds == math.inf or self.cluster or is_ray_running():
            return "ray"
        return "inline" if seconds < self.break_even else "local"

    def start(self, seconds: float, report: Reporter) -> AbstractContextManager[Executor]:
        """Start `engine_for(seconds)`, which runs until the result is closed."""
        engine = self.engine_for(seconds)
        if engine == "inline":
            return nullcontext(InlineExecutor())
        if engine == "local":
            from tokenloom.executors.local import NO_GPUS, LocalExecutor

            if seconds == math.inf:
                raise JobError(NO_GPUS)
            workers = self.workers or cores()
            local = LocalExecutor(workers, self.verbose, report, fall_back=self.name == "auto")
            local.fork(seconds)
            return closing(local)
        from tokenloom.executors.session import ray_engine

        return ray_engine(self.cluster, self.workers, self.verbose, report)


class Engines(ExitStack):
    """Starts an engine when some work first repays it. The engine runs until this is closed."""

    def __init__(self, choice: EngineChoice, report: Reporter) -> None:
        super().__init__()
        self.choice = choice
        self._report = report
        self._name = "inline"
        self._engine: Executor = InlineExecutor()

    def start(self, seconds: float) -> Executor:
        """The executor for work that would take one core `seconds`. Infinity means it needs GPUs.

        An engine that is already running is used again, if it can do the work.
        """
        if self._name == "inline" or (self._name == "local" and seconds == math.inf):
            self._name = self.choice.engine_for(seconds)
            self._engine = self.enter_context(self.choice.start(seconds, self._report))
        return self._engine

    def start_early(self, workers: int) -> None:
        """If any work at all would go to Ray, let up to `workers` start while the caller goes on."""
        if self.choice.engine_for(0) == "ray":
            engine = self.start(0)
            if isinstance(engine, SlowToStart):
                engine.start_workers(workers)

    def for_export(self, tasks: int, seconds: float) -> Executor:
        """Like `start`, but the driver itself writes an export that is small or a single task."""
        if tasks < 2 or (seconds < _SMALL_EXPORT_SECONDS and self.choice.name == "auto"):
            return InlineExecutor()
        return self.start(seconds)

    def run_copies(self, tasks: list[Callable[[], None]]) -> Iterable[object]:
        """Run tasks that only wait for a store: on the engine if there is one, but start none."""
        return (self._engine if len(tasks) > 1 else InlineExecutor()).run(tasks)
