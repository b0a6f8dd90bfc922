"""Plans a dataset's job again, from its manifest, as far as the making of documents.

Code that the job names runs only if the user allows it: as it is now, or the dataset's copy of it.
"""

import copy
import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from tokenloom.api import Dataset
from tokenloom.config.describe import HELD_BACK, job_keys, jsonable
from tokenloom.config.job import Job
from tokenloom.config.load import load_job, override_all
from tokenloom.config.sections import DedupConfig
from tokenloom.config.source import StepConfig
from tokenloom.corpus.builtin import CORPUS_STEPS, finds_copies
from tokenloom.corpus.ties import HashColumns, HashRecords
from tokenloom.dataset.work import CODE, no_work
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.output.extras import codes_of
from tokenloom.plan.inputs import with_recorded_keys
from tokenloom.plan.operators import Round
from tokenloom.plan.plan import Plan
from tokenloom.plan.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.steps.step import Step
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact_all
from tokenloom.terminal import one_line, some
from tokenloom.usercode.code import FileCode
from tokenloom.usercode.modules import user_imports

# The only keys that are taken from a manifest. It may come from anyone, and other keys would have it
# run exporters or, through `vars`, read the environment.
_TAKEN = (
    "seed",
    "tokenizer",
    "sources",
    "steps",
    "on_error",
    "dedup",
    "splits",
    "pack",
    "shard_tokens",
)
_HUB = re.compile(r"^(hf://datasets/([^/@]+/[^/@]+))(@(refs/(convert|pr)/\w+|[^/]+))?")


def recorded_job(
    data: Dataset, settings: Sequence[str], run_code: str | None, everything: bool = False
) -> Job:
    """The job that made a dataset, with the user's `settings`. Reads no input and loads no code.

    References are left out unless `everything` is to be checked and a step looks at them.
    """
    recorded = job_keys(data.work.record["job"] if data.work else data.manifest["job"])
    if any(setting.startswith("vars.") for setting in settings):
        raise JobError(
            "--set: a manifest has its variables filled in. Set the key itself, as in "
            f"--set sources.{next(iter(data.manifest['sources']), 'NAME')}.path=PATH."
        )
    keys = {key: recorded[key] for key in _TAKEN if key in recorded}
    keys["sources"] = [_pinned(source, data) for source in keys.get("sources", [])]
    if not has_earlier_ties(data):
        # Without a shuffle, the input's order breaks ties.
        keys["shuffle"] = recorded.get("shuffle", True)
    reruns_corpus_steps = everything and _may_have_corpus_steps(keys)
    if reruns_corpus_steps and recorded.get("exclude"):  # They never saw what it keeps out.
        keys["exclude"] = recorded["exclude"]
    if reruns_corpus_steps and recorded.get("mix"):  # Its columns break their ties.
        keys["mix"] = {"by": recorded["mix"]["by"]}
    if not data.work:
        _check_published(keys, settings, data)
    job = load_job(keys, settings)
    job.output = data.folder.url
    # Before a join, the job's dedup is one of the corpus steps that are run again.
    if not (everything and data.manifest.get("joined")):
        job.dedup = _only_for_ties(job.dedup) if reruns_corpus_steps else DedupConfig(kind="none")
        if not (everything and any(map(finds_copies, job.steps))):
            _leave_out_references(job)
    for source in job.sources:
        if source.name not in data.manifest["sources"]:
            choices = suggest(source.name, data.manifest["sources"])
            raise JobError(f'sources: {data.path} has none named "{source.name}". {choices}')
        if source.data is not None:
            raise JobError(
                f"sources.{source.name}: its records were given from Python as data, so they cannot "
                "be read again. Leave out --sources, which still checks every file."
            )
    for top, value in (("sources", {s.name: s for s in job.sources}), ("steps", job.steps)):
        if gap := next(_gaps(jsonable(value), top), None):
            key, what = gap
            raise JobError(f"{key}: this was {what}. Give it with --set {key}=...")
    check_allowed(job, data, run_code)
    return job


@contextmanager
def replanned(
    job: Job, data: Dataset, settings: Sequence[str], run_code: str | None
) -> Iterator[Plan]:
    """The job's plan, with the dataset's copies of the tokenizer and, if asked for, of the code."""
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as name, user_imports():
        _use_stored_tokenizer(job, data, {s.partition("=")[0] for s in settings}, Path(name))
        if run_code == "stored":
            use_stored_code(job, data, Path(name, "stored-code"))
        try:
            job.sources = list(map(with_recorded_keys, job.sources))
            plan = make_plan(job, data.manifest["job"].get("limit"), Reporter(quiet=True))
        except JobError as error:
            if not (at := re.match(r"(sources\.[^:\s]+)\.(path|use): ", str(error))):
                raise
            raise TokenloomError(
                f"An input of {data.path} is gone or cannot be read: {error}\n"
                f"Run this where the job ran, or say where it is now: --set {at[1]}.path=PATH."
            ) from error.__cause__
        yield with_earlier_ties(plan) if has_earlier_ties(data) else plan


def _only_for_ties(dedup: DedupConfig) -> DedupConfig:
    """The job's dedup is not run again, but its column `prefer` breaks the ties of corpus steps too."""
    if dedup.kind != "none" and dedup.prefer:
        return DedupConfig(prefer=dedup.prefer)
    return DedupConfig(kind="none")


def _leave_out_references(job: Job) -> None:
    """Also from the lists of sources that steps have, such as an order of priority."""
    references = [source.name for source in job.sources if source.reference]
    job.sources = [source for source in job.sources if not source.reference]
    for step in filter(finds_copies, steps_of(job)):
        for value in (step.model_extra or {}).values():
            if isinstance(value, list):
                value[:] = [item for item in value if item not in references]


def _may_have_corpus_steps(keys: dict[str, Any]) -> bool:
    """A user's class may be one, which is not known until its code is loaded."""
    lists = [keys.get("steps", []), *(source.get("steps", []) for source in keys["sources"])]
    names = [str(step.get("use")) for steps in lists for step in steps]
    return any(name in CORPUS_STEPS or ":" in name for name in names)


def _check_published(keys: dict[str, Any], settings: Sequence[str], data: Dataset) -> None:
    """Raise unless `settings` give every value that the manifest holds back."""
    keys = copy.deepcopy(keys)
    override_all(keys, settings)
    keys["sources"] = {
        each.get("name"): each for each in keys["sources"] if not each.get("reference")
    }
    if isinstance(keys.get("tokenizer"), dict):  # The dataset has its own copy.
        keys["tokenizer"] = keys["tokenizer"] | {"name": None, "revision": None}
    missing = [key for top in keys for key in _held_back(keys[top], top)]
    if missing:
        error = no_work(data.folder, f"What the job gave as {some(missing)} is only")
        raise JobError(f"{error} Or give each value, as in --set {missing[0]}=...")


def _held_back(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name != "template":  # The dataset has a copy of that too.
                yield from _held_back(item, f"{key}.{name}")
    elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
        for number, item in enumerate(value):
            yield from _held_back(item, f"{key}.{number}")
    elif HELD_BACK.search(str(value)):
        yield key


def _pinned(keys: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """A source's keys, with each Hub dataset at the commit that was read."""
    revisions = {name: source["revisions"] for name, source in data.manifest["sources"].items()}
    held_back = data.work.record["revisions"] if data.work else {}
    name = keys.get("name", "")
    commits = revisions.get(name) or held_back.get(name, {})

    def pinned(url: re.Match[str]) -> str:
        return f"{url[1]}@{commits[url[2]]}" if url[2] in commits else url[0]

    paths = [_HUB.sub(pinned, path) for path in keys.get("path", [])]
    return keys | {"path": paths, "storage_options": {}}


def _gaps(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """The keys below `key` whose values a manifest does not hold, each with what it was."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if item == "***" and redact_all({str(name): ""})[str(name)]:
                yield f"{key}.{name}", "a secret, which is not recorded"
            yield from _gaps(item, f"{key}.{name}")
    elif isinstance(value, str) and re.fullmatch("<python .*>", value):
        yield key, "a Python object, which is not recorded. Code is written file.py:name"


def _use_stored_tokenizer(job: Job, data: Dataset, given: set[str], folder: Path) -> None:
    """Point the job at the dataset's tokenizer and chat templates, but for keys the user has `given`."""
    for name in data.manifest["files"]:
        if name.startswith("tokenizer/"):
            Location.of(folder / name).write((data.folder / name).read())
    for source in job.sources:
        default, for_tools = (
            folder / f"tokenizer/templates/{source.name}.{name}.jinja"
            for name in ("default", "tool_use")
        )
        is_given = f"sources.{source.name}.template" in given
        # A template for tools can only come from the tokenizer, whose copy has it.
        if not is_given and default.exists() and not for_tools.exists():
            source.template = str(default)
    is_given = bool(given & {"tokenizer", "tokenizer.name", "tokenizer.revision"})
    if job.tokenizer and not is_given:
        stored = data.manifest["tokenizer"]
        if stored["kind"] == "huggingface":
            job.tokenizer.name = str(folder / "tokenizer")
            job.tokenizer.revision = None
        elif HELD_BACK.search(job.tokenizer.name):
            job.tokenizer.name = stored["name"]


def has_earlier_ties(data: Dataset) -> bool:
    return "work" not in data.manifest or "upgraded" in data.manifest["work"]


def with_earlier_ties(plan: Plan) -> Plan:
    """Breaks ties as the releases without work folders did, which ignored what only earlier steps read."""
    sources = [source.with_steps(_by_kept_columns) for source in plan.sources]
    rounds = [
        Round(numbers, operator and operator.with_earlier_ties())
        for numbers, operator in plan.rounds
    ]
    return replace(plan, sources=sources, rounds=rounds)


def _by_kept_columns(step: Step) -> Step:
    if isinstance(step, HashRecords):
        return replace(step, read=())
    return replace(step, blank=()) if isinstance(step, HashColumns) else step


def check_allowed(job: Job, data: Dataset, run_code: str | None) -> None:
    """Raise unless the job's code may run. Even local files need leave, as the dataset picks them."""
    named = list(dict.fromkeys(getattr(*key) for key in _code_keys(job)))
    if named and run_code is None:
        raise JobError(
            f"{data.path} was made with code that would have to run: {one_line(some(named, 10))}.\n"
            "If you trust the dataset, pass --run-code here for those files as they are now, or "
            f"--run-code stored for the copies in {_stored_folder(data)}."
        )
    for file in (name.rpartition(":")[0] for name in named if run_code == "here"):
        place = Location.of(file)
        if not place.is_local or not place.exists():
            raise JobError(
                f"{one_line(file)}: no such file. Run this where the job ran, or pass "
                f"--run-code stored for the copy in {_stored_folder(data)}."
            )


def use_stored_code(job: Job, data: Dataset, folder: Path) -> None:
    """Point the job's steps and sources at the dataset's copies of their code, put in `folder`."""
    if not data.work and _code_keys(job):
        raise no_work(data.folder, "The copies of the job's code are")
    copies = _stored_copies(data)
    names = list(copies)
    for name, source in copies.items():
        Location.of(folder / name).write(source)
    for keys, key in _code_keys(job):
        file, _, attribute = getattr(keys, key).rpartition(":")
        if not (copy := _copy_of(file, names)):
            raise JobError(
                f"{_stored_folder(data)} has no copy of {one_line(file)}. Pass --run-code here."
            )
        try:
            # Imports are looked for in the working directory, where there may be newer files.
            with chdir(folder):
                setattr(keys, key, FileCode.read(f"{copy}:{attribute}"))
        except JobError as error:
            raise JobError(f"{_stored_folder(data)}/{error}") from error.__cause__


def code_problems(plan: Plan, data: Dataset) -> Iterator[str]:
    """A sentence for each file of code that differs from its stored copy, if only by a comment."""
    codes = filter(None, codes_of(plan.sources))
    copies = _stored_copies(data)
    for path, source in sorted({p: s for code in codes for p, s in code.files.items()}.items()):
        name = _copy_of(str(Location.of(path)), list(copies))
        if name and copies[name] != source:
            copy = f"{_stored_folder(data)}/{name}"
            yield f"{Location.of(path)}: changed. The dataset was made with {copy}."


def steps_of(job: Job) -> list[StepConfig]:
    """The steps of every source, and then the top-level ones."""
    return [*(step for source in job.sources for step in source.steps), *job.steps]


def _code_keys(job: Job) -> list[tuple[Any, str]]:
    """Each config and key that names a file of code. A name without a colon is never loaded as one."""
    keys = [*((s, "use") for s in job.sources), *((step, step.kind) for step in steps_of(job))]
    return [key for key in keys if isinstance(value := getattr(*key), str) and ":" in value]


def _stored_folder(data: Dataset) -> str:
    return f"{data.work.folder}/code" if data.work else "its work folder"


def _stored_copies(data: Dataset) -> dict[str, bytes]:
    """The files of code that the run copied, once they have passed their checksums."""
    if not data.work:
        return {}
    copies = {}
    for name, listed in data.work.code.items():
        file = data.work.folder / f"{CODE}{name}"
        copies[name] = file.read()
        if hashlib.sha256(copies[name]).hexdigest() != listed["sha256"]:
            raise TokenloomError(f"{file} was changed: its checksum does not match.")
    return copies


def _copy_of(file: str, names: list[str]) -> str | None:
    """The name of a file's stored copy: the longest of `names` that its path ends with."""
    parts = PurePosixPath(file).parts
    endings = ("/".join(parts[n:]) for n in range(len(parts)))
    # Copies may be named from a folder above the working directory, and so be longer than the path.
    longer = sorted((name for name in names if name.endswith(f"/{'/'.join(parts)}")), key=len)
    return next((name for name in (next(endings, ""), *longer, *endings) if name in names), None)
