"""`tokenloom trace`: from a row, a token or a training step back to the records."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import tokenloom
from tokenloom.cli.options import Out, StreamName
from tokenloom.errors import JobError
from tokenloom.terminal import inert, plural

if TYPE_CHECKING:
    from tokenloom.cli.view import View


def _number(help: str, least: int | None = 0) -> Any:
    return Option(min=least, metavar="N", help=help)


def trace(
    out: Out,
    row: Annotated[int | None, _number("A row, from 0.")] = None,
    token: Annotated[int | None, _number("A token's position in the stream, from 0.")] = None,
    step: Annotated[int | None, _number("A loader's step, from 0. Needs --batch-size.")] = None,
    batch_size: Annotated[int | None, _number("The loader's batch size, for each rank.", 1)] = None,
    seed: Annotated[int, _number("The loader's seed.", None)] = 0,
    world_size: Annotated[int, _number("How many ranks there were.", 1)] = 1,
    rank: Annotated[int | None, _number("Only this rank's batch. [default: all]")] = None,
    epochs: Annotated[
        int | None, _number("The loader's epochs. Only its last step depends on this.", 1)
    ] = None,
    resumed_at: Annotated[int, _number("Count steps from the state with this position.")] = 0,
    seq_len: Annotated[int | None, _number("The loader's seq_len. [default: a row]", 1)] = None,
    stream: StreamName = None,
    brief: Annotated[bool, Option("--brief", help="Shorten long texts.")] = False,
) -> None:
    """Print the documents at a row, a token or a training step, and where they came from."""
    from tokenloom.cli.view import View
    from tokenloom.loader.schedule import Schedule
    from tokenloom.loader.windows import Windows

    if sum(choice is not None for choice in (row, token, step)) != 1:
        raise JobError("Say what to trace: one of --row, --token and --step.")
    data = tokenloom.open(out)
    if not data.manifest["tokenizer"]:
        raise JobError(
            f"{data.path} holds documents, so it has no rows, tokens or steps to trace. "
            "`tokenloom show --start N` prints document N and where it came from."
        )
    view = View(data, data.stream(stream), not brief)
    if token is not None:
        return _print(_token(view, token))
    if data.manifest.get("pairs"):
        raise JobError(
            f"{data.path} holds preference pairs, so it has no rows or steps to trace. Pass --token, "
            "or print pair N and where it came from with `tokenloom show --start N`."
        )
    windows = Windows(view.stream, seq_len)
    rows = [("", row or 0)]
    if step is not None and len(windows):
        if batch_size is None:
            raise JobError("--step needs the loader's --batch-size, and its --seed if not 0.")
        _check("--rank", rank or 0, world_size, "the run", "rank")
        stop = epochs * len(windows) if epochs else 2**62
        schedule = Schedule(windows.order(seed), resumed_at, stop, batch_size, world_size)
        _check("--step", step, len(schedule), "the run", "step")
        rows = [
            (f"step {step:,}, rank {each_rank}: ", number)
            for each_rank in (range(world_size) if rank is None else [rank])
            for number in schedule.rows(step, each_rank).tolist()
        ]
    for heading, number in rows:
        _check("--row", number, len(windows), view.stream.name, "row")
        print(f"== {heading}{view.stream.name}, row {number:,} of {len(windows):,}")
        _print(view.row(number, windows.seq_len))
    return None


def _token(view: "View", position: int) -> Iterator[str]:
    """Yield the lines that show the token at `position`, and the document that holds it."""
    name, tokens = view.stream.name, view.stream.tokens
    _check("--token", position, len(tokens), name, "token")
    heading = f"== {name}, token {position:,}: {view.data.decode([tokens[position]])!r}"
    if not (numbers := view.between(position, position + 1)):
        yield f"{heading}, which is padding"
    for number in numbers:
        document = view.stream.documents[number]
        offset = document.offset + position - document.position
        yield f"{heading}, token {offset:,} of its document"
        yield from view.document(number, 0, len(tokens))


def _check(flag: str, number: int, total: int, owner: str, noun: str) -> None:
    """Raise `JobError` if a flag's `number` is not below `total`."""
    if number >= total:
        raise JobError(f"{flag}: {owner} has only {plural(total, noun)}, counted from 0.")


def _print(lines: Iterator[str]) -> None:
    for line in lines:
        print(inert(line))
    print()
