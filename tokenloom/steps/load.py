"""Loads a step's code on the driver, and checks what the job gives it and what it declares."""

import importlib.metadata
import importlib.util
import inspect
import os
import re
from collections.abc import Collection, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.config.source import StepConfig, StepOptions
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.hashing import fingerprint
from tokenloom.models.endpoint import Endpoint
from tokenloom.steps.base import UserStep
from tokenloom.steps.builtin import STEPS
from tokenloom.steps.builtin_code import BuiltInCode
from tokenloom.usercode.code import (
    Code,
    accepts,
    check_parameters,
    code_of,
    construct,
    failure,
    parameters_fingerprint,
    signature_of,
)
from tokenloom.usercode.named import content_hash, packages_used_by
from tokenloom.usercode.opened import Opened
from tokenloom.usercode.watch import Watch, Watcher

SERVICES = ("rng", "draw", "tokenizer", "columns")
"""Arguments that a step is given by name, and that are not columns."""
_UNDER_PARAMETERS = "Write the values that are meant for the code under `parameters:`."
_ON_TORCH = ("torch", "transformers", "sentence_transformers")
_TRAITS: tuple[str, ...] = (
    "sets",
    "rate",
    "masks",
    "pinned",
    "revised_beyond",
    "url_columns",
    "alternatives",
    "scores",
    "only_labels",
    "drops_on_failure",
    "endpoint",
    "asking",
    "makes_chats",
    "planned_as",
)
"""The fields of a `Definition` that a built-in step may declare, as attributes of these names."""


@dataclass(frozen=True)
class Definition:
    """A step's code, parameters and declarations: enough for any worker to make it again."""

    name: str
    code: Code
    parameters: dict[str, Any]
    ignored_parameters: tuple[str, ...]
    """The names of those that cannot change a result."""
    batch: bool
    columns: tuple[str, ...]
    """The columns that arrive in the argument `columns`."""
    optional: frozenset[str]
    """The `columns` that no record need have."""
    gpus: float
    is_cached: bool
    timeout: float | None
    """The seconds that the step may take over one document."""
    missing: str | None
    """What becomes of a document that lacks a column: keep, drop or call."""
    recipe: dict[str, str]
    declared: tuple[str, ...]
    """The files and models that the step declares."""
    uses_torch: bool
    is_slow: bool
    """Whether the step is taken to run at a neural model's speed, when work is shared out."""

    # Only for a user's step.
    commits: dict[str, str] = field(default_factory=dict)
    """The commit of each declared model on the Hub, as the driver found it."""
    opened: Collection[str] = ()
    """The files that the constructor read on the driver."""
    unset: tuple[str, ...] = ()
    """The arguments that are left at an empty default, such as `url=None`."""
    watch: Watch | None = None

    # Only for a built-in step.
    drops_on_failure: bool = False
    """Whether a document that hangs or crashes the step is only dropped, whatever `on_error` says."""
    sets: dict[str, type] = field(default_factory=dict)
    """The columns that the step sets."""
    rate: float | None = None
    """The bytes a second of a step that cannot be timed quickly."""
    masks: bool = False
    """Whether the step hides private text. Samples then go through it too."""
    pinned: dict[str, Any] = field(default_factory=dict)
    """Parameters that workers get in place of the job's, such as a model at one commit."""
    revised_beyond: int | None = None
    """Results that an earlier release cached are wrong for texts of more characters than this."""
    url_columns: tuple[str, ...] = ()
    """The columns that the step takes URLs from."""
    alternatives: Sequence[set[str]] = ()
    """Groups of columns. A file needs only one column of each group."""
    scores: tuple[str, ...] = ()
    """The columns that must hold numbers."""
    only_labels: bool = False
    """Whether the step only sorts documents into groups, which sources not trained on can do without."""
    planned_as: Any = None
    """The subclass of `FunctionStep` that runs it, if it needs more of a document than a map gets."""

    endpoint: Endpoint | None = None
    """The server that the step asks about each document."""
    asking: dict[str, Any] = field(default_factory=dict)
    """What that server's replies depend on, besides the documents."""
    makes_chats: bool = False

    def watcher(self) -> Watcher:
        """Notes the files that the step opens in this process."""
        return Watcher(self.watch, self.code)

    @property
    def deciding_parameters(self) -> dict[str, Any]:
        return _without(self.parameters, self.ignored_parameters)

    @property
    def expects_missing(self) -> bool:
        """Whether the job says what to do without a column, to tokenloom or to the step itself."""
        return (self.missing or self.parameters.get("missing")) is not None

    def make(self) -> Any:
        """Constructs the step, and runs its setup."""
        if self.gpus and self.uses_torch:
            _check_cuda(self.gpus)
        step = _instantiate(self.code.load(), self.parameters | self.pinned)
        if isinstance(self.code, BuiltInCode):
            _give_gpus(step, self.gpus)
        if setup := getattr(step, "setup", None):
            setup()
        for model, commit in self.commits.items():
            if (now := _model_version(self.name, model)) != commit:
                raise TokenloomError(
                    f"{model} was at the commit {commit[:8]} when the job began, and is at "
                    f"{now[:8]} for this worker. Run the job again, or name the model as NAME@COMMIT"
                )
        return step


def load_step(config: StepConfig, others: Collection[str] = ()) -> tuple[Definition, Any]:
    """A step's definition, and an instance of it that has not been set up.

    `others` are further built-in names to suggest for a misspelt one.
    """
    code = _code_of(config, others)
    is_built_in = isinstance(code, BuiltInCode)
    target = code.load()
    name = code.name if isinstance(code, BuiltInCode) else _name_of(target)
    if not callable(target) and not isinstance(target, UserStep):
        raise JobError(f"{config.kind}: needs a function, a class, or file.py:name.")
    parameters, options = split_options(target, config.model_extra or {}, is_built_in)
    opened = None if is_built_in else Opened()
    with opened or nullcontext():
        step = _instantiate(target, parameters)

    # Any object may declare these three. Only a `UserStep` may declare the others.
    batch = bool(config.batch or _declared(step, "batch"))
    models = _declared(step, "models") or ()
    files = list(_declared(step, "files") or ())
    declaring = step if isinstance(step, UserStep) else UserStep()
    libraries = _names(declaring, "libraries")
    optional = frozenset(_names(declaring, "optional_columns"))
    ignored = _ignored_parameters(target, step)
    gpus = _declared(declaring, "gpus") if config.gpus is None else config.gpus
    if not isinstance(gpus, int | float) or not (0 <= gpus < 1 or (gpus >= 1 and gpus % 1 == 0)):
        raise JobError(f"{name}: gpus should be a whole number or a fraction of one, not {gpus!r}.")
    is_costly = bool(models or gpus or _declared(declaring, "gpus"))
    if is_built_in and hasattr(step, "endpoint"):
        if options.cache is False or gpus:
            raise JobError(f"{name} is always cached, and uses no GPU. Leave out cache and gpus.")
        is_costly = True
    caches_by_default = is_costly or (is_built_in and getattr(step, "default_cache", False))
    is_cached = caches_by_default if options.cache is None else options.cache
    if is_built_in:
        _give_gpus(step, gpus)
    versions = [_model_version(name, model) for model in models]
    made_of = {
        "code": [code.fingerprint, batch],
        "parameters": parameters_fingerprint(_without(parameters, ignored)),
        "files": [_hash_path(name, path) for path in files],
        "models": versions,
        "libraries": [_library_version(name, library) for library in libraries],
        "version": str(_declared(declaring, "version")),
    }
    refers_to_torch = bool(gpus) and not is_built_in and _refers_to_torch(target)
    definition = Definition(
        name=name,
        code=code,
        parameters=parameters,
        ignored_parameters=ignored,
        batch=batch,
        columns=tuple(dict.fromkeys([*_names(declaring, "columns"), *sorted(optional)])),
        optional=optional,
        gpus=gpus,
        is_cached=is_cached,
        timeout=options.timeout,
        missing=options.missing,
        recipe={what: fingerprint(value) for what, value in made_of.items()},
        declared=tuple(map(os.fspath, [*files, *models])),
        uses_torch="torch" in libraries or refers_to_torch,
        is_slow=is_cached,
    )
    if opened is None:
        return _with_traits(definition, step), step
    versioned = zip(models, versions, strict=True)
    commits = {model: commit for model, commit in versioned if not Path(model).exists()}
    unset = _unset_arguments(step)
    return replace(definition, commits=commits, opened=opened.only_read, unset=unset), step


def _ignored_parameters(target: Any, step: Any) -> tuple[str, ...]:
    names = sorted(_names(step, "ignored_parameters"))
    if isinstance(target, type):
        known = [parameter.name for parameter in signature_of(target)]
        for name in names:
            if not accepts(target, name):
                raise JobError(
                    f'{target.__name__}.ignored_parameters has "{name}", which is not one of its '
                    f"parameters. {suggest(name, known)}"
                )
    return tuple(names)


def _without(parameters: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name not in names}


def _code_of(config: StepConfig, others: Collection[str]) -> Code:
    reference = getattr(config, config.kind)
    if config.kind != "use" or not isinstance(reference, str) or re.search("[:/.]", reference):
        return code_of(reference)
    if reference not in STEPS:
        raise JobError(
            f'there is no built-in step "{reference}". {suggest(reference, sorted([*STEPS, *others]))} '
            "One of your own is written file.py:Name."
        )
    return BuiltInCode(reference)


def _give_gpus(step: Any, gpus: float) -> None:
    """A built-in step whose results depend on its GPUs has `use_gpus`."""
    step.gpus = gpus
    if use_gpus := getattr(step, "use_gpus", None):
        use_gpus()


def _name_of(target: Any) -> str:
    name = getattr(target, "__name__", type(target).__name__)
    if isinstance(target, partial):
        name = getattr(target.func, "__name__", name)
    return name.strip("<>")


def _with_traits(definition: Definition, step: Any) -> Definition:
    """Adds what only a built-in step declares: `_TRAITS`, `default_timeout` and `is_quick`."""
    default_timeout = getattr(step, "default_timeout", None)
    is_quick = getattr(step, "is_quick", False) or hasattr(step, "rate")
    return replace(
        definition,
        timeout=definition.timeout or default_timeout,
        is_slow=definition.is_slow and not is_quick,
        **{name: getattr(step, name) for name in _TRAITS if hasattr(step, name)},
    )


def split_options(
    target: Any, keys: dict[str, Any], is_built_in: bool = True
) -> tuple[dict[str, Any], StepOptions]:
    """Splits the keys beside a step into its parameters and tokenloom's options, such as `cache`.

    Parameters stay in the order written, which is part of their fingerprint.
    """
    parameters: dict[str, Any] = {}
    options = {}
    for key, value in keys.items():
        if key == "parameters":
            if not isinstance(value, dict):
                raise JobError("parameters: should be a mapping, such as {least: 200}.")
            parameters |= value
        elif key == "tokenloom":
            raise JobError(f"tokenloom: write its keys beside the step. {_UNDER_PARAMETERS}")
        elif key not in StepOptions.model_fields:
            parameters[key] = value
        elif not accepts(target, key):
            options[key] = value
        elif is_built_in:  # Such a step has its own choices for `missing`.
            parameters[key] = value
        elif "parameters" in keys:
            options[key] = value
        else:
            raise JobError(
                f'"{key}" is a key of every step, and this step\'s code takes it too. '
                f"{_UNDER_PARAMETERS} If none is meant for the code, add parameters: {{}}."
            )
    return parameters, construct(StepOptions, options, "the step")


def arguments_of(function: Any, definition: Definition, given: int = 1) -> tuple[str, ...]:
    """The services, columns and arrays that a function asks for, after its first `given` arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return ()  # A built-in such as str.lower.
    if not parameters:
        raise JobError(f"{definition.name} takes no argument. Its first must be the text.")
    named = [p for p in parameters[given:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    bound = function.keywords if isinstance(function, partial) else {}
    return tuple(
        p.name
        for p in named
        if p.default is p.empty or (p.name in SERVICES and p.name not in bound)
    )


def _unset_arguments(step: Any) -> tuple[str, ...]:
    given = step.keywords if isinstance(step, partial) else {}
    return tuple(
        parameter.name
        for parameter in signature_of(step)[1:]
        if parameter.name not in (*SERVICES, *given)
        and isinstance(parameter.default, str | int | float | tuple | list | dict | None)
        and not parameter.default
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
    is_plain = isinstance(value, bool | str | os.PathLike | list | tuple)
    if not is_plain and not isinstance(step, UserStep):
        return None  # Another library's object, which means something else by the word.
    return [value] if isinstance(value, str | os.PathLike) else value


def _names(step: UserStep, attribute: str) -> list[str]:
    names = _declared(step, attribute) or ()
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise JobError(f"{type(step).__name__}.{attribute} should be a list of names.")
    return sorted(names) if isinstance(names, Set) else list(names)


def _hash_path(step: str, path: str | os.PathLike[str]) -> str:
    root = Path(path)
    if not root.exists():
        raise JobError(f"{step} needs {root}, which does not exist.")
    files = filter(Path.is_file, root.rglob("*") if root.is_dir() else [root])
    return fingerprint({str(file.relative_to(root)): content_hash(file) for file in files})


def _refers_to_torch(target: Any) -> bool:
    is_used = not packages_used_by(target).isdisjoint(_ON_TORCH)
    return is_used and importlib.util.find_spec("torch") is not None


def _check_cuda(gpus: float) -> None:
    import torch

    if not torch.cuda.is_available():
        raise TokenloomError(
            f"it has gpus: {gpus:g}, but PyTorch {torch.__version__} finds no CUDA device here. "
            "Install a build with CUDA on a machine with a GPU, or give the step gpus: 0 to run on "
            "the CPU"
        )


def _library_version(step: str, library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        raise JobError(
            f'{step} needs "{library}", which is not installed. Install it wherever the job runs.'
        ) from None


def _model_version(step: str, model: str) -> str:
    """The commit that loading the model would give: the Hub's, or offline the cache's."""
    if Path(model).exists():
        return _hash_path(step, model)
    import huggingface_hub as hub

    name, _, revision = model.partition("@")
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    try:
        return Path(hub.hf_hub_download(name, "config.json", revision=revision or None)).parent.name
    except Exception as error:
        raise JobError(f'{step} needs the model "{model}": {type(error).__name__}.') from None
