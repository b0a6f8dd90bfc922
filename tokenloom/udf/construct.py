"""Calls a user's class with the parameters that a job gives it."""

import inspect
import json
from collections.abc import Iterable
from typing import Any

from tokenloom.errors import JobError, suggest
from tokenloom.hashing import fingerprint
from tokenloom.udf.code import ObjectCode, failure


def construct(kind: type, parameters: dict[str, Any]) -> Any:
    check_parameters(kind.__name__, inspect.signature(kind).parameters.values(), parameters)
    try:
        return kind(**parameters)
    except Exception as error:
        raise JobError(f"{kind.__name__} cannot be made: {failure(error)}") from error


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
