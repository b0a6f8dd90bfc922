"""The commands and their flags. Each imports what it needs when it runs, so `--help` is quick."""

import importlib
import json
import pkgutil
import sys
import traceback
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tokenloom
from tokenloom.cli.options import (
    Address,
    Engine,
    EngineName,
    KeepParts,
    Limit,
    Out,
    Overwrite,
    Settings,
    Verbose,
    Workers,
)
from tokenloom.cli.signals import Stopped, stop_on_signals
from tokenloom.errors import JobError, TokenloomError
from tokenloom.storage.secrets import redact
from tokenloom.terminal import inert

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _version(asked: bool) -> None:
    if asked:
        print(f"tokenloom {tokenloom.__version__}")
        raise typer.Exit


@app.callback()
def _tokenloom(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn raw text into shuffled, checksummed token arrays: the same bytes every time."""


@app.command()
def build(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT",
            help="Files, folders, globs or URLs of JSON, Parquet, Arrow, CSV or text.",
        ),
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="OUT", help="The folder or URL to write.")
    ],
    tokenizer: Annotated[
        str,
        Option(
            metavar="NAME",
            help="A Hugging Face name or folder, a tokenizer.json, tiktoken:NAME or bytes.",
        ),
    ],
    seq_len: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Pack rows of N tokens. [default: one long stream]"),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Chooses the shuffle.")] = 0,
    valid: Annotated[
        float, Option(metavar="FRACTION", help="The share of records to hold out as `valid`.")
    ] = 0,
    text: Annotated[
        str,
        Option(metavar="COLUMN", help="The field that holds the text, or a template of several."),
    ] = "text",
    settings: Settings = None,
    workers: Workers = None,
    engine: Engine = EngineName.auto,
    address: Address = None,
    limit: Limit = None,
    keep_parts: KeepParts = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Tokenize files, with no job file."""
    job: dict[str, Any] = {
        "output": output,
        "tokenizer": tokenizer,
        "seed": seed,
        "sources": [{"name": "main", "path": inputs, "text": text}],
        "splits": {"valid": valid} if valid else {},
        "pack": {"seq_len": seq_len},
    }
    _run(job, None, settings, workers, engine, address, limit, keep_parts, overwrite, verbose)


@app.command()
def run(
    job: Annotated[str, Argument(metavar="JOB.yaml", help="The job file.")],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="OUT", help="In place of the job's output.")
    ] = None,
    settings: Settings = None,
    workers: Workers = None,
    engine: Engine = EngineName.auto,
    address: Address = None,
    limit: Limit = None,
    keep_parts: KeepParts = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Run a job file. Run it again to resume."""
    _run(job, output, settings, workers, engine, address, limit, keep_parts, overwrite, verbose)


def _run(
    job: Any,
    output: str | None,
    settings: list[str] | None,
    workers: int | None,
    engine: EngineName,
    address: str | None,
    limit: int | None,
    keep_parts: bool,
    overwrite: bool,
    verbose: bool,
) -> None:
    from tokenloom.cli.summary import summary

    stop_on_signals()
    data = tokenloom.run(
        job,
        output=output,
        overrides=settings or (),
        workers=workers,
        engine=engine.value,
        address=address,
        limit=limit,
        keep_parts=keep_parts,
        overwrite=overwrite,
        verbose=verbose,
    )
    print(summary(data))


@app.command()
def info(
    out: Out, as_json: Annotated[bool, Option("--json", help="Print JSON, for programs.")] = False
) -> None:
    """Print a dataset's counts and digest."""
    from tokenloom.cli.summary import summary

    data = tokenloom.open(out)
    print(json.dumps(data.info(), indent=2) if as_json else summary(data))


@app.command()
def show(
    out: Out,
    stream: Annotated[
        str | None, Option(metavar="NAME", help="[default: train, or the first]")
    ] = None,
    count: Annotated[
        int, Option("--count", "-n", min=1, metavar="N", help="How many samples.")
    ] = 3,
    start: Annotated[
        int, Option(min=0, metavar="N", help="The first row or document to show.")
    ] = 0,
    full: Annotated[bool, Option("--full", help="Do not shorten long texts.")] = False,
    dropped: Annotated[
        str | None,
        Option(metavar="REASON", help="Show what a reason or a step dropped. `info` lists them."),
    ] = None,
) -> None:
    """Print decoded rows or documents, with their boundaries and masks marked."""
    from tokenloom.cli import show

    lines = show.samples if dropped is None else show.dropped
    for line in lines(tokenloom.open(out), dropped or stream or "", start, count, full):
        print(inert(line))


# Any other command is a module of this package with a function of the same name.
for _found in pkgutil.iter_modules(importlib.import_module("tokenloom.cli").__path__):
    if _found.name not in {"main", "options", "show", "signals", "summary"}:
        _module = importlib.import_module(f"tokenloom.cli.{_found.name}")
        if hasattr(_module, _found.name):
            app.command()(getattr(_module, _found.name))


def main() -> None:
    # Documents hold every script there is, and a terminal may not.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="tokenloom")
    except Stopped as stopped:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(128 + stopped.args[0])
    except TokenloomError as error:
        if "--verbose" in sys.argv:
            print(inert(redact(traceback.format_exc())), file=sys.stderr)
        print(inert(redact(str(error))), file=sys.stderr)
        sys.exit(2 if isinstance(error, JobError) else 1)
