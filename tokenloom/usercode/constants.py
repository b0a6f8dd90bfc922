"""Finds the strings in a user's code that may be paths, since compiled code opens files unseen."""

import ast
import glob
import inspect
import os
import re
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

from tokenloom.usercode.code import Code
from tokenloom.usercode.helpers import names_in, values_used_by
from tokenloom.usercode.modules import is_users

_WRITES = re.compile(r"write|save|dump|sink|^to_", re.IGNORECASE)
"""In the name of a function that is given a path in order to write to it."""
_FEW = 100
"""A longer collection is data, such as a list of words, and holds no paths."""


def constants_of(code: Code) -> set[str]:
    """The strings that a step's functions hold or refer to, and those that its modules use on import."""
    found: set[str] = set()
    names: set[str] = set()
    for value in values_used_by(code.load()):
        if isinstance(value, FunctionType) and is_users(value.__code__.co_filename):
            names.update(names_in(value.__code__))
            found.update(_strings_of(value.__code__))
        else:
            found.update(_strings_of(value))
    written: set[str] = set()
    for path, source in code.files.items():
        tree, variables = ast.parse(source), _variables_of(str(path))
        for statement in _run_on_import(tree, variables):
            found.update(_strings_below(statement, variables))
            names.update(
                node.attr for node in ast.walk(statement) if isinstance(node, ast.Attribute)
            )
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and _writes(call):
                for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                    if isinstance(argument, ast.Constant | ast.Name):
                        written.update(_strings_below(argument, variables))
    found -= written
    if "glob" not in names:  # Then "*.json" is for matching a column, and not for listing files.
        found = {text for text in found if not glob.has_magic(text.partition("/")[0])}
    return found


def _strings_of(value: Any) -> Iterator[str]:
    if issubclass(type(value), str | PurePath):
        yield os.fspath(value)
    elif type(value) is CodeType:
        for constant in value.co_consts:
            yield from _strings_of(constant)
    elif type(value) in (list, tuple, set, frozenset, dict) and len(value) <= _FEW:
        items = value.values() if isinstance(value, dict) else value
        yield from (os.fspath(item) for item in items if issubclass(type(item), str | PurePath))


def _variables_of(file: str) -> dict[str, Any]:
    for module in list(sys.modules.values()):
        if inspect.getattr_static(module, "__file__", None) == file:
            return vars(module)
    return {}


def _run_on_import(
    parent: ast.Module | ast.ClassDef, variables: dict[str, Any]
) -> Iterator[ast.AST]:
    """Leaves out what only gives a path a name, which counts for the code that uses the name."""
    for statement in parent.body:
        match statement:
            case ast.ClassDef():
                yield from _run_on_import(statement, {})
            case ast.FunctionDef() | ast.If(test=ast.Compare(left=ast.Name("__name__"))):
                pass
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                is_name = isinstance(statement.value, ast.Constant)
                if not is_name and not isinstance(variables.get(name), PurePath):
                    yield statement
            case _:
                yield statement


def _strings_below(parent: ast.AST, variables: dict[str, Any]) -> Iterator[str]:
    for node in ast.walk(parent):
        if isinstance(node, ast.Constant):
            yield from _strings_of(node.value)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield from _strings_of(variables.get(node.id))


def _writes(call: ast.Call) -> bool:
    """A run that is killed cannot note what it wrote, so the code has to show it."""
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    if name != "open":
        return bool(_WRITES.search(name))
    modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
    return any(isinstance(mode, ast.Constant) and {*str(mode.value)} & {*"wax"} for mode in modes)
