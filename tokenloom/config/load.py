"""Loads a job from a file, a dict or a `Job`, applies `--set`, and validates it."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tokenloom.config.job import Job
from tokenloom.config.values import SHORTHANDS, expand_shorthand
from tokenloom.errors import JobError, suggest
from tokenloom.nested import map_leaves
from tokenloom.storage.location import Location

JobLike = str | os.PathLike[str] | Mapping[str, Any] | Job


def load_job(job: JobLike, overrides: Sequence[str] = ()) -> Job:
    """The validated job, after `KEY=VALUE` overrides and `${...}` substitution."""
    return load_with_templates(job, overrides)[0]


def load_with_templates(job: JobLike, overrides: Sequence[str]) -> tuple[Job, dict[str, str]]:
    """The job, and each of its values that came from the environment, with how it was written.

    Raises `JobError`, with a line for each key at fault.
    """
    origin = ""
    if isinstance(job, str | os.PathLike):
        from tokenloom.config.syntax import read_job

        file = Location.of(job)
        origin = f"{file}: "
        raw = _copy(read_job(file))
    else:
        raw = _copy(job)
    override_all(raw, overrides)
    templates: dict[str, str] = {}
    # A model's strings are final, and so are those of a dict that has no variables.
    if origin or (raw.get("vars") and not isinstance(job, Job)):
        from tokenloom.config.syntax import interpolate

        templates = interpolate(raw, origin)
    try:
        return Job.model_validate(raw), templates
    except ValidationError as error:
        raise JobError("\n".join(origin + line for line in _explain(error, raw))) from None


def _copy(value: Any) -> Any:
    """Copy nested models, dicts and lists, but not their leaves, which may be functions."""
    if isinstance(value, BaseModel):
        value = dict(iter(value))
    return map_leaves(_copy, value) if isinstance(value, Mapping | list) else value


def _explain(error: ValidationError, config: dict[str, Any]) -> list[str]:
    """Turns pydantic's errors into one message for each key of `config` that is at fault."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        place, model = _follow(problem["loc"], config)
        if problem["type"] == "extra_forbidden":
            message = f"unknown key. {suggest(str(problem['loc'][-1]), model.model_fields)}"
        elif problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
            message = cause if cause.endswith("?") else f"{cause}."
        elif problem["type"] in ("model_type", "dict_type"):
            message = "should be a mapping of keys to values."
        elif place.endswith((".bos", ".eos", ".pad")):
            message = "should be a token, an id or false."
        else:
            message = problem["msg"].removeprefix("Input ") + "."
            if isinstance(problem["input"], int | float) or problem["type"] == "literal_error":
                message = f"{message[:-1]}, not {problem['input']!r}."
        lines.setdefault(place, f"{place}: {message}" if place else message)
    return list(lines.values())


def _follow(path: tuple[int | str, ...], node: Any) -> tuple[str, type[BaseModel]]:
    """An error's location as a dotted key, and the model that its last part belongs to."""
    parts: list[str] = []
    owner: type[BaseModel] = Job
    inner: type[BaseModel] | None = Job
    for key in path:
        if isinstance(key, int):
            node = node[key] if isinstance(node, list) else node
            named = parts[-1] in ("sources", "phases") and isinstance(node, dict) and "name" in node
            parts.append(str(node["name"] if named else key))
            continue
        if inner is None and not (isinstance(node, dict) and key in node):
            break  # The rest names the branches of a union.
        parts.append(key)
        node = node.get(key) if isinstance(node, dict) else None
        if inner is not None:
            owner = inner
            field = owner.model_fields.get(key)
            inner = _model_in(field.annotation) if field else None
    return ".".join(parts), owner


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The first pydantic model inside a type annotation, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def override_all(config: dict[str, Any], settings: Sequence[str]) -> None:
    """Apply each setting to `config` in place.

    Setting an undeclared variable that nothing uses is an error: it is most likely a typo, and
    the job would silently read its default data.
    """
    declared = _variables(config)
    for setting in settings:
        override(config, setting)
    for name in _variables(config):
        is_used = re.search(rf"vars\.{re.escape(name)}(?![\w-])", repr(config))
        if name not in declared and not is_used:
            raise JobError(
                f"--set vars.{name}: the job has no such variable. {suggest(name, declared)}"
            )


def _variables(config: dict[str, Any]) -> list[str]:
    return list(map(str, config["vars"])) if isinstance(config.get("vars"), dict) else []


def override(config: dict[str, Any], setting: str) -> None:
    """Apply one setting. A list's entry is chosen by its name or format, or by its position."""
    from tokenloom.config.syntax import parse_value

    dotted, equals, text = setting.partition("=")
    if not equals or not dotted:
        raise JobError(f"--set takes KEY=VALUE, such as seed=1, and was given {setting!r}.")
    *parents, last = dotted.split(".")
    node: Any = config
    parent_key = ""
    for part in parents:
        slot = _slot(node, part, dotted)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        kind = parent_key if isinstance(node, list) else part
        if child is None:
            child = {}
        elif part == "export" and node is config and not isinstance(child, list):
            child = [child]
        elif kind in SHORTHANDS and not isinstance(child, list) and parent_key != "vars":
            child = expand_shorthand(child, SHORTHANDS[kind])
        elif not isinstance(child, dict | list):
            raise JobError(f'--set {dotted}: "{part}" is a single value, with no keys below it.')
        node[slot] = child
        node = child
        parent_key = part
    # A token such as [SEP] is not a list.
    is_token = parents == ["tokenizer"] and text.startswith("[")
    node[_slot(node, last, dotted)] = text if is_token else parse_value(text)


def _slot(node: dict[str, Any] | list[Any], part: str, dotted: str) -> Any:
    """The dict key or list index in `node` that one part of a dotted key refers to."""
    if isinstance(node, dict):
        return part
    names = [
        str(entry.get("name", entry.get("format", n)) if isinstance(entry, dict) else entry)
        for n, entry in enumerate(node)
    ]
    if part in names:
        return names.index(part)
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    raise JobError(f'--set {dotted}: there is no entry "{part}". {suggest(part, names)}')
