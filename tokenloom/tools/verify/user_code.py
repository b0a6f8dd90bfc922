"""The code that a dataset's job names: whether it may run, which copy does, and if it has changed."""

from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path, PurePosixPath
from typing import Any

from tokenloom.config.job import Job
from tokenloom.config.source import StepConfig
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError
from tokenloom.pipeline.extras import codes_of
from tokenloom.pipeline.plan import Plan
from tokenloom.storage.location import Location
from tokenloom.terminal import one_line, some
from tokenloom.usercode.code import FileCode

_CODE = "code/"


def check_allowed(job: Job, data: Dataset, run_code: str | None) -> None:
    """Raise unless the job's code may run. Even local files need leave, as the dataset picks them."""
    named = list(dict.fromkeys(getattr(*key) for key in _code_keys(job)))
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
    """Point the job's steps and sources at the dataset's copies of their code, put in `folder`."""
    for name in (names := _stored_names(data)):
        Location.of(folder / name).write((data._folder / f"{_CODE}{name}").read())
    for keys, key in _code_keys(job):
        file, _, attribute = getattr(keys, key).rpartition(":")
        if not (copy := _copy_of(file, names)):
            raise JobError(
                f"{data.path}/code has no copy of {one_line(file)}. Pass --run-code here."
            )
        try:
            # Imports are looked for in the working directory, where there may be newer files.
            with chdir(folder):
                setattr(keys, key, FileCode.read(f"{copy}:{attribute}"))
        except JobError as error:
            raise JobError(f"{data.path}/code/{error}") from error.__cause__


def code_problems(plan: Plan, data: Dataset) -> Iterator[str]:
    """A sentence for each file of code that differs from its stored copy, if only by a comment."""
    codes, names = filter(None, codes_of(plan)), _stored_names(data)
    for path, source in sorted({p: s for code in codes for p, s in code.files.items()}.items()):
        if name := _copy_of(str(Location.of(path)), names):
            copy = data._folder / f"{_CODE}{name}"
            if copy.read() != source:
                yield f"{Location.of(path)}: changed. The dataset was made with {copy}."


def steps_of(job: Job) -> list[StepConfig]:
    """The steps of every source, and then the top-level ones."""
    return [*(step for source in job.sources for step in source.steps), *job.steps]


def _code_keys(job: Job) -> list[tuple[Any, str]]:
    """Each config and key that names a file of code. A name without a colon is never loaded as one."""
    keys = [*((s, "use") for s in job.sources), *((step, step.kind) for step in steps_of(job))]
    return [key for key in keys if isinstance(value := getattr(*key), str) and ":" in value]


def _stored_names(data: Dataset) -> list[str]:
    return [name.removeprefix(_CODE) for name in data.manifest["files"] if name.startswith(_CODE)]


def _copy_of(file: str, names: list[str]) -> str | None:
    """The name of a file's stored copy: the longest of `names` that its path ends with."""
    parts = PurePosixPath(file).parts
    endings = ("/".join(parts[n:]) for n in range(len(parts)))
    # Copies may be named from a folder above the working directory, and so be longer than the path.
    longer = sorted((name for name in names if name.endswith(f"/{'/'.join(parts)}")), key=len)
    return next((name for name in (next(endings, ""), *longer, *endings) if name in names), None)
