"""Finds the exporters that a job names, and puts their failures in the job's terms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tokenloom.dataset.manifest import ArrayEntry
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.exporters.base import Exporter
from tokenloom.exporters.bin import Bin
from tokenloom.hashing import fingerprint
from tokenloom.job.model import ExportKeys
from tokenloom.storage.checksums import SummedFolder
from tokenloom.udf.code import Code, code_of, failure
from tokenloom.udf.construct import construct, parameters_fingerprint

_BUILT_IN: dict[str, type[Exporter]] = {"bin": Bin}


@dataclass(frozen=True)
class PlannedExport:
    name: str
    exporter: Exporter
    code: Code | None
    fingerprint: str

    def check(self, arrays: Mapping[str, ArrayEntry], streams: list[str]) -> None:
        with _naming(self.name):
            self.exporter.check({name: array["dtype"] for name, array in arrays.items()}, streams)

    def write(self, data: Dataset, folder: SummedFolder) -> None:
        with _naming(self.name):
            self.exporter.write(data, folder)


def plan_exports(exports: list[ExportKeys]) -> list[PlannedExport]:
    planned: dict[str, PlannedExport] = {}
    for keys in exports:
        code = None
        if isinstance(keys.format, str) and ":" not in keys.format:
            if (name := keys.format) not in _BUILT_IN:
                raise JobError(f'export: there is no format "{name}". {suggest(name, _BUILT_IN)}')
            kind = _BUILT_IN[name]
        else:
            code = code_of(keys.format)
            kind = code.load()
            if not (isinstance(kind, type) and issubclass(kind, Exporter)):
                raise JobError(f"export: {keys.format} is not a subclass of tokenloom.Exporter.")
            name = kind.__name__
        if name in planned:
            raise JobError(f"export: {name} is there twice.")
        with _naming(name):
            identity = fingerprint(parameters_fingerprint(keys.options), code and code.fingerprint)
            planned[name] = PlannedExport(name, construct(kind, keys.options), code, identity)
    return list(planned.values())


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TokenloomError as error:
        raise type(error)(f"export.{name}: {error}") from error.__cause__
    except Exception as error:
        raise TokenloomError(f"export.{name}: {failure(error)}") from error
