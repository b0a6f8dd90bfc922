"""The names in other libraries that the `Loader` patches, or looks for on the call stack.

None of them is promised to stay. Without one, rows would be skipped or repeated in silence.
"""

import importlib
import sys
from typing import Any

from tokenloom.errors import JobError

_OF_LIGHTNING = (
    "loops.fit_loop:_FitLoop.setup_data",
    "trainer.connectors.data_connector:_DataConnector._prepare_dataloader",
)
_OF_FABRIC = ("fabric:Fabric._setup_dataloader",)
NAMES = {
    "torch.utils.data": (
        "_utils.fetch:_IterableDatasetFetcher.__init__",
        "dataloader:_BaseDataLoaderIter.__next__",
        "dataloader:_MultiProcessingDataLoaderIter.__init__",
    ),
    "accelerate": (
        "accelerator:prepare_data_loader",
        "accelerator:Accelerator.prepare",
        "accelerator:Accelerator._prepare_one",
        "accelerator:Accelerator._prepare_device_mesh",
        "data_loader:DataLoaderDispatcher.__iter__",
        "data_loader:DataLoaderShard.__iter__",
    ),
    "ray.train.torch": (
        "train_loop_utils:_WrappedDataLoader.__iter__",
        "train_loop_utils:_WrappedDataLoader._move_to_device",
    ),
    "torchdata.stateful_dataloader": ("stateful_dataloader:StatefulDataLoader._get_iterator",),
    "lightning.pytorch": _OF_LIGHTNING,
    "pytorch_lightning": _OF_LIGHTNING,
    "lightning.fabric": _OF_FABRIC,
    "lightning_fabric": _OF_FABRIC,
}
"""For each package, its functions and methods as MODULE:NAME."""


def require_names() -> None:
    """Raise `JobError` if a package that the program has imported lacks one of its `NAMES`."""
    owners()


def owners() -> dict[tuple[str, str], Any]:
    """The module or class that has each name, by its package and its name within the module.

    Packages that the program has not imported are left out.
    """
    return {
        (package, place.partition(":")[2]): _owner(package, place)
        for package, places in NAMES.items()
        if sys.modules.get(package)
        for place in places
    }


def _owner(package: str, place: str) -> Any:
    module, _, name = place.partition(":")
    kind, _, function = name.rpartition(".")
    try:
        owner: Any = importlib.import_module(f"{package}.{module}")
    except ModuleNotFoundError:
        raise _gone(package, place) from None
    if kind:
        owner = getattr(owner, kind, None)
        # Under an alias, or inherited, a method has another name on the stack.
        if getattr(owner, "__qualname__", None) != kind:
            raise _gone(package, place)
    if not callable(vars(owner).get(function)):
        raise _gone(package, place)
    return owner


def _gone(package: str, place: str) -> JobError:
    library = package.partition(".")[0]
    return JobError(
        f"This version of {library} has no {package}.{place.replace(':', '.')}, without which the "
        f"Loader cannot keep rows from being skipped or repeated. Upgrade tokenloom, install the "
        f"version of {library} in its constraints.txt, or train on the stream's to_torch()."
    )
