"""Checks a step on the driver, and describes it so that any actor can make it."""

import hashlib
import importlib.metadata
import inspect
import os
import re
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.config.source import StepConfig
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.steps.base import Filter, Map, Step
from tokenloom.steps.built_in import BuiltInCode
from tokenloom.usercode.code import Code, code_of, failure
from tokenloom.usercode.construct import check_parameters, construct, parameters_fingerprint

SERVICES = ("rng", "draw", "tokenizer", "columns")
"""Arguments that a step is given by name, and that are not columns."""


@dataclass(frozen=True)
class PlannedStep:
    name: str
    is_filter: bool
    batch: bool
    code: Code
    parameters: dict[str, Any]
    arguments: tuple[str, ...]
    """What it takes after the text: services, columns, and arrays of earlier steps."""
    columns: tuple[str, ...]
    """Those in its argument `columns`."""
    optional: frozenset[str]
    gpus: float
    fingerprint: str

    @property
    def reads(self) -> set[str]:
        return {name for name in self.arguments if name not in SERVICES} | set(self.columns)

    def make(self) -> Callable[..., Any]:
        step = _instantiate(self.code.load(), self.parameters)
        if setup := getattr(step, "setup", None):
            setup()
        return step


def plan_step(keys: StepConfig, seed: int) -> PlannedStep:
    reference, parameters = getattr(keys, keys.kind), keys.model_extra or {}
    is_built_in = keys.kind == "use" and isinstance(reference, str) and not {*":/."} & {*reference}
    code = BuiltInCode(reference) if is_built_in else code_of(reference)
    target = code.load()
    name = getattr(target, "__name__", type(target).__name__)
    if isinstance(target, partial):
        name = getattr(target.func, "__name__", name)
    name = reference if is_built_in else name.strip("<>")
    if not callable(target):
        raise JobError(f"{keys.kind}: needs a function, a class, or file.py:name.")
    step = _instantiate(target, parameters)
    if not callable(step):
        raise JobError(f"{name} needs a method __call__(self, text).")
    is_filter, batch = _is_filter(keys.kind, step, name), keys.batch or _declared(step, "batch")
    arguments = _arguments(step, name)
    inputs = [_hash_path(name, path) for path in _declared(step, "files") or ()]
    inputs += [_model_version(name, model) for model in _declared(step, "models") or ()]
    own = step if isinstance(step, Step) else Step()
    inputs += [_library_version(name, library) for library in _names(own, "libraries")]
    inputs += [str(version)] if (version := _declared(own, "version")) else []
    optional = frozenset(_names(own, "optional_columns"))
    columns = tuple(dict.fromkeys([*_names(own, "columns"), *sorted(optional)]))
    if "columns" in arguments and own is not step:
        raise JobError(
            f'{name} takes "columns", which only a tokenloom.Filter or Map can declare. Name each '
            "column as an argument of its own."
        )
    if columns and "columns" not in arguments:
        raise JobError(f'{name} declares columns, so its __call__ needs the argument "columns".')
    gpus = _declared(own, "gpus") if keys.gpus is None else keys.gpus
    if not isinstance(gpus, int | float) or not (0 <= gpus < 1 or (gpus >= 1 and gpus % 1 == 0)):
        raise JobError(f"{name}: gpus should be a whole number or a fraction of one, not {gpus!r}.")
    made_of = (code.fingerprint, parameters_fingerprint(parameters), inputs)
    drawn = seed if {"rng", "draw"} & set(arguments) else None
    identity = fingerprint(name, is_filter, bool(batch), made_of, drawn)
    return PlannedStep(
        name, is_filter, bool(batch), code, parameters, arguments, columns, optional, gpus, identity
    )


def _instantiate(target: Any, parameters: dict[str, Any]) -> Any:
    if isinstance(target, type):
        return construct(target, parameters)
    if not parameters:
        return target
    after_text = list(inspect.signature(target).parameters.values())[1:]
    check_parameters(getattr(target, "__name__", "the step"), after_text, parameters)
    return partial(target, **parameters)


def _declared(step: Any, attribute: str) -> Any:
    try:
        # Not `getattr` with a default, which would hide an AttributeError inside a property.
        value = getattr(step, attribute) if attribute in dir(step) else None
    except Exception as error:
        raise JobError(f"{type(step).__name__}.{attribute} raised {failure(error)}") from error
    if not isinstance(step, Step) and not isinstance(
        value, bool | str | os.PathLike | list | tuple
    ):
        return None  # Another library's object, which means something else by the word.
    return [value] if isinstance(value, str | os.PathLike) else value


def _names(step: Step, attribute: str) -> list[str]:
    names = _declared(step, attribute) or ()
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise JobError(f"{type(step).__name__}.{attribute} should be a list of names.")
    return sorted(names) if isinstance(names, Set) else list(names)


def _is_filter(kind: str, step: Any, name: str) -> bool:
    own = "filter" if isinstance(step, Filter) else "map" if isinstance(step, Map) else None
    if kind == "use" and own is None:
        raise JobError(
            f"{name} does not say whether it filters or maps. Give it under the key `filter` or "
            "`map`, or make it a subclass of tokenloom.Filter or tokenloom.Map."
        )
    if kind != "use" and own not in (None, kind):
        raise JobError(f"{name} is a {own}, but the job gives it as a {kind}.")
    return (own or kind) == "filter"


def _arguments(step: Any, name: str) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(step).parameters.values())
    except ValueError:
        return ()  # A built-in such as str.lower.
    if not parameters:
        raise JobError(f"{name} takes no argument. Its first must be the text.")
    named = [p for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    bound = step.keywords if isinstance(step, partial) else {}
    return tuple(
        p.name
        for p in named
        if p.default is p.empty or (p.name in SERVICES and p.name not in bound)
    )


def _hash_path(step: str, path: str | os.PathLike[str]) -> str:
    root = Path(path)
    if not root.exists():
        raise JobError(f"{step} needs {root}, which does not exist.")
    sums = {}
    for file in root.rglob("*") if root.is_dir() else [root]:
        if file.is_file():
            with file.open("rb") as data:
                sums[str(file.relative_to(root))] = hashlib.file_digest(data, "sha256").hexdigest()
    return fingerprint(sums)


def _library_version(step: str, library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        raise JobError(
            f'{step} needs "{library}", which is not installed. Install it wherever the job runs.'
        ) from None


def _model_version(step: str, model: str) -> str:
    """The commit that loading the model would give: the Hub's, or offline the cache's."""
    import huggingface_hub as hub

    if Path(model).exists():
        return _hash_path(step, model)
    name, _, revision = model.partition("@")
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    try:
        return Path(hub.hf_hub_download(name, "config.json", revision=revision or None)).parent.name
    except Exception as error:
        raise JobError(f'{step} needs the model "{model}": {type(error).__name__}.') from None
