"""Plans a dataset's job again, from its manifest, as far as the making of documents."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenloom.config.describe import jsonable
from tokenloom.config.job import DedupConfig, Job
from tokenloom.config.load import load_job
from tokenloom.dataset.reader import Dataset
from tokenloom.errors import JobError, TokenloomError, suggest
from tokenloom.pipeline.plan import Plan
from tokenloom.pipeline.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact_all
from tokenloom.tools.verify.user_code import check_allowed, use_stored_code
from tokenloom.usercode.modules import user_imports

# Whatever else a manifest says is not taken: it may not be the user's own, and `vars` would have it
# read the environment.
_TAKEN = ("seed", "tokenizer", "sources", "dedup", "splits", "pack", "shard_tokens")
_HUB = re.compile(r"^(hf://datasets/([^/@]+/[^/@]+))(@(refs/(convert|pr)/\w+|[^/]+))?")


def recorded_job(data: Dataset, settings: Sequence[str], run_code: str | None) -> Job:
    """Reads no input and loads no code."""
    recorded = data.manifest["job"]
    if any(setting.startswith("vars.") for setting in settings):
        raise JobError(
            "--set: a manifest has its variables filled in. Set the key itself, as in "
            f"--set sources.{next(iter(data.manifest['sources']), 'NAME')}.path=PATH."
        )
    keys = {key: recorded[key] for key in _TAKEN if key in recorded}
    keys["sources"] = [_source(own, data) for own in keys.get("sources", [])]
    job = load_job(keys, settings)
    job.output, job.dedup = data._folder.url, DedupConfig(kind="none")
    job.sources = [source for source in job.sources if not source.reference]
    for source in job.sources:
        if source.name not in data.manifest["sources"]:
            choices = suggest(source.name, data.manifest["sources"])
            raise JobError(f'sources: {data.path} has none named "{source.name}". {choices}')
        for key, what in _gaps(jsonable(source), f"sources.{source.name}"):
            raise JobError(f"{key}: this was {what}. Give it with --set {key}=...")
    check_allowed(job, data, run_code)
    return job


@contextmanager
def replanned(
    job: Job, data: Dataset, settings: Sequence[str], run_code: str | None
) -> Iterator[Plan]:
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as name, user_imports():
        _use_stored_tokenizer(job, data, {s.partition("=")[0] for s in settings}, Path(name))
        if run_code == "stored":
            use_stored_code(job, data, Path(name, "code"))
        try:
            plan = make_plan(job, None, Reporter(quiet=True))
        except JobError as error:
            if not (at := re.match(r"(sources\.[^:\s]+)\.(path|use): ", str(error))):
                raise
            raise TokenloomError(
                f"An input of {data.path} is gone or cannot be read: {error}\n"
                f"Run this where the job ran, or say where it is now: --set {at[1]}.path=PATH."
            ) from error.__cause__
        yield plan


def _source(keys: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """With each Hub dataset at the commit that was read."""
    counts = data.manifest["sources"].get(keys.get("name", ""))
    commits = counts["revisions"] if counts else {}

    def pinned(url: re.Match[str]) -> str:
        return f"{url[1]}@{commits[url[2]]}" if url[2] in commits else url[0]

    paths = [_HUB.sub(pinned, path) for path in keys.get("path", [])]
    return keys | {"path": paths, "storage_options": {}}


def _gaps(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """The keys whose values a manifest does not hold."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if item == "***" and redact_all({str(name): ""})[str(name)]:
                yield f"{key}.{name}", "a secret, which is not recorded"
            yield from _gaps(item, f"{key}.{name}")
    elif isinstance(value, str) and re.fullmatch("<python .*>", value):
        yield key, "a Python object, which is not recorded. Code is written file.py:name"


def _use_stored_tokenizer(job: Job, data: Dataset, given: set[str], folder: Path) -> None:
    """And the stored chat templates, except where the user has `given` a key for them."""
    for name in data.manifest["files"]:
        if name.startswith("tokenizer/"):
            Location.of(folder / name).write((data._folder / name).read())
    for source in job.sources:
        default, for_tools = (
            folder / f"tokenizer/templates/{source.name}.{name}.jinja"
            for name in ("default", "tool_use")
        )
        is_given = f"sources.{source.name}.template" in given
        # Only a tokenizer's own configuration holds one for tools too, and that is stored.
        if not is_given and default.exists() and not for_tools.exists():
            source.template = str(default)
    is_given = bool(given & {"tokenizer", "tokenizer.name", "tokenizer.revision"})
    if job.tokenizer and not is_given and data.manifest["tokenizer"]["kind"] == "huggingface":
        job.tokenizer.name, job.tokenizer.revision = str(folder / "tokenizer"), None
