"""Turns raw text into the token arrays that a trainer reads.

`run` makes a dataset and `open` reads one. The names here are public, and every module below is
private. They are imported on first use, because trainers import this in every loader process.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenloom.dataset.reader import Dataset
    from tokenloom.dataset.reader import open_dataset as open
    from tokenloom.driver import export, run
    from tokenloom.errors import JobError, TokenloomError
    from tokenloom.exporters.base import Exporter
    from tokenloom.exporters.litgpt import Litgpt
    from tokenloom.job.model import Job
    from tokenloom.loader.torch import Loader as Loader
    from tokenloom.udf.api import Batch, Document, Filter, Map, Source

# Without Loader, which needs an extra: `import *` must work in any installation.
__all__ = [
    "Batch",
    "Dataset",
    "Document",
    "Exporter",
    "Filter",
    "Job",
    "JobError",
    "Litgpt",
    "Map",
    "Source",
    "TokenloomError",
    "export",
    "open",
    "run",
]

_HOMES = {
    "Batch": "udf.api:Batch",
    "Dataset": "dataset.reader:Dataset",
    "Document": "udf.api:Document",
    "Exporter": "exporters.base:Exporter",
    "Filter": "udf.api:Filter",
    "Job": "job.model:Job",
    "JobError": "errors:JobError",
    "Litgpt": "exporters.litgpt:Litgpt",
    "Loader": "loader.torch:Loader",
    "Map": "udf.api:Map",
    "Source": "udf.api:Source",
    "TokenloomError": "errors:TokenloomError",
    "export": "driver:export",
    "open": "dataset.reader:open_dataset",
    "run": "driver:run",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("tokenloom")
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenloom' has no attribute {name!r}")
    module, attribute = _HOMES[name].split(":")
    return getattr(importlib.import_module(f"tokenloom.{module}"), attribute)


def __dir__() -> list[str]:
    return list(_HOMES)
