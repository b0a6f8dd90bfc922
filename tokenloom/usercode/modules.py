"""Collects the source of a user's file and its local imports, and imports them from memory.

The driver and the workers run the collected source, never the file or its cached bytecode. So what
runs is what was fingerprinted, and a worker needs no copy of the user's folder.
"""

import ast
import atexit
import functools
import importlib
import importlib.abc
import importlib.util
import linecache
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from tokenloom.errors import JobError
from tokenloom.storage.location import working_directory
from tokenloom.usercode.opened import OPENED_BY, WRITTEN, Opened
from tokenloom.usercode.stdout import diverted_stdout

_INSTALLED = (
    f"{Path(sysconfig.get_path('stdlib')).resolve()}/",
    f"{Path(__file__).resolve().parents[1]}/",
)


@dataclass(frozen=True)
class Module:
    """The path and source of one collected module."""

    path: Path
    source: bytes | None
    """The file's content, or None for a namespace package."""


Modules = dict[str, Module]


def is_local(path: Path) -> bool:
    """Whether a path is user code, rather than part of Python or of an installed package."""
    real = f"{os.path.realpath(path)}/"
    is_packaged = "/site-packages/" in real or "/dist-packages/" in real
    return not is_packaged and not real.startswith(_INSTALLED)


def is_users(file: str) -> bool:
    """Whether `file` exists and is user code."""
    return Path(file).is_file() and is_local(Path(file))


def collect(name: str, path: Path, also: Sequence[Path] = ()) -> Modules:
    """The file as module `name`, with all that it imports, directly or not, from local folders.

    The local folders are the file's own, the working directory and `also`. Imports are found by parsing.
    """
    modules = {name: Module(path, path.read_bytes())}
    roots = [path.parent, Path(working_directory()), *also]
    package = name.rpartition(".")[0]
    if package:
        modules[package] = Module(path.parent, None)
    pending = [name]
    while pending:
        importer = pending.pop()
        for imported in _imports(importer, modules[importer]):
            top, _, below = imported.partition(".")
            if imported in modules or top in sys.stdlib_module_names or top == "tokenloom":
                continue
            found = _find(below, [path.parent]) if top == package else _find(imported, roots)
            if found:
                modules[imported] = found
                pending.append(imported)
    # A bare folder counts only if it holds a module: `datasets/` must not hide the library.
    return {
        name: module
        for name, module in modules.items()
        if module.source is not None
        or any(other.startswith(f"{name}.") and modules[other].source for other in modules)
    }


def watched(path: Path) -> Modules:
    """The user modules that a file imports from any folder now on `sys.path`, to fingerprint."""
    folders = [Path(working_directory(), folder) for folder in sys.path]
    found = collect("own.file", path, [folder for folder in folders if is_local(folder)])
    return {name: module for name, module in found.items() if name != "own.file"}


@functools.lru_cache(maxsize=256)  # A file is collected again for each of its steps.
def _imports(name: str, module: Module) -> tuple[str, ...]:
    """Every module that an import statement may mean, each after its parents."""
    found: list[str] = []
    package = name if module.path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(module.source or b"", str(module.path))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for dotted in names:
            parts = dotted.split(".")
            found += (".".join(parts[: n + 1]) for n in range(len(parts)))
    return tuple(found)


def _find(name: str, roots: list[Path]) -> Module | None:
    bases = [root.joinpath(*name.split(".")) for root in roots]
    for base in bases:
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file() and is_local(file):
                return Module(file, file.read_bytes())
    return next((Module(base, None) for base in bases if base.is_dir()), None)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that serves modules from collected source."""

    def __init__(self) -> None:
        self.modules: Modules = {}
        self.opened: dict[str, set[str]] = {}
        """The files that each module read when it was last imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None:
            return None
        is_package = module.source is None or module.path.name == "__init__.py"
        spec = ModuleSpec(name, self, is_package=is_package)
        if is_package:  # Dynamic imports are not collected, so let them be found on disk.
            folder = module.path if module.source is None else module.path.parent
            spec.submodule_search_locations = [str(folder)]
        if module.source is not None:
            spec.origin = str(_on_disk(module.path, module.source))
            spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if source := self.modules[module.__name__].source:
            linecache.checkcache(module.__file__)
            code = compile(source, str(module.__file__), "exec", dont_inherit=True)
            with Opened() as opened:
                exec(code, vars(module))
            self.opened[module.__name__] = opened.only_read


def _on_disk(path: Path, source: bytes) -> Path:
    """A real file with this source, which tracebacks and numba's cache need."""
    if path.is_file() and path.read_bytes() == source:
        return path
    folder = tempfile.mkdtemp(prefix="tokenloom-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, path.name)
    copy.write_bytes(source)
    return copy


_IMPORTER = _Importer()


def load(name: str, modules: Modules) -> ModuleType:
    """Import `name` from `modules`."""
    for key, module in modules.items():
        other = _IMPORTER.modules.get(key, module)
        if other.path != module.path:
            raise JobError(f"{other.path} and {module.path} are both imported as {key}. Rename one")
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    if any(_IMPORTER.modules.get(key) != module for key, module in modules.items()):
        # Reload them all, since any may refer to an older version of another.
        for key in modules:
            sys.modules.pop(key, None)
        _IMPORTER.modules.update(modules)
    return importlib.import_module(name)


def opened_by(modules: Modules) -> set[str]:
    """The files that these modules read as `load` imported them."""
    return set().union(*(_IMPORTER.opened.get(name, ()) for name in modules))


def has_loaded() -> bool:
    """Whether any of a user's files has been imported."""
    return bool(_IMPORTER.modules)


@contextmanager
def user_imports() -> Iterator[None]:
    """A block in which a user's code may be loaded and run. What it prints goes to standard error.

    On exit, the modules that `load` imported are unloaded, and any that they shadowed restored.
    """
    before = dict(sys.modules)
    try:
        with diverted_stdout():
            yield
    finally:
        for name in _IMPORTER.modules:
            sys.modules.pop(name, None)
            if name in before:
                sys.modules[name] = before[name]
        _IMPORTER.modules.clear()
        _IMPORTER.opened.clear()
        OPENED_BY.clear()
        WRITTEN.clear()
