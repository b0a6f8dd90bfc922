"""The space and the time that a run will need."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tokenloom.arrays import Array
from tokenloom.dataset.manifest import ArrayEntry
from tokenloom.executors.choose import RAY_SECONDS
from tokenloom.pipeline.plan import Plan

# Measured on the machines of docs/performance.md. A sample is too small to show them.
_ORDER_SECONDS, _WRITE_SECONDS = 3e-6, 3e-6
"""For each document."""
_WRITE_RATE, _REGROUPED_RATE = 350e6, 150e6
"""Bytes of output a second on one core."""
_TABLE_BYTES, _SORTED_BYTES = 26, 40
"""For each document: in a shard's table, and in the order stage's."""
TIME_ERROR = 0.5
"""A judgement, unlike the other errors: machines differ, and so do their disks."""


@dataclass(frozen=True)
class Work:
    """Seconds of CPU."""

    start_up: float
    encode: float
    units: float
    """How many ways that can be shared."""
    order: float
    write: float
    shards: float

    def seconds(self, workers: int) -> dict[str, float]:
        """By stage, on the engine that is faster."""
        alone = {
            "start": self.start_up,
            "encode": self.encode,
            "order": self.order,
            "write": self.write,
        }
        shared = alone | {
            "start": self.start_up + RAY_SECONDS,
            "encode": _shared(self.encode, self.units, workers),
            "order": _shared(self.order, self.order / _ORDER_SECONDS / 2**20, workers),
            "write": _shared(self.write, self.shards, workers),
        }
        stages = min(alone, shared, key=lambda stages: sum(stages.values()))
        return stages | {"total": sum(stages.values())}


def _shared(seconds: float, tasks: float, workers: int) -> float:
    tasks = max(np.ceil(tasks), 1)
    return float(seconds / tasks * np.ceil(tasks / workers))


def sizes(
    plan: Plan,
    arrays: Mapping[str, ArrayEntry],
    streams: Mapping[str, Mapping[str, Array]],
    parts: Array,
) -> dict[str, Array]:
    """Bytes, given those of the `parts`. The scratch space is all there at the end."""
    nothing = parts * 0
    slots, rows, pieces = (
        sum((stream[name] for stream in streams.values() for name in names), nothing)
        for names in (("tokens", "padding"), ("rows",), ("pieces",))
    )
    values = nothing
    for array in arrays.values():
        count = rows * array["width"] if "width" in array else slots
        values = values + count * np.dtype(array["dtype"]).itemsize
    tokenizer = sum(map(len, plan.tokenizer.files.values())) if plan.tokenizer else 0
    return {
        "output": values + pieces * _TABLE_BYTES + tokenizer,
        "scratch": parts + pieces * _SORTED_BYTES + values * is_regrouped(plan, parts[0]),
    }


def is_regrouped(plan: Plan, parts: float) -> bool:
    is_local = "://" not in (plan.job.parts or plan.job.output or "").removeprefix("file://")
    return bool(parts > plan.job.tuning.gather_bytes or not is_local)


def after_encoding(documents: float, output: float, regrouped: bool) -> tuple[float, float]:
    """The seconds to order, and to write."""
    rate = _REGROUPED_RATE if regrouped else _WRITE_RATE
    return documents * _ORDER_SECONDS, documents * _WRITE_SECONDS + output / rate
