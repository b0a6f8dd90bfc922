"""`tokenloom.run` and `tokenloom.export`."""

import os
from collections.abc import Sequence
from typing import Any

from tokenloom.api import Dataset, open_dataset
from tokenloom.config.load import JobLike, load_with_templates
from tokenloom.config.sections import ExportConfig
from tokenloom.executors.choose import EngineChoice, Engines
from tokenloom.exports.base import Exporter
from tokenloom.exports.plan import plan_exports, write_standalone
from tokenloom.output.commit import check_expectation, commit
from tokenloom.output.ownership import Built, OutputFolder, claim
from tokenloom.plan.inputs import data_folder
from tokenloom.plan.places import check_places
from tokenloom.plan.plan import Plan
from tokenloom.plan.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.runner.build import build, job_identity
from tokenloom.runner.warnings import warn_of_losses
from tokenloom.storage.checksums import FileSum
from tokenloom.storage.location import Location
from tokenloom.usercode.modules import user_imports


def run(
    job: JobLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    engine: str = "auto",
    address: str | None = None,
    limit: int | None = None,
    keep_parts: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> Dataset:
    """Make the dataset that a job describes, unless it is already there, and open it.

    The result depends only on the job and its documents, never on the engine, the workers, or what
    was reused. After an interruption, call it again to resume.

    Args:
        job: A job file's path, a dict of the same keys, or a `Job`.
        output: The folder or URL to write, in place of the job's `output`.
        overrides: Changes to the job, each as `KEY=VALUE`, as `--set` takes them.
        workers: The most processes to use. By default, one for each core.
        engine: `inline` (this process), `local` (this machine's cores), `ray`, or `auto` for the
            fastest that can run the job.
        address: The Ray cluster to join, as `HOST:PORT` or `auto`.
        limit: Make a trial from this many records of each source.
        keep_parts: Keep the parts in the work folder, so that another packing or mix reuses them.
        overwrite: Replace whatever dataset the output holds.
        quiet: Print no progress and no warnings.
        verbose: Show what the workers print.

    Returns:
        The dataset, as `tokenloom.open` gives it: tokens, or documents if the job has no tokenizer.

    Raises:
        JobError: If the job is wrong, or the output holds another job's dataset.
        TokenloomError: If the input is bad, a step fails, or storage does.

    Example:
        >>> job = {"tokenizer": "bytes", "sources": [{"name": "web", "path": "corpus"}]}
        >>> data = tokenloom.run(job, output="out/rows", overrides=["pack.seq_len=16"], quiet=True)
        >>> data["train"].rows[0]["input_ids"].shape
        (16,)
    """
    report = Reporter(quiet)
    choice = EngineChoice(engine, workers, address, verbose)
    config, templates = load_with_templates(job, overrides)
    if output is not None:
        config.output = os.fspath(output)
    check_places(config)
    with user_imports(), data_folder(config) as for_data:
        plan = make_plan(config, limit, report, for_data, templates)
        identity = job_identity(plan)
        found = OutputFolder(plan.places, identity, overwrite)
        if found.manifest and found.is_finished(plan.exports):
            check_expectation(identity, found.manifest)
            report.say(f"{plan.output} is up to date.")
            return _with_settings_printed(plan, Dataset(plan.output, found.manifest), report)
        with (
            claim(plan.places, identity, plan.scratch, overwrite, report) as folder,
            Engines(choice, report) as engines,
        ):
            built = folder.built() if folder.has_data else _build(plan, engines, folder, report)
            commit(built, plan.exports, folder, engines, report)
            folder.tidy(keep_parts or bool(config.parts))
    warn_of_losses(plan, built.manifest, report)
    data = open_dataset(plan.output.url, storage_options=plan.output.options)
    return _with_settings_printed(plan, data, report)


def _build(plan: Plan, engines: Engines, folder: OutputFolder, report: Reporter) -> Built:
    if not any(source.stages[0].gpus for source in plan.sources):  # Those have other workers.
        engines.start_early(sum(len(source.inputs.units) for source in plan.sources))
    return build(plan, engines, folder, report)


def _with_settings_printed(plan: Plan, data: Dataset, report: Reporter) -> Dataset:
    """Print the trainer's settings for each of the job's exports, and return `data`."""
    files = data.manifest["files"]
    for each in plan.exports:
        prefix = f"export/{each.name}/"
        own = {name.removeprefix(prefix): files[name] for name in files if name.startswith(prefix)}
        each.print_settings(data, plan.output / f"export/{each.name}", own, report)
    return data


def export(
    dataset: Dataset | str | os.PathLike[str],
    format: str | type[Exporter],
    output: str | os.PathLike[str],
    *,
    options: dict[str, Any] | None = None,
    storage_options: dict[str, Any] | None = None,
    workers: int | None = None,
    engine: str = "auto",
    address: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> dict[str, FileSum]:
    """Write a finished dataset in a trainer's format.

    Args:
        dataset: An open dataset, or its folder or URL.
        format: A built-in format such as `megatron`, an `Exporter` subclass, or `file.py:Name`.
        output: The folder or URL to write.
        options: The format's options.
        storage_options: fsspec's options for `output`, such as credentials.
        workers, engine, address, quiet, verbose: As for `run`.
        overwrite: Replace whatever export `output` holds.

    Returns:
        The `size` and the `sha256` of each file, by its name in `output`.

    Example:
        >>> job = {"tokenizer": "gpt2", "sources": [{"name": "web", "path": "corpus"}]}
        >>> data = tokenloom.run(job, output="out/gpt2", quiet=True)
        >>> "train.bin" in tokenloom.export(data, "bin", "out/bin", quiet=True)
        True
    """
    report = Reporter(quiet)
    choice = EngineChoice(engine, workers, address, verbose)
    with user_imports(), Engines(choice, report) as engines:
        data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
        config = ExportConfig(format=format, options=options or {})
        [planned] = plan_exports([config], data.reader.has_tokens, data.reader.has_pairs)
        target = Location.of(output, storage_options)
        files = write_standalone(planned, data, target, overwrite, engines, report)["files"]
        planned.print_settings(data, target, files, report)
        return files
