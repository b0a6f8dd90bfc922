"""The commands `info` and `show`."""

import json
from typing import Annotated

from typer import Option

import tokenloom
from tokenloom.cli.options import AsJson, Out, StreamName
from tokenloom.terminal import inert


def info(out: Out, as_json: AsJson = False) -> None:
    """Print a dataset's counts and digest."""
    from tokenloom.cli.summary import summary

    data = tokenloom.open(out)
    print(json.dumps(data.info(), indent=2) if as_json else summary(data))


def show(
    out: Out,
    stream: StreamName = None,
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
    """Print decoded rows or documents.

    Boundaries, masks and padding are marked.
    """
    from tokenloom.cli import show

    lines = show.samples if dropped is None else show.dropped
    for line in lines(tokenloom.open(out), dropped or stream or "", start, count, full):
        print(inert(line))
