"""Calls a user's class with the parameters that a job gives it."""

import inspect
import json
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from tokenloom.errors import JobError, suggest
from tokenloom.hashing import fingerprint
from tokenloom.usercode.code import ObjectCode, failure


def construct(kind: type, parameters: dict[str, Any], name: str = "") -> Any:
    name = name or kind.__name__
    takes = inspect.signature(kind).parameters.values()
    check_parameters(name, takes, parameters)
    for one in takes:
        is_named = one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        if is_named and one.default is one.empty and one.name not in parameters:
            raise JobError(f'{name} needs the parameter "{one.name}".')
    try:
        return kind(**parameters)
    except ValidationError as error:
        raise JobError(f"{name}: {_first_problem(error)}") from None
    except Exception as error:
        raise JobError(f"{name} cannot be made: {failure(error)}") from error


def _first_problem(error: ValidationError) -> str:
    """For a class that has pydantic check its parameters."""
    problem = error.errors()[0]
    place = f"{problem['loc'][0]}: " if problem["loc"] else ""
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        return f"{place}{cause}{'' if cause.endswith(('.', '?')) else '.'}"
    return f"{place}{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}."


def parameters_fingerprint(parameters: dict[str, Any]) -> str:
    try:
        json.dumps(parameters)
        return fingerprint(repr(parameters))  # The order and the types of keys may matter.
    except TypeError:
        return ObjectCode(parameters).fingerprint


def check_parameters(name: str, takes: Iterable[inspect.Parameter], given: Iterable[str]) -> None:
    takes = list(takes)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes):
        return
    known = [parameter.name for parameter in takes]
    for key in given:
        if key not in known:
            raise JobError(f'{name} has no parameter "{key}". {suggest(key, known)}')
