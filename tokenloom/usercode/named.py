"""Finds the files and folders that a step's parameters, or the strings in its code, name."""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tokenloom.storage.working_directory import working_directory
from tokenloom.usercode.code import Code
from tokenloom.usercode.constants import constants_of
from tokenloom.usercode.file_versions import MOST_FILES, Paths
from tokenloom.usercode.opened import WRITTEN, is_installed, is_machines, name_of

_EXTENSION = re.compile(r"\.\w+$")


def named_by(parameters: Mapping[str, Any], code: Code, inputs: Paths) -> list[str] | None:
    """The files and folders that exist, or None if no parameter or constant could be a path.

    A word may happen to be a folder's name, so one that holds the project or `inputs` is left out.
    """
    root = working_directory()
    values = list(_strings_in(parameters))
    constants = list(_strings_in(constants_of(code)))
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


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        if path and "\0" not in path:
            yield path
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
