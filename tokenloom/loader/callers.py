"""Finds out from the call stack how a `Loader` has been wrapped.

A dataset is told nothing about the `DataLoader` and the trainer around it, yet some of them would
make it skip or repeat rows in silence. A forked worker has its parent's stack as it was at the
fork, and a spawned one is sent its parent's findings.
"""

import inspect
import math
from dataclasses import dataclass
from typing import Any

from tokenloom.errors import JobError
from tokenloom.loader.batch import torch
from tokenloom.loader.private_names import require_names


@dataclass(frozen=True)
class LightningResume:
    """Where Lightning believes that it is, as it resumes from a checkpoint."""

    taken: int
    """The batches that it has trained on in this epoch."""
    limit: float
    """The batches after which `max_steps` will stop it."""


@dataclass(frozen=True)
class Callers:
    """What is reading from a `Loader`."""

    accelerate: bool = False
    ray: bool = False
    """Whether it is these libraries' wrappers, which each fetch one batch ahead of the loop."""
    stateful: bool = False
    """Whether it is torchdata's `StatefulDataLoader`."""
    lightning: LightningResume | None = None

    def __or__(self, other: "Callers") -> "Callers":
        return Callers(**{name: mine or getattr(other, name) for name, mine in vars(self).items()})


def find_callers() -> Callers:
    """Inspect the stack.

    Raises:
        JobError: If a `DataLoader` would batch the loader's batches, or Accelerate would cut them up,
            or a library no longer has a name that is looked for.
    """
    require_names()
    frames = _frames()
    if (fetcher := _self(frames, "_IterableDatasetFetcher.__init__")) and fetcher.auto_collation:
        raise batched_again()
    dispatcher = _self(frames, "DataLoaderDispatcher.__iter__")
    if dispatcher is not None and dispatcher.state.num_processes > 1:
        raise JobError(
            "Accelerate would share out the batches of a Loader that has shared them out already. "
            "Import accelerate before making the Loader, and give Accelerate the Loader's own "
            "DataLoader, with no other dataset in between."
        )
    return Callers(
        accelerate=dispatcher is not None or "DataLoaderShard.__iter__" in frames,
        ray="_WrappedDataLoader.__iter__" in frames,
        stateful="StatefulDataLoader._get_iterator" in frames,
        lightning=_lightning_resume(_self(frames, "_FitLoop.setup_data")),
    )


def refuse_distributed_sampler() -> None:
    """Raise `JobError` if a `DistributedSampler` chooses the steps, as it can through a `Subset`."""
    frames = _frames()
    for name in ("_BaseDataLoaderIter.__next__", "_MultiProcessingDataLoaderIter.__init__"):
        if (iterator := _self(frames, name)) is None:
            continue
        sampler = iterator._index_sampler
        if isinstance(sampler, torch.utils.data.DistributedSampler) and sampler.num_replicas > 1:
            raise JobError(
                "A DistributedSampler would share out the batches of a Loader that has shared them "
                "out already, and skip most. Give the DataLoader the Loader itself, with no sampler."
            )


def batched_again() -> JobError:
    return JobError(
        "A Loader makes whole batches. Give its DataLoader batch_size=None. For Hugging Face's "
        "Trainer, or anything else that batches rows itself, use the stream's to_torch() instead."
    )


def _lightning_resume(loop: Any) -> LightningResume | None:
    if loop is None or not loop.restarting:
        return None
    progress, trainer = loop.epoch_loop.batch_progress, loop.trainer
    return LightningResume(
        taken=0 if progress.is_last_batch else progress.current.processed,
        limit=trainer.max_steps * trainer.accumulate_grad_batches
        if trainer.max_steps > 0
        else math.inf,
    )


def _frames() -> dict[str, Any]:
    """The innermost frame of each function above this module, by its qualified name."""
    frames: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is not globals():
            frames.setdefault(frame.f_code.co_qualname, frame)
    return frames


def _self(frames: dict[str, Any], method: str) -> Any:
    return frames[method].f_locals["self"] if method in frames else None
