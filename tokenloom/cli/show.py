"""`tokenloom show`."""

from typing import Annotated

from typer import Option

import tokenloom
from tokenloom.cli.options import Out, StreamName
from tokenloom.terminal import inert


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
    from tokenloom.cli import view

    lines = view.samples if dropped is None else view.dropped
    for line in lines(tokenloom.open(out), dropped or stream or "", start, count, full):
        print(inert(line))
