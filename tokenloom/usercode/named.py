"""Finds the functions, packages and files that a step refers to, and the files' present versions.

Compiled code opens files unseen by `opened.py`, so a string that may be a path is taken for one.
"""

import ast
import fnmatch
import functools
import glob
import hashlib
import inspect
import itertools
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import xxhash

from tokenloom.hashing import fingerprint
from tokenloom.nested import leaves
from tokenloom.storage.location import working_directory
from tokenloom.usercode.code import Code
from tokenloom.usercode.modules import is_users
from tokenloom.usercode.opened import GLOB, WRITTEN, is_installed, is_machines, name_of

ABSENT = "absent"
_QUICK_HASH: Any = xxhash.xxh3_128
"""Every run reads a step's files, and a model may have gigabytes."""
_MOST_BYTES = 2**28
MOST_FILES = 1000
"""A larger file, or the files of a fuller folder, are known by their sizes and times."""
_EXTENSION = re.compile(r"\.\w+$")
_WRITES = re.compile(r"write|save|dump|sink|^to_", re.IGNORECASE)
"""In the name of a function that is given a path in order to write to it."""
_FEW = 100
"""A longer collection is data, such as a list of words, and holds no paths."""


class Paths:
    """Files, folders and globs. A path is `in` them if it is one, or lies in one."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self.all = frozenset(map(os.path.abspath, paths))
        self._globs = [path.replace("**/", "*") for path in self.all if glob.escape(path) != path]

    def __contains__(self, name: str) -> bool:
        path = PurePath(os.path.abspath(name))
        places = [str(each) for each in (path, *path.parents)]
        return not self.all.isdisjoint(places) or any(
            fnmatch.filter(places, pattern) for pattern in self._globs
        )

    def lie_in(self, folder: str) -> bool:
        """Whether any of the paths is `folder`, or lies below it."""
        start = os.path.join(os.path.abspath(folder), "")
        return any(f"{path}/".startswith(start) for path in self.all)


def version_of(name: str, hidden: Paths) -> str:
    """A fingerprint of a file, a folder, or the matches of a pattern that are not `hidden`."""
    if name.startswith(GLOB):
        matches = glob.glob(name.removeprefix(GLOB), recursive=True)
        return fingerprint(sorted(path for path in matches if path not in hidden))
    if not name.endswith(os.sep):
        return _file_version(name, by_content=True)
    files = glob.glob("**", root_dir=name, recursive=True)
    files = [file for file in files if "__pycache__" not in file]
    by_content = len(files) <= MOST_FILES
    return fingerprint({file: _file_version(name + file, by_content) for file in files})


def _file_version(path: str, by_content: bool) -> str:
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            return "no file"
        if not by_content or found.st_size > _MOST_BYTES:
            return f"{found.st_size} bytes at {found.st_mtime_ns}"
        state = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return _remembered_hash(os.path.abspath(path), state)
    except OSError:
        return ABSENT


@functools.lru_cache(1024)
def _remembered_hash(path: str, state: tuple[int, ...]) -> str:
    """`state` is part of the key, so a file is read again only after it was written to."""
    return content_hash(path)


def content_hash(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, _QUICK_HASH).hexdigest()


def named_by(parameters: Mapping[str, Any], code: Code, inputs: Paths) -> list[str] | None:
    """The files and folders that exist, or None if no parameter or constant could be a path.

    A word may happen to be a folder's name, so one that holds the project or `inputs` is left out.
    """
    root = working_directory()
    values = _possible_paths(parameters)
    constants = _possible_paths(_constants_of(code))
    names = {name for value in values for name in _names_for(value, root, inputs)}
    folders = {"", *(glob.escape(str(file.parent)) for file in code.files)}
    written = Paths(WRITTEN)
    for folder, constant in itertools.product(folders, constants):
        for name in _names_for(os.path.join(folder, constant), root, inputs):
            if _may_be_read(name, root) and not written.lie_in(name):
                names.add(name)
    return sorted(names) if values or constants else None


def _names_for(value: str, root: str, inputs: Paths) -> Iterator[str]:
    path = os.path.expanduser(value)
    if os.path.isfile(path):
        yield name_of(path, root)
    elif os.path.isdir(path):
        if _is_apart(path, root, inputs):
            yield os.path.join(name_of(path, root), "")
    elif glob.has_magic(path):
        folder = os.path.dirname(re.split(r"[*?[]", path)[0]) or root
        is_here = os.path.abspath(folder) == root and _EXTENSION.search(path)
        if is_here or (os.path.isdir(folder) and _is_apart(folder, root, inputs)):
            matches = list(itertools.islice(glob.iglob(path, recursive=True), MOST_FILES + 1))
            if len(matches) > MOST_FILES:
                yield from _names_for(folder, root, inputs)
            else:
                files = (each for each in matches if os.path.isfile(each) and each not in inputs)
                yield from (name_of(file, root) for file in files)


def _is_apart(folder: str, root: str, inputs: Paths) -> bool:
    """Whether a folder neither holds the project or an input, nor lies in an input."""
    return not Paths([*inputs.all, root]).lie_in(folder) and folder not in inputs


def _may_be_read(name: str, root: str) -> bool:
    """Code has strings such as "/tmp" and "/etc/passwd" for other ends than to read them."""
    path = os.path.abspath(name)
    if is_installed(path) or is_machines(path, root):
        return False
    if not name.endswith(os.sep):
        return True
    if not path.startswith(root + os.sep) and not _EXTENSION.search(path):
        return False
    inside = glob.iglob("**", root_dir=path, recursive=True)
    return next(itertools.islice(inside, MOST_FILES, None), None) is None


def _possible_paths(value: Any) -> list[str]:
    paths = (os.fsdecode(leaf) for leaf in leaves(value) if isinstance(leaf, str | os.PathLike))
    return [path for path in paths if path and "\0" not in path]


def _constants_of(code: Code) -> set[str]:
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
        tree = ast.parse(source)
        variables = _variables_of(str(path))
        for statement in _run_on_import(tree, variables):
            found.update(_strings_below(statement, variables))
            nodes = ast.walk(statement)
            names.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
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
        with suppress(AttributeError):
            # `vars` would load a lazy module, and `getattr_static` is slow for thousands.
            variables = object.__getattribute__(module, "__dict__")
            if variables.get("__file__") == file:
                return variables
    return {}


def _run_on_import(
    parent: ast.Module | ast.ClassDef, variables: dict[str, Any]
) -> Iterator[ast.AST]:
    """The statements that run on import. One that only names a path counts where the name is used."""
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
    """Whether a call looks like it writes to a path. A run that is killed cannot note that it did."""
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    if name != "open":
        return bool(_WRITES.search(name))
    modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
    return any(isinstance(mode, ast.Constant) and {*str(mode.value)} & {*"wax"} for mode in modes)


def functions_used_by(step: Any) -> set[CodeType]:
    """The user's own functions that `step`, a function, a class or an instance, may call."""
    functions = (value for value in values_used_by(step) if isinstance(value, FunctionType))
    return {each.__code__ for each in functions if is_users(each.__code__.co_filename)}


def packages_used_by(step: Any) -> set[str]:
    """The top-level packages of what a step refers to, among the other names in its functions."""
    names = {name for code in functions_used_by(step) for name in names_in(code)}
    for value in values_used_by(step):
        if isinstance(value, ModuleType):
            names.add(value.__name__)
        else:
            has_own = isinstance(value, type | FunctionType)
            names.add(str((value if has_own else type(value)).__module__))
    return {name.partition(".")[0] for name in names}


def values_used_by(step: Any) -> list[Any]:
    """The step, and all that it and the user's functions among these refer to."""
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
                waiting += _referred_to(value)
        elif isinstance(value, type):
            waiting += [each for base in value.__mro__[:-1] for each in vars(base).values()]
        elif isinstance(value, partial):
            waiting += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, staticmethod | classmethod):
            waiting.append(value.__func__)
        elif isinstance(value, property):
            waiting.append(value.fget)
        elif value is step:
            waiting += [type(value), *getattr(value, "__dict__", {}).values()]
    return list(seen.values())


def _referred_to(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    names = set(names_in(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        yield value
        if isinstance(value, ModuleType):
            yield from (vars(value)[each] for each in names & vars(value).keys())


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
