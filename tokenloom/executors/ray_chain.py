"""A chain of Ray Data actor pools, some with GPUs, which lasts for one stage."""

import math
import uuid
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import ray
import ray.data

from tokenloom.executors import ray_worker
from tokenloom.executors.base import Pool
from tokenloom.executors.packed import pack, unpack
from tokenloom.executors.ray_execution import Execution, last_operator
from tokenloom.executors.ray_pace import share_out


def gpus_needed(shares: Sequence[float]) -> float:
    """The GPUs that one actor of each pool take together. No two shares of over half fit on one."""
    return max(round(sum(shares), 4), sum(math.ceil(share) for share in shares if share > 0.5))


@dataclass(frozen=True)
class PoolChain:
    pools: Sequence[Pool]
    check: bytes | None
    """As in `ray_worker.Setup`."""
    cores: int
    copies: int
    """How many actors of each pool with GPUs the cluster has room for."""
    workers: int | None
    """The most actors that a pool may have."""
    can_grow: bool
    """Whether nodes may join the cluster."""

    def results(
        self, items: Sequence[Any], context: ray.data.DataContext
    ) -> Generator[tuple[int, Any], None, None]:
        """The last pool's result for each item, or a `Failure`. Closing this kills the actors."""
        numbered = list(enumerate(items))
        # Between pools a block's documents are all held at once, so it has as few items as can be.
        are_small = self.can_grow or len(self.pools) > 1
        shares = share_out(len(items), min(self.cores, self.copies), are_small)
        blocks = [pack(numbered[some]) for some in shares]
        with ray.data.DataContext.current(context):
            dataset: ray.data.Dataset = ray.data.from_blocks(blocks)
            for make_worker, gpus in self.pools:
                setup = cloudpickle.dumps(ray_worker.Setup(make_worker, self.check))
                dataset = dataset.map_batches(
                    ray_worker.ChainActor,
                    fn_constructor_args=(setup, uuid.uuid4().hex),
                    num_cpus=self._cpus(gpus),
                    num_gpus=gpus,
                    compute=self._actors(gpus, len(blocks)),
                    batch_size=1,  # A block is one row, and Ray wants a number when it gives GPUs.
                    batch_format="pyarrow",
                )
            operator = last_operator(dataset)
        execution = Execution(dataset.context, f"tokenloom_{uuid.uuid4().hex}")
        try:
            for bundle in execution.execute(operator):
                for block in ray.get(bundle.block_refs):
                    yield from unpack(block)
        finally:
            execution.shutdown()

    @property
    def _cpu_pools(self) -> int:
        return sum(not gpus for _, gpus in self.pools)

    def _cpus(self, gpus: float) -> float:
        """The CPUs of an actor that has these GPUs. One actor of each pool fits on any cluster."""
        if len(self.pools) == 1:
            return 1
        if gpus:  # It takes none, or the other pools could fill its node and starve it.
            return 0
        return min(math.floor(self.cores / self._cpu_pools * 100) / 100, 1)

    def _actors(self, gpus: float, blocks: int) -> ray.data.ActorPoolStrategy:
        """A pool with GPUs starts with all that fit. The others start with one, and grow."""
        most = min(self.workers or blocks, blocks)
        if len(self.pools) == 1:
            first = min(self.cores, self.copies, most)
        else:
            first = min(self.copies, most) if gpus else 1
        if self.can_grow:
            return ray.data.ActorPoolStrategy(min_size=1, initial_size=first, max_size=most)
        if gpus:
            return ray.data.ActorPoolStrategy(size=first)
        spare_cores = max(self.cores - self._cpu_pools, 0)
        return ray.data.ActorPoolStrategy(min_size=1, max_size=min(most, 1 + spare_cores))
