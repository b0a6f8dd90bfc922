"""Adapts two functions of other libraries, which have no hook for a dataset like the `Loader`.

Each is patched only if the program has imported it, and treats all other data as before.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tokenloom.loader.batch import LoadedBatch, torch


def patch_trainers() -> None:
    """Patch Accelerate and Ray Train, unless that has been done or they are not in use."""
    ray_train = sys.modules.get("ray.train.torch.train_loop_utils")
    _wrap(sys.modules.get("accelerate.accelerator"), "prepare_data_loader", _without_sharing_out)
    _wrap(getattr(ray_train, "_WrappedDataLoader", None), "_move_to_device", _keeping_the_state)


def _without_sharing_out(prepare: Any, dataloader: Any, *arguments: Any, **options: Any) -> Any:
    """Accelerate would read every batch on the first process, and send each other one a slice."""
    if _shares_rows_out(dataloader.dataset):
        options |= {"num_processes": 1, "process_index": 0, "torch_device_mesh": None}
        options |= {"dispatch_batches": False, "split_batches": False}
    return prepare(dataloader, *arguments, **options)


def _shares_rows_out(dataset: Any) -> bool:
    """Whether a dataset is a `Loader`, or several of them one after another."""
    if isinstance(dataset, torch.utils.data.ChainDataset):
        return all(map(_shares_rows_out, dataset.datasets))
    return getattr(dataset, "_shares_rows_out", False)


def _keeping_the_state(move: Any, wrapper: Any, item: Any) -> Any:
    """Ray Train would make a plain dict of a batch, without its `rows` and `state`."""
    moved = move(wrapper, item)
    return item.with_values(moved) if isinstance(item, LoadedBatch) else moved


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name, None)
    if original is None or hasattr(original, "patched_by_tokenloom"):
        return

    @functools.wraps(original)
    def patched(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    vars(patched)["patched_by_tokenloom"] = True
    setattr(owner, name, patched)
