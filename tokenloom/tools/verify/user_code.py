"""The code that a dataset's job names: whether it may run, which copy does, and if it has changed."""

from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path, PurePosixPath
from typing import Any

from tokenloom.config.job import Job
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError
from tokenloom.hashing import fingerprint
from tokenloom.pipeline.plan import Plan
from tokenloom.storage.location import Location
from tokenloom.terminal import one_line, some
from tokenloom.usercode import modules
from tokenloom.usercode.code import failure

_CODE = "code/"


def check_allowed(job: Job, data: Dataset, run_code: str | None) -> None:
    """Even a file of the user's own is not run unasked, since the dataset chooses which, and how."""
    named = list(dict.fromkeys(getattr(*slot) for slot in _slots(job)))
    if named and run_code is None:
        raise JobError(
            f"{data.path} was made with code that would have to run: {one_line(some(named, 10))}.\n"
            "If you trust the dataset, pass --run-code here for those files as they are now, or "
            f"--run-code stored for the copies in {data.path}/code."
        )
    for file in (name.rpartition(":")[0] for name in named if run_code == "here"):
        if not (place := Location.of(file)).is_local or not place.exists():
            raise JobError(
                f"{one_line(file)}: no such file. Run this where the job ran, or pass "
                f"--run-code stored for the copy in {data.path}/code."
            )


def use_stored_code(job: Job, data: Dataset, folder: Path) -> None:
    """Gives the job the functions and classes of the dataset's copies, which are put in `folder`."""
    for name in (names := _stored_names(data)):
        Location.of(folder / name).write((data._folder / f"{_CODE}{name}").read())
    for keys, key in _slots(job):
        file, _, attribute = getattr(keys, key).rpartition(":")
        if not (copy := _copy_of(file, names)):
            raise JobError(
                f"{data.path}/code has no copy of {one_line(file)}. Pass --run-code here."
            )
        path = folder / copy
        module = f"tokenloom_stored_{fingerprint(str(path.parent))}.{path.stem.replace('.', '_')}"
        try:
            # Imports are looked for in the working directory, where there may be newer files.
            with chdir(folder):
                carried = modules.collect(module, path)
            setattr(keys, key, getattr(modules.load(module, carried), attribute))
        except Exception as error:
            raise JobError(f"{data.path}/code/{copy} cannot be loaded: {failure(error)}") from error


def code_problems(plan: Plan, data: Dataset) -> Iterator[str]:
    """A change counts even if no document of the sample shows it."""
    codes = [step.definition.code for source in plan.sources for step in source.functions]
    codes += [source.inputs.code for source in plan.sources if source.inputs.code]
    names = _stored_names(data)
    for path, source in sorted({p: s for code in codes for p, s in code.files.items()}.items()):
        if name := _copy_of(str(Location.of(path)), names):
            copy = data._folder / f"{_CODE}{name}"
            if copy.read() != source:
                yield f"{Location.of(path)}: changed. The dataset was made with {copy}."


def _slots(job: Job) -> Iterator[tuple[Any, str]]:
    """The keys that name a file. A name without a colon is never loaded as one."""
    for source in job.sources:
        for keys, key in [(source, "use"), *((step, step.kind) for step in source.steps)]:
            if isinstance(value := getattr(keys, key), str) and ":" in value:
                yield keys, key


def _stored_names(data: Dataset) -> list[str]:
    return [name.removeprefix(_CODE) for name in data.manifest["files"] if name.startswith(_CODE)]


def _copy_of(file: str, names: list[str]) -> str | None:
    """Copies are named from a folder above them all, so the longest name that ends the path."""
    parts = PurePosixPath(file).parts
    endings = ("/".join(parts[n:]) for n in range(len(parts)))
    # The folder may also be above the working directory, and then the name is the longer.
    longer = sorted((name for name in names if name.endswith(f"/{'/'.join(parts)}")), key=len)
    return next((name for name in (next(endings, ""), *longer, *endings) if name in names), None)
