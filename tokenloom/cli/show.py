"""The commands that show what a dataset holds: `info`, `show`, `trace` and `report`."""

import functools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

import tokenloom
from tokenloom.cli import options
from tokenloom.errors import JobError
from tokenloom.terminal import inert, one_line, plural, size

if TYPE_CHECKING:
    from tokenloom.api import Dataset
    from tokenloom.cli.view import View
    from tokenloom.loader.replay import Replay
    from tokenloom.storage.location import Location


def info(
    out: options.Out,
    by: Annotated[
        str | None,
        Option(metavar="COLUMNS", help="Count train by these columns, such as topic,grade."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a dataset's counts and digest."""
    from tokenloom.cli.view import summary

    data = tokenloom.open(out)
    if by is not None:
        from tokenloom.cli.groups import describe_groups

        print(describe_groups(data, by, as_json))
    else:
        print(json.dumps(data.info(), indent=2) if as_json else summary(data))


def show(
    out: options.Out,
    stream: Annotated[
        str | None,
        Option(metavar="NAME", help="The stream to show. [default: train, or the first]"),
    ] = None,
    count: Annotated[int, options.how_many("How many samples.", least=1)] = 3,
    start: Annotated[int, options.number("The first row or document to show.")] = 0,
    full: options.Full = False,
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


def trace(
    out: options.Out,
    row: Annotated[int | None, options.number("A row, from 0.")] = None,
    token: Annotated[
        int | None, options.number("A token's position in the stream, from 0.")
    ] = None,
    step: Annotated[
        int | None, options.number("A loader's step, from 0. Needs --state or --batch-size.")
    ] = None,
    file: Annotated[
        str | None, Option("--file", metavar="FILE", help="An input file. Needs --record.")
    ] = None,
    record: Annotated[int | None, options.number("A record of that file, from 0.")] = None,
    as_json: options.AsJson = False,
    state: options.State = None,
    batch_size: options.BatchSize = None,
    seed: options.LoaderSeed = 0,
    world_size: options.WorldSize = 1,
    rank: Annotated[int | None, options.number("Only this rank's batch. [default: all]")] = None,
    epochs: options.Epochs = None,
    steps: options.Steps = None,
    resumed_at: options.ResumedAt = 0,
    seq_len: options.SeqLen = None,
    stream: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="With --step also the loader's list or mix, as [a, b] or {a: 0.7, b: 0.3}. "
            "[default: train, or the first]",
        ),
    ] = None,
    full: options.Full = True,
) -> None:
    """Print the documents at a row, a token or a training step, and where they came from.

    With --file and --record, say what became of a record of the input.
    """
    from tokenloom.cli.view import View
    from tokenloom.loader.replay import Training
    from tokenloom.loader.windows import Windows

    if (file is None) != (record is None):
        raise JobError("--file and --record go together.")
    if sum(choice is not None for choice in (row, token, step, record)) != 1:
        raise JobError(
            "Say what to trace: one of --row, --token and --step, or --file and --record."
        )
    data = tokenloom.open(out)
    if file is not None and record is not None:
        from tokenloom.tools.trace import lines_of, trace_record

        traced = trace_record(data, file, record)
        return print(json.dumps(traced, indent=2) if as_json else "\n".join(lines_of(traced)))
    if as_json:
        raise JobError("--json goes with --file and --record.")
    if not data.reader.has_tokens:
        raise JobError(
            f"{data.path} holds documents, so it has no rows, tokens or steps to trace. "
            "`tokenloom show --start N` prints document N and where it came from."
        )
    chosen = options.loader_streams(stream)
    is_several = not isinstance(chosen, str | None)
    if is_several and step is None:
        raise JobError("--stream: rows and tokens are counted within one stream. Name one.")
    if state and step is None:
        raise JobError("--state goes with --step.")
    name = "" if is_several or state else data.stream(stream).name
    if token is not None:
        return _print(_token(View(data, data[name], full), token))
    if data.reader.has_pairs:
        raise JobError(
            f"{data.path} holds preference pairs, so it has no rows or steps to trace. Pass --token, "
            "or print pair N and where it came from with `tokenloom show --start N`."
        )
    if step is None or (name and not len(Windows(data[name], seq_len))):
        windows = Windows(data[name], seq_len)
        _check("--row", row or 0, len(windows), name, "row")
        print(f"== {name}, row {row or 0:,} of {len(windows):,}")
        return _print(View(data, data[name], full).row(row or 0, windows.seq_len))
    if batch_size is None and state is None:
        raise JobError(
            "--step needs the loader's --batch-size, and its --seed if not 0, or else its --state."
        )
    training = Training(
        batch_size, seed, world_size, epochs, steps, seq_len, name or chosen, resumed_at, state
    )
    return _step(data, training.replay(data, goes_on=True), step, rank, full)


def _step(data: "Dataset", replay: "Replay", step: int, rank: int | None, full: bool) -> None:
    """Print the rows that one rank, or each, read at a step."""
    from tokenloom.cli.view import View
    from tokenloom.progress import Reporter

    _check("--step", step, replay.steps, "the run", "step")
    if replay.saved_steps is not None and step >= replay.saved_steps:
        Reporter().say(
            f"The state was saved after {plural(replay.saved_steps, 'step')}. This is what the run "
            "reads if it goes on unchanged."
        )
    world_size = replay.world_size_at(step)
    _check("--rank", rank or 0, world_size, "the run", "rank")
    view_of = functools.cache(lambda name: View(data, data[name], full))
    for each_rank in range(world_size) if rank is None else [rank]:
        for stream, own_name, row in replay.rows(step, each_rank):
            place = f"{own_name or stream.full_name}, row {row:,} of {stream.rows:,}"
            print(one_line(f"== step {step:,}, rank {each_rank}: {place}"))
            if own_name:
                _print(view_of(own_name).row(row, replay.seq_len))
            else:
                _print(
                    [f"-- in another dataset, with digest {stream.digest[:12]}. Trace that one."]
                )


def _token(view: "View", position: int) -> Iterator[str]:
    """Yield the lines that show the token at `position`, and the document that holds it."""
    name = view.stream.name
    tokens = view.stream.tokens
    _check("--token", position, len(tokens), name, "token")
    heading = f"== {name}, token {position:,}: {view.data.decode([tokens[position]])!r}"
    numbers = view.between(position, position + 1)
    if not numbers:
        yield f"{heading}, which is padding"
    for number in numbers:
        document = view.stream.documents[number]
        offset = document.offset + position - document.position
        yield f"{heading}, token {offset:,} of its document"
        for member in document.members:
            if 0 <= offset - member["offset"] < member["length"]:
                yield one_line(f"   It is from {member['file']}, record {member['record']}.")
        yield from view.document(number, 0, len(tokens))


def _check(flag: str, number: int, total: int, owner: str, noun: str) -> None:
    """Raise `JobError` if a flag's `number` is not below `total`."""
    if number >= total:
        raise JobError(f"{flag}: {owner} has only {plural(total, noun)}, counted from 0.")


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(inert(line))
    print()


def report(
    out: options.Out,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file or URL to write, or - for standard output. "
            "[default: NAME-report.html here, after the dataset's folder]",
        ),
    ] = None,
) -> None:
    """Write one HTML page of charts and samples about a dataset.

    It shows what was dropped and why, the mix, lengths, padding, sample rows, where the time went,
    and how to make the dataset again. It works offline. It quotes documents, so read it before you
    pass it on.
    """
    from tokenloom.tools.report.page import page

    data = tokenloom.open(out)
    if output == "-":
        sys.stdout.buffer.write(page(data).encode())
        return
    file = _destination(data, output)
    html = page(data).encode()
    file.write(html)
    print(one_line(f"{file}: {size(len(html))}. Open it in a browser."))


def _destination(data: "Dataset", output: str | None) -> "Location":
    """The report's file. It never replaces a dataset's file, nor without `output` any but a report."""
    from tokenloom.dataset.manifest import MANIFEST, RUN
    from tokenloom.readers.listing.own_files import REPORT_SIGNATURE
    from tokenloom.storage.checksums import SUMS
    from tokenloom.storage.location import Location
    from tokenloom.tools.report.page import name_of

    file = Location.of(f"./{name_of(data)}-report.html" if output is None else output)
    if file.is_local and os.path.exists(file.url) and not os.path.isfile(file.url):
        raise JobError(f"{file} is not a file. Give -o a file's name, such as report.html.")
    folder, real = (os.path.realpath(f.url) if f.is_local else f.url for f in (data.folder, file))
    inside = real.removeprefix(f"{folder}/") if real.startswith(f"{folder}/") else None
    if inside in {MANIFEST, RUN, SUMS, *data.manifest["files"]}:
        raise JobError(f"{file} is one of the dataset's own files. Give -o another name.")
    if output is None and inside:
        raise JobError("The report would be written inside the dataset. Say where, with -o FILE.")
    if output is None and file.exists() and REPORT_SIGNATURE not in file.read(0, 1000):
        raise JobError(f"{file} is in the way, and is not a report. Move it, or pass -o FILE.")
    # Writing renames a temporary file into place, which would replace a symlink itself.
    return Location.of(real) if file.is_local and os.path.islink(file.url) else file
