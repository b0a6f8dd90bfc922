"""Adapts functions of other libraries, which have no hook for a dataset like the `Loader`.

Each is patched only if the program has imported it, and treats all other data as before.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from tokenloom.loader.batch import LoadedBatch, torch
from tokenloom.loader.private_names import owners

_SHARING_A_BATCH = ("tp", "cp")
"""The dimensions of Accelerate's device mesh along which ranks read the same rows."""


def patch_trainers() -> None:
    """Patch the trainers that are in use, unless that has been done.

    Raises:
        JobError: If one of them no longer has a name that the `Loader` depends on.
    """
    patches: dict[str, Callable[..., Any]] = {
        "prepare_data_loader": _without_sharing_out,
        "Accelerator.prepare": _with_accelerates_mesh,
        # In `prepare(Loader(...))`, Python has looked `prepare` up before the loader patches it.
        "Accelerator._prepare_one": _with_accelerates_mesh,
        "_WrappedDataLoader._move_to_device": _keeping_the_state,
        "_DataConnector._prepare_dataloader": _with_lightnings_mesh,
        "Fabric._setup_dataloader": _with_fabrics_mesh,
    }
    for (_, name), owner in owners().items():
        if name in patches:
            _wrap(owner, name.rpartition(".")[2], patches[name])


def _without_sharing_out(prepare: Any, dataloader: Any, *arguments: Any, **options: Any) -> Any:
    """Accelerate would read every batch on the first process, and send each other one a slice."""
    if _loaders_in(dataloader):
        if (mesh := options.get("torch_device_mesh")) is not None:
            _follow_mesh(dataloader, mesh, options["process_index"], options["num_processes"])
        options |= {"num_processes": 1, "process_index": 0, "torch_device_mesh": None}
        options |= {"dispatch_batches": False, "split_batches": False}
    return prepare(dataloader, *arguments, **options)


def _with_accelerates_mesh(prepare: Any, accelerator: Any, *given: Any, **options: Any) -> Any:
    """Accelerate hands back a `Loader` that is in no `DataLoader` without looking at it."""
    prepared = prepare(accelerator, *given, **options)
    for data in filter(_loaders_in, given):
        if (mesh := accelerator._prepare_device_mesh()) is not None:
            _follow_mesh(data, mesh, accelerator.process_index, accelerator.num_processes)
    return prepared


def _follow_mesh(data: Any, mesh: Any, process: int, processes: int) -> None:
    """Accelerate puts these dimensions last, so the ranks that share a batch are neighbours."""
    sharing = math.prod(mesh[n].size() for n in _SHARING_A_BATCH if n in mesh.mesh_dim_names)
    if sharing > 1:
        for loader in _loaders_in(data):
            loader._share_by(process // sharing, processes // sharing)


def _with_lightnings_mesh(prepare: Any, connector: Any, *arguments: Any, **options: Any) -> Any:
    _follow_strategy([*arguments, *options.values()], connector.trainer.strategy)
    return prepare(connector, *arguments, **options)


def _with_fabrics_mesh(setup: Any, fabric: Any, *arguments: Any, **options: Any) -> Any:
    _follow_strategy([*arguments, *options.values()], fabric.strategy)
    return setup(fabric, *arguments, **options)


def _follow_strategy(given: list[Any], strategy: Any) -> None:
    """Lightning gives its data-parallel ranks only to a sampler, which a `Loader` does not have."""
    loaders = [loader for data in given for loader in _loaders_in(data)]
    # A strategy for one device has no such attribute.
    ranks = getattr(strategy, "distributed_sampler_kwargs", None) if loaders else None
    if ranks and ranks["num_replicas"] < strategy.world_size:
        for loader in loaders:
            loader._share_by(ranks["rank"], ranks["num_replicas"])


def _loaders_in(data: Any) -> list[Any]:
    """The `Loader` that `data` is or reads from, or all of a chain that has nothing else."""
    if isinstance(data, torch.utils.data.DataLoader):
        return _loaders_in(data.dataset)
    if isinstance(data, torch.utils.data.ChainDataset):
        found = [_loaders_in(dataset) for dataset in data.datasets]
        return [loader for loaders in found for loader in loaders] if all(found) else []
    return [data] if getattr(data, "_shares_rows_out", False) else []


def _keeping_the_state(move: Any, wrapper: Any, item: Any) -> Any:
    """Ray Train would make a plain dict of a batch, without its `rows` and `state`."""
    moved = move(wrapper, item)
    return item.with_values(moved) if isinstance(item, LoadedBatch) else moved


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    if hasattr(original, "patched_by_tokenloom"):
        return

    @functools.wraps(original)
    def patched(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    vars(patched)["patched_by_tokenloom"] = True
    setattr(owner, name, patched)
