"""One pass over a `Loader`, as `iter(loader)` returns it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tokenloom.errors import JobError
from tokenloom.loader.batch import LoadedBatch
from tokenloom.loader.callers import Callers, find_callers
from tokenloom.loader.ranks import in_worker

if TYPE_CHECKING:
    from tokenloom.loader.torch import Loader


class Steps(Iterator[LoadedBatch]):
    """The batches of one rank, or every n-th of them in one of a `DataLoader`'s n workers.

    torchdata's `StatefulDataLoader` saves and loads the state of each worker's iterator.
    """

    def __init__(self, loader: "Loader", worker: int, workers: int, callers: Callers) -> None:
        self._loader, self._worker, self._workers, self._callers = loader, worker, workers, callers
        if callers.ray and callers.stateful and workers > 1:
            raise JobError(
                "Ray Train fetches a batch ahead of the StatefulDataLoader, whose state would skip it. "
                "Use a plain DataLoader and save batch.state, or pass move_to_device=False."
            )
        self._has_begun = False
        self._rank = loader._ranks.now().rank
        start = loader._bookmark.begin(self._rank, workers, in_worker())
        if start is None and callers.lightning and not loader._start:
            # Lightning saves no state for a plain DataLoader, but it has counted the batches.
            start = loader._schedule(0).position(callers.lightning.taken)
        self._begin(loader._start if start is None else start, worker)

    def __next__(self) -> LoadedBatch:
        if not self._has_begun:
            self._check_lightning()
            # A StatefulDataLoader may have made this iterator before it was wrapped.
            self._has_begun, self._callers = True, self._callers | find_callers()
        step = self._step
        self._move_to(step + self._workers)
        if step >= len(self._schedule):
            raise StopIteration
        return self._loader._batch(self._schedule, step, self._rank)

    def state_dict(self) -> dict[str, Any]:
        # Accelerate takes this before it fetches ahead, so only Ray Train's batch is to be left out.
        step = max(self._step - self._callers.ray, 0)
        return self._loader._state(self._schedule.position(step)) | self._layout()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, value in self._layout().items():
            if state.get(key) != value:
                raise JobError(
                    "The StatefulDataLoader's state is for other workers, ranks or another batch_size. "
                    "To change those, resume the Loader itself from a batch's `.state`."
                )
        self._begin(self._loader._position_in(state), None)

    def _layout(self) -> dict[str, int]:
        """What must stay the same for each worker's next step to follow from its position alone."""
        rows = self._schedule.batch_size * self._schedule.ranks
        return {"workers": self._workers} | ({"rows_in_a_step": rows} if self._workers > 1 else {})

    def _begin(self, start: int, step: int | None) -> None:
        """Begin at a step after `start`, or with this worker's next step at `start` itself."""
        loader, lightning = self._loader, self._callers.lightning
        self._schedule, self._has_begun = loader._schedule(start), False
        if lightning and not lightning.taken and not len(self._schedule):
            # The checkpoint ended an epoch, and Lightning takes this iterator for the next one.
            loader._bookmark.end(self._rank, self._worker)
            self._schedule, step = loader._schedule(loader._start), self._worker
        self._move_to(step or 0)

    def _move_to(self, step: int) -> None:
        self._step, loader, callers = step, self._loader, self._callers
        delivered = max(step - (callers.accelerate or callers.ray), 0)
        # One worker of several has no position for the whole loader. Its own is in `state_dict`.
        loader._position = (
            self._schedule.position(delivered) if self._workers == 1 else loader._start
        )
        if step >= len(self._schedule):
            loader._bookmark.end(self._rank, self._worker)

    def _check_lightning(self) -> None:
        if not (lightning := self._callers.lightning):
            return
        left = len(self._loader) - lightning.taken
        if min(len(self._schedule), lightning.limit - lightning.taken) > left:
            raise JobError(
                f"Lightning would end the epoch after {max(left, 0):,} more batches and skip the rest, "
                f"since it has counted {lightning.taken:,} already. Resume with the ranks and "
                "batch_size of the checkpoint and without the Loader's `state` argument, or give "
                "that argument to a new Trainer without ckpt_path."
            )
