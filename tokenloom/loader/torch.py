"""`tokenloom.Loader`. `docs/training.md` is the manual."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from tokenloom.dataset.reader import Dataset, open_dataset
from tokenloom.errors import JobError, TokenloomError
from tokenloom.loader.schedule import Schedule
from tokenloom.loader.windows import Windows

try:
    import torch
except ImportError:
    raise ImportError(
        "tokenloom.Loader needs PyTorch. Install tokenloom with its [torch] extra."
    ) from None


class LoadedBatch(dict[str, Any]):
    """A batch from a `Loader`: a dict of tensors, ready for `model(**batch)`.

    It has `input_ids`, `labels` and `position_ids`, each int64 and `seq_len` wide, and any other
    arrays that steps set. `labels` are not shifted, and are -100 on padding and masked tokens.

    Attributes:
        rows: The rows' numbers in the stream, as `tokenloom trace --row` takes them.
        state: A JSON dict that resumes a `Loader` after this batch. It is the same on every rank.
    """

    rows: list[int]
    state: dict[str, Any]

    def __copy__(self) -> "LoadedBatch":
        # A DataLoader copies every batch, and the default copy uses the slow pickle protocol.
        copy = LoadedBatch(self)
        copy.__dict__.update(self.__dict__)
        return copy


class Loader(torch.utils.data.Dataset):  # type: ignore[misc]
    """One rank's training batches, shuffled and resumable.

    Iterate over it, or give it to a `DataLoader` with `batch_size=None` and no sampler. All ranks
    together read one sequence of rows, which depends only on the dataset, `seq_len` and `seed`.
    The state is a position in that sequence, so a run can resume with another number of ranks or
    batch size. Each batch carries its own state, so prefetched batches never count as read.

    Args:
        data: A `Dataset`, or its folder or URL.
        stream: The name of the stream to read.
        batch_size: The rows in each rank's batch.
        seq_len: The length of a row. By default the dataset's. A dataset packed as `stream` or
            `concat` can be cut to any length.
        seed: Chooses each epoch's order.
        epochs: How many times to read every row.
        drop_last: Whether to leave out the last step if it is short.
        rank: This process's rank. By default from the process group, or else `RANK`.
        world_size: The number of ranks. By default from the process group, or else `WORLD_SIZE`.
        state: A batch's `state`, to resume after that batch.

    Raises:
        JobError: If an argument is invalid, or `state` is from another dataset, stream, `seq_len`
            or seed.

    Example:
        >>> loader = tokenloom.Loader("out/web", batch_size=4, seq_len=32)
        >>> batch = next(iter(loader))
        >>> batch["input_ids"].shape
        torch.Size([4, 32])
        >>> resumed = tokenloom.Loader("out/web", batch_size=4, seq_len=32, state=batch.state)
        >>> len(resumed) == len(loader) - 1
        True
    """

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        stream: str = "train",
        *,
        batch_size: int,
        seq_len: int | None = None,
        seed: int = 0,
        epochs: int = 1,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        data = data if isinstance(data, Dataset) else open_dataset(data)
        self._rank, ranks = _rank_and_world_size(rank, world_size)
        if batch_size < 1 or epochs < 1:
            raise JobError("batch_size and epochs must be at least 1.")
        self._windows = Windows(data.stream(stream), seq_len)
        if not len(self._windows):
            raise TokenloomError(f"{data.path}: {stream} is empty.")
        self._identity = {
            "digest": data.digest,
            "stream": stream,
            "seq_len": self._windows.seq_len,
            "seed": seed,
        }
        start, stop = self._resume(state) if state is not None else 0, epochs * len(self._windows)
        if drop_last:
            stop -= max(stop - start, 0) % (batch_size * ranks)
        self._schedule = Schedule(self._windows.order(seed), start, stop, batch_size, ranks)

    def __len__(self) -> int:
        """The number of steps, after `state` if given. It is the same on every rank."""
        return len(self._schedule)

    def __iter__(self) -> Iterator[LoadedBatch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, step: int) -> LoadedBatch:
        step = range(len(self))[step]
        rows = self._schedule.rows(step, self._rank)
        batch = LoadedBatch()
        batch.rows = rows.tolist()
        batch.state = self._identity | {"position": self._schedule.position(step + 1)}
        for name, array in self._windows.batch(rows).items():
            batch[name] = torch.from_numpy(array)
        return batch

    def __getitems__(self, steps: list[int]) -> None:
        raise JobError("A Loader makes whole batches. Give its DataLoader batch_size=None.")

    def _resume(self, state: Mapping[str, Any]) -> int:
        """The position in a saved state, after checking that the state is for this loader."""
        position = state.get("position") if isinstance(state, Mapping) else None
        if not isinstance(position, int) or position < 0:
            raise JobError("state: this is not a loader's state. Pass a batch's `.state`.")
        for key, value in self._identity.items():
            if state.get(key) != value:
                raise JobError(
                    f"state: it is for {key} {state.get(key)}, and this loader has {value}, so its "
                    "position means other rows. Use the same, or start without a state."
                )
        return position


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The given values, or else the process group's, or else those in the environment."""
    if rank is None and world_size is None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise JobError("Give rank and world_size together, with 0 <= rank < world_size.")
    return rank, world_size
