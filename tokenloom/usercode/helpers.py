"""Finds the functions of a user's own that a step may call, by the names in its code."""

import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tokenloom.usercode.modules import is_users


def functions_used_by(step: Any) -> set[CodeType]:
    """`step` is a function, a class or an instance."""
    found: set[CodeType] = set()
    seen: dict[int, Any] = {}
    waiting = [step]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            waiting.append(wrapped)
        if isinstance(value, FunctionType):
            if is_users(value.__code__.co_filename):
                found.add(value.__code__)
                waiting += _referred_to(value)
        elif isinstance(value, type):
            waiting += [each for base in value.__mro__[:-1] for each in vars(base).values()]
        elif isinstance(value, partial):
            waiting.append(value.func)
        elif isinstance(value, staticmethod | classmethod):
            waiting.append(value.__func__)
        elif isinstance(value, property):
            waiting.append(value.fget)
        elif value is step:
            waiting.append(type(value))
    return found


def _referred_to(function: FunctionType) -> Iterator[Any]:
    names = set(_names_in(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        if isinstance(value, ModuleType):
            yield from (vars(value)[each] for each in names & vars(value).keys())
        else:
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
