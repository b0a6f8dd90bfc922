"""Picks the engine, and starts it."""

import math
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tokenloom.engines.base import Engine
from tokenloom.engines.inline import InlineEngine
from tokenloom.errors import JobError
from tokenloom.progress import Reporter

RAY_SECONDS = 6
"""About what it costs to start and stop a local Ray."""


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

    def start(self, seconds: float, report: Reporter) -> AbstractContextManager[Engine]:
        """`seconds` is a guess at how long one core would take; infinite if only Ray can run it."""
        if self.name == "inline" or (self.name == "auto" and not self._ray_pays(seconds)):
            return nullcontext(InlineEngine())
        from tokenloom.engines.session import ray_engine

        return ray_engine(self.cluster, self.workers, self.verbose, report)

    def _ray_pays(self, seconds: float) -> bool:
        if self.cluster or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            return True
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return (
            math.isinf(seconds)
            or seconds * (1 - 1 / min(self.workers or cores, cores)) > RAY_SECONDS
        )
