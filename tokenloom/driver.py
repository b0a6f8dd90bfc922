"""Runs a job: plan, encode, order, write, seal. Also exports a finished dataset."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from tokenloom.config.job import ExportConfig
from tokenloom.config.load import JobLike, load_job
from tokenloom.dataset.manifest import Manifest
from tokenloom.dataset.reader import Dataset, open_dataset
from tokenloom.executors.choose import EngineChoice
from tokenloom.executors.repartition import Repartitioner
from tokenloom.executors.shared import Engines
from tokenloom.progress import Reporter
from tokenloom.sinks.exporters.base import Exporter
from tokenloom.sinks.exporters.plan import plan_exports
from tokenloom.sinks.exporters.standalone import write_standalone
from tokenloom.stages.encode import preflight
from tokenloom.stages.encode.stage import encode
from tokenloom.stages.identity import places_of
from tokenloom.stages.order.stage import order
from tokenloom.stages.output import Output, claim
from tokenloom.stages.plan import Plan, make_plan
from tokenloom.stages.seal.manifest import make_manifest
from tokenloom.stages.seal.stage import check_expectation, seal, warn_of_empty_streams
from tokenloom.stages.write.stage import write
from tokenloom.storage.checksums import FileSum
from tokenloom.storage.location import Location
from tokenloom.usercode.modules import user_imports

T = TypeVar("T")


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
    """Make the dataset that `job` describes, unless it is already there, and open it.

    `job` is a job file's path, a dict of the same keys, or a `Job`. `overrides` are what `--set`
    takes, and the other arguments are the command line's flags.
    """
    report, choice = Reporter(quiet), EngineChoice(engine, workers, address, verbose)
    keys = load_job(job, overrides)
    keys.output = keys.output if output is None else os.fspath(output)
    with user_imports():
        plan = make_plan(keys, limit, report)
        found = Output(plan, overwrite)
        if found.manifest and found.is_finished:
            check_expectation(plan, found.manifest)
            report.say(f"{plan.output} is up to date.")
            return Dataset(plan.output, found.manifest)
        with claim(plan, overwrite, report) as folder, Engines(choice, report) as engines:
            if folder.manifest and folder.has_data:
                manifest, record = folder.manifest, folder.run
            else:
                manifest, record = _make(plan, engines, folder, report)
            seal(plan, manifest, record, folder, engines, report)
            folder.tidy(keep_parts)
    warn_of_empty_streams(plan, manifest, report)
    return open_dataset(plan.output.url, storage_options=plan.output.options)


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
    """Write a dataset to `output` in a trainer's format, and return the files with their sums.

    `options` are the format's, and `storage_options` are for `output`.
    """
    report, choice = Reporter(quiet), EngineChoice(engine, workers, address, verbose)
    with user_imports(), Engines(choice, report) as engines:
        [planned] = plan_exports([ExportConfig(format=format, options=options or {})])
        data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
        target = Location.of(output, storage_options)
        return write_standalone(planned, data, target, overwrite, engines, report)["files"]


def _make(
    plan: Plan, engines: Engines, output: Output, report: Reporter
) -> tuple[Manifest, dict[str, Any]]:
    started, seconds, tuning = datetime.now(UTC), dict[str, float](), plan.job.tuning

    def timed(stage: Callable[..., T], *arguments: Any) -> T:
        start = time.monotonic()
        result = stage(*arguments)
        seconds[stage.__name__] = round(time.monotonic() - start, 3)
        return result

    fast = preflight.use_fast_path(plan, report)
    engine = engines.start(preflight.survey(plan, fast, engines.choice.break_even, report))
    preflight.check_nodes(plan, engine)
    repartition = Repartitioner(engine, plan.scratch, tuning.fan_out, tuning.group_bytes, report)
    parts = timed(encode, plan, fast, engine, report)
    layout = timed(order, plan, parts, repartition)
    written = timed(write, plan, parts, layout, repartition, output)
    record = engine.describe()
    seconds["total"] = round((datetime.now(UTC) - started).total_seconds(), 3)
    return make_manifest(plan, parts, layout, written, output), record | {
        "started": started.isoformat(timespec="seconds"),
        "seconds": seconds,
        "backend": "fast" if fast else "reference",
        "parts": {"made": parts.made, "reused": parts.reused},
        "fingerprint": plan.fingerprint,
        "places": places_of(plan),
    }
