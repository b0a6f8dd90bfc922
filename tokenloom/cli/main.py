"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

import tokenloom
from tokenloom.cli.estimate import estimate
from tokenloom.cli.remove import prune, remove
from tokenloom.cli.run import build, export, init, run
from tokenloom.cli.search import index, search
from tokenloom.cli.show import info, report, show, trace
from tokenloom.cli.signals import STOPPED, Stopped
from tokenloom.cli.train_classifier import train_classifier
from tokenloom.cli.train_tokenizer import train_tokenizer
from tokenloom.cli.usage import Command
from tokenloom.cli.verify import diff, verify
from tokenloom.errors import JobError, TokenloomError
from tokenloom.storage.secrets import redact
from tokenloom.terminal import inert
from tokenloom.usercode.interpreter import COLLECT_AFTER, IS_COMMAND

app = typer.Typer(
    add_completion=False,
    context_settings={"max_content_width": 100},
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


_EXAMPLES: dict[Callable[..., None], str] = {
    init: "tokenloom init my-data --recipe web",
    estimate: "tokenloom estimate job.yaml --workers 64",
    build: "tokenloom build corpus/ -o out --tokenizer gpt2 --valid 0.01 --seq-len 2048",
    run: "tokenloom run job.yaml --set sources.web.path=crawl/ --limit 1000",
    info: "tokenloom info out --by source",
    show: "tokenloom show out --stream valid --count 5",
    report: "tokenloom report out -o report.html",
    search: "tokenloom search out 'to be or not to be' --loose",
    index: "tokenloom index out",
    trace: "tokenloom trace out --step 12 --batch-size 8",
    remove: "tokenloom remove out -o cleaned --containing 'Jane Doe'",
    verify: "tokenloom verify out --sources",
    diff: "tokenloom diff out cleaned",
    export: "tokenloom export out --format bin -o data --set names.valid=val",
    prune: "tokenloom prune out --keep job.yaml --dry-run",
    train_classifier: "tokenloom train-classifier --data labelled/ --label grade -o grade.bin",
    train_tokenizer: "tokenloom train-tokenizer job.yaml --vocab-size 32000 -o tokenizer",
}
"""The commands, in the order that `--help` lists them, each with an example."""

for _command, _example in _EXAMPLES.items():
    _summary = (_command.__doc__ or "").partition("\n")[0]
    _name = _command.__name__.replace("_", "-")
    app.command(_name, cls=Command, short_help=_summary, epilog=_example)(_command)


def main() -> None:
    # Python would take half a second to search the libraries for garbage before it ends.
    atexit.register(gc.freeze)
    gc.set_threshold(COLLECT_AFTER)
    IS_COMMAND.set()
    # Documents hold every script there is, and a terminal may not.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # typer would inspect the options of every command.
    named = [each for each in app.registered_commands if [each.name] == sys.argv[1:2]]
    app.registered_commands = named or app.registered_commands
    try:
        app(prog_name="tokenloom")
    except Stopped as stopped:
        print(STOPPED, file=sys.stderr)
        sys.exit(128 + stopped.args[0])
    except TokenloomError as error:
        if "--verbose" in sys.argv:
            print(inert(redact(traceback.format_exc())), file=sys.stderr)
        print(inert(redact(str(error))), file=sys.stderr)
        sys.exit(2 if isinstance(error, JobError) else 1)
    finally:
        # A step's threads and exit handlers may still print.
        with suppress(OSError):
            sys.stdout.flush()
            os.dup2(2, 1)
