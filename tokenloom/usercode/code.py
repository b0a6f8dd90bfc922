"""A function or class of the user's, given as `file.py:Name` or as a Python object."""

import hashlib
import inspect
import pickle
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.hashing import fingerprint
from tokenloom.storage.location import Location
from tokenloom.storage.working_directory import working_directory
from tokenloom.usercode import modules, pickling


@dataclass(frozen=True)
class FileCode:
    module: str
    attribute: str
    modules: modules.Modules
    fingerprint: str

    @classmethod
    def read(cls, reference: str) -> "FileCode":
        file, _, attribute = reference.rpartition(":")
        if not file.endswith(".py") or not attribute:
            raise JobError(f'"{reference}" should have the form file.py:name.')
        path = Path(working_directory(), Location.of(file).url)
        if not path.is_file():
            raise JobError(f"{file}: no such file. Paths are relative to the working directory.")
        # A package of its own, so that relative imports work and `json.py` hides nothing.
        module = f"tokenloom_udf_{fingerprint(str(path.parent))[:8]}.{path.stem.replace('.', '_')}"
        try:
            carried = modules.collect(module, path)
            loaded = modules.load(module, carried)
            # After loading, since the file may have added to the import path.
            identity = fingerprint(attribute, _sums(carried), _sums(modules.watched(path)))
        except Exception as error:
            raise JobError(f"{file} cannot be loaded: {failure(error)}") from error
        if not hasattr(loaded, attribute):
            own = [n for n, v in vars(loaded).items() if getattr(v, "__module__", "") == module]
            raise JobError(f'{file} has nothing named "{attribute}". {suggest(attribute, own)}')
        return cls(module, attribute, carried, identity)

    def load(self) -> Any:
        return getattr(modules.load(self.module, self.modules), self.attribute)

    @property
    def files(self) -> dict[Path, bytes]:
        return {m.path: m.source for m in self.modules.values() if m.source is not None}


class ObjectCode:
    """A Python object. It travels by value, with what it refers to in the user's own modules."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.files: dict[Path, bytes] = {}
        try:
            pickled = pickling.stable_dumps(value)
            self.fingerprint = fingerprint(hashlib.sha256(pickled).hexdigest(), _imported_by(value))
        except Exception:
            self.fingerprint = uuid.uuid4().hex  # Matches no part.

    def load(self) -> Any:
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _Pickled, (pickling.dumps(self._value),)
        except Exception as error:
            raise JobError(
                f"A step given as a Python object cannot be sent to the workers: {error}. "
                "Make what it needs in the step's setup(), or use the engine inline."
            ) from None


@dataclass(frozen=True)
class _Pickled:
    data: bytes

    def load(self) -> Any:
        return pickle.loads(self.data)


class Code(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def files(self) -> dict[Path, bytes]:
        """The sources that are copied to the output."""

    def load(self) -> Any: ...


def code_of(reference: Any) -> Code:
    return FileCode.read(reference) if isinstance(reference, str) else ObjectCode(reference)


def failure(error: BaseException) -> str:
    """An exception from a user's code in one line, with the last line of theirs that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if f.filename.endswith(".py") and modules.is_users(f.filename)]
    place = f" (at {Location(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    if isinstance(error, TokenloomError):
        return f"{str(error).rstrip('.')}{place}."
    return f"{type(error).__name__}: {str(error)[:500].rstrip('.')}{place}."


def _sums(found: modules.Modules) -> list[tuple[str, str]]:
    return sorted(
        (module.path.name, hashlib.sha256(module.source).hexdigest())
        for module in found.values()
        if module.source is not None
    )


def _imported_by(value: Any) -> list[tuple[str, str]]:
    """The local modules that the object's file imports, which a pickle can miss."""
    with suppress(TypeError, OSError):
        path = Path(inspect.getfile(value if inspect.isroutine(value) else _class_of(value)))
        if path.suffix == ".py" and modules.is_local(path):
            return _sums(modules.watched(path))
    return []


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)
