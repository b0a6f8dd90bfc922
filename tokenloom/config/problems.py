"""Turns pydantic's validation errors into messages that use the job's key names."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tokenloom.config.job import Job
from tokenloom.errors import suggest


def explain(error: ValidationError, config: dict[str, Any]) -> list[str]:
    """One message for each key of `config` that is at fault."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        place, model = _follow(problem["loc"], config)
        if problem["type"] == "extra_forbidden":
            message = f"unknown key. {suggest(str(problem['loc'][-1]), model.model_fields)}"
        elif problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
            message += "." * (not message.endswith("?"))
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
            owner, field = inner, inner.model_fields.get(key)
            inner = _model_in(field.annotation) if field else None
    return ".".join(parts), owner


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The first pydantic model inside a type annotation, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
