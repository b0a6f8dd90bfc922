"""The commands that start a project, run a job and export its dataset."""

import gc
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tokenloom
from tokenloom.cli import options
from tokenloom.cli.signals import stop_on_signals
from tokenloom.errors import JobError
from tokenloom.exports import FORMATS
from tokenloom.terminal import inert, plural, size
from tokenloom.tools.starter.files import JOB, files_of, recipes, write_new


def init(
    folder: Annotated[
        str, Argument(metavar="DIR", help="The folder to write in. No file is ever replaced.")
    ],
    recipe: Annotated[
        str | None,
        Option(metavar="NAME", help=f"Copy a ready job, with its code: {', '.join(recipes())}."),
    ] = None,
) -> None:
    """Start a project: a job that runs as it is, an example step and its test."""
    if "://" in folder:
        raise JobError(f"{folder}: a project is a local folder. Its job may read and write URLs.")
    path = Path(folder).expanduser()
    files = files_of(recipe)
    write_new(path, files)
    if recipe:
        lead = f"Say where the data is under `vars` in {JOB}, or with --set vars.NAME=PATH. Then:"
        commands = [f"tokenloom run {JOB} --limit 100", f"tokenloom run {JOB}"]
    else:
        lead = "Next:"
        commands = [f"tokenloom run {JOB}", "tokenloom show out", "pytest"]
    if path.resolve() != Path.cwd():
        commands.insert(0, f"cd {shlex.quote(str(path))}")
    lines = [*(str(path / name) for name in files), "", lead, *(f"  {c}" for c in commands)]
    print(inert("\n".join(lines)))


def build(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT",
            help="Files, folders, globs or URLs of JSON, Parquet, Arrow, CSV, text or WARC.",
        ),
    ],
    output: options.Output,
    tokenizer: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A Hugging Face name or folder, a tokenizer.json, tiktoken:NAME or bytes. "
            "[default: write the documents, as Parquet]",
        ),
    ] = None,
    seq_len: Annotated[
        int | None, options.number("Pack rows of N tokens. [default: one long stream]", least=1)
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Chooses the shuffle.")] = 0,
    valid: Annotated[
        float, Option(metavar="FRACTION", help="The share of records to hold out as `valid`.")
    ] = 0,
    text: options.TextColumn = "text",
    settings: options.Settings = None,
    workers: options.Workers = None,
    engine: options.Engine = options.EngineName.auto,
    address: options.Address = None,
    limit: options.Limit = None,
    keep_parts: options.KeepParts = False,
    overwrite: options.Overwrite = False,
    verbose: options.Verbose = False,
) -> None:
    """Make a dataset from files, with no job file."""
    job: Any = {
        "output": output,
        "tokenizer": tokenizer,
        "seed": seed,
        "sources": [{"name": "main", "path": inputs, "text": text}],
        "splits": {"valid": valid} if valid else {},
        "pack": {"seq_len": seq_len},
    }
    run(job, None, settings, workers, engine, address, limit, keep_parts, overwrite, verbose)


def run(
    job: Annotated[str, Argument(metavar="JOB.yaml", help="The job file.")],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="OUT", help="In place of the job's output.")
    ] = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    engine: options.Engine = options.EngineName.auto,
    address: options.Address = None,
    limit: options.Limit = None,
    keep_parts: options.KeepParts = False,
    overwrite: options.Overwrite = False,
    verbose: options.Verbose = False,
    scale: options.Scale = None,
) -> None:
    """Run a job file. Run it again to resume."""
    # Modules are never garbage, so the collector need not look at their objects even once.
    gc.disable()
    from tokenloom.cli.view import calls, summary
    from tokenloom.runner.run import run as run_job

    gc.freeze()
    gc.enable()
    stop_on_signals()
    started = datetime.now(UTC)
    data = run_job(
        job,
        output=output,
        overrides=options.with_scale(settings, scale),
        workers=workers,
        engine=engine.value,
        address=address,
        limit=limit,
        keep_parts=keep_parts,
        overwrite=overwrite,
        verbose=verbose,
    )
    print(summary(data, calls(data, started)))


def export(
    out: options.Out,
    format: Annotated[str, Option(metavar="NAME", help=f"{', '.join(FORMATS)}, or file.py:Name.")],
    output: options.Output,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="An option of the format: names.valid=val."),
    ] = None,
    workers: options.Workers = None,
    engine: options.Engine = options.EngineName.auto,
    address: options.Address = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace whatever export DIR holds.")
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a dataset in a trainer's format."""
    from tokenloom.config.load import override
    from tokenloom.storage.location import Location

    format_options: dict[str, object] = {}
    for setting in settings or ():
        override(format_options, setting)
    stop_on_signals()
    files = tokenloom.export(
        out,
        format,
        output,
        options=format_options,
        workers=workers,
        engine=engine.value,
        address=address,
        overwrite=overwrite,
        verbose=verbose,
    )
    total = size(sum(file["size"] for file in files.values()))
    print(inert(f"{Location.of(output)}: {plural(len(files), 'file')}, {total}"))
