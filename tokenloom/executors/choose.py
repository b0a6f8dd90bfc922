"""Picks the engine, and starts it."""

import math
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tokenloom.errors import JobError
from tokenloom.executors.base import Executor, is_ray_running
from tokenloom.executors.inline import InlineExecutor
from tokenloom.progress import Reporter

RAY_SECONDS = 8
"""About what it costs to start and stop a local Ray and its workers."""


@dataclass(frozen=True)
class EngineChoice:
    name: str = "auto"
    workers: int | None = None
    address: str | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.name not in ("auto", "ray", "inline"):
            raise JobError(f'engine: there is no "{self.name}". Use auto, ray or inline.')
        if self.workers is not None and self.workers < 1:
            raise JobError("workers: must be at least 1.")
        if self.name == "inline" and self.address:
            raise JobError("The engine inline cannot use a cluster. Leave out one of the two.")

    @property
    def cluster(self) -> str | None:
        """The address to join: the one given, or the one that Ray sets for a submitted job."""
        address = self.address or os.environ.get("RAY_ADDRESS")
        return None if address == "local" else address or None

    @property
    def break_even(self) -> float:
        """The seconds of one core's work from which Ray is used."""
        if self.name == "inline":
            return math.inf
        if self.name == "ray" or self.cluster or is_ray_running():
            return 0
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        workers = min(self.workers or cores, cores)
        return RAY_SECONDS * workers / (workers - 1) if workers > 1 else math.inf

    def start(self, seconds: float, report: Reporter) -> AbstractContextManager[Executor]:
        """`seconds` is a guess at how long one core would take; infinite if only Ray can run it."""
        if self.name == "inline" or seconds < self.break_even:
            return nullcontext(InlineExecutor())
        from tokenloom.executors.session import ray_engine

        return ray_engine(self.cluster, self.workers, self.verbose, report)
