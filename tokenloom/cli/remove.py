"""The commands that delete: `remove` from a dataset, and `prune` from a store."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import tokenloom
from tokenloom.cli import options
from tokenloom.cli.signals import stop_on_signals
from tokenloom.errors import JobError
from tokenloom.terminal import one_line, plural, size

if TYPE_CHECKING:
    from tokenloom.tools.prune import Pruned
    from tokenloom.tools.remove.choose import Chosen

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def remove(
    out: options.Out,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="NEW", help="The folder or URL to write.")
    ] = None,
    where: Annotated[
        str | None,
        Option(
            metavar="CONDITION",
            help="On source, file, record, content_hash, text and the kept columns, such as "
            "'\"example.com\" in url'.",
        ),
    ] = None,
    containing: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="Documents that have this text. May be given again. With --where, both must match.",
        ),
    ] = None,
    loose: Annotated[
        bool, Option("--loose", help="Match --containing in any case, spacing or punctuation.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and stop.")] = False,
    overwrite: options.Overwrite = False,
    workers: options.Workers = None,
    engine: options.Engine = options.EngineName.auto,
    address: options.Address = None,
) -> None:
    """Write a copy of a dataset without some documents.

    Every other token keeps its place, so a training run can resume on the copy. OUT is not changed.
    """
    from tokenloom.cli.view import summary
    from tokenloom.executors.choose import EngineChoice
    from tokenloom.progress import Reporter
    from tokenloom.storage.location import Location
    from tokenloom.tools.remove.choose import choose
    from tokenloom.tools.remove.write import remove_documents

    if where is None and not containing:
        raise JobError("Say what to remove: --where CONDITION, --containing TEXT, or both.")
    if loose and not containing:
        raise JobError("--loose says how --containing matches. Give that too, or leave this out.")
    if output is None and not dry_run:
        raise JobError("Say where to write the new dataset, with -o NEW.")
    stop_on_signals()
    data = tokenloom.open(out)
    choice = EngineChoice(engine.value, workers, address)
    report = Reporter()
    find = partial(choose, data, where, containing or (), loose, choice, report)
    if dry_run:
        lines = list(map(one_line, _listed(find())))
        print(*lines, f"{plural(len(lines), 'document')} would go. Nothing was written.", sep="\n")
        return
    new = Location.of(str(output))
    print(summary(remove_documents(data, find, new, overwrite, choice, report)))
    report.say(
        f"\n{data.path} still holds them, and so may its parts and caches: see prune --exclude.\n"
        f"To keep them out of the next run, give the job `exclude: {new}/removed.txt`."
    )


def _listed(chosen: "Chosen") -> Iterator[str]:
    """A line for each chosen document, however many pieces it has."""
    for (stream, _), entries in chosen.entries.items():
        for entry in entries.to_pylist():
            if not entry["offset"]:
                source, file = chosen.files[entry["file"]]
                epoch = f", epoch {entry['epoch']}" if entry["epoch"] else ""
                yield f"{stream}: {source}, {file}, record {entry['record']}{epoch}"


def prune(
    store: Annotated[
        str, Argument(metavar="STORE", help="A job's `parts` folder or URL, or its output.")
    ],
    keep: Annotated[
        list[str] | None,
        Option(metavar="JOB.yaml", help="Keep what this job would reuse. May be given again."),
    ] = None,
    older_than: Annotated[
        str | None,
        Option(metavar="AGE", help="Remove only what no run has wanted for so long: 12h, 30d."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Remove all that was made of the documents in a removed.txt, or in '{passages: FILE}'.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and stop.")] = False,
) -> None:
    """Remove the parts and cached results that are no longer wanted.

    It is safe beside a running job, and never touches a dataset.
    """
    from tokenloom.output.work import forget_samples, named_store, work_at
    from tokenloom.progress import Reporter
    from tokenloom.storage.location import Location
    from tokenloom.tools import prune as tool

    age = None if older_than is None else _seconds(older_than)
    pruned = tool.prune(store, keep or (), age, exclude or (), dry_run, Reporter())
    _print(pruned, dry_run)
    if not (keep or exclude) and age is None and pruned.kept:
        print("To remove more, say what is still wanted with --keep JOB.yaml or --older-than AGE.")
    work = work_at(Location.of(store)) if exclude else None
    if not work:
        return
    shared = named_store(work)  # The job's `parts`, which may hold those documents too.
    if shared and shared.files():
        _print(tool.prune(shared.url, (), None, exclude or (), dry_run, Reporter()), dry_run)
    if not dry_run and forget_samples(work):
        print(one_line(f"It also removed the samples in {work}, which may quote those documents."))


def _print(pruned: "Pruned", dry_run: bool) -> None:
    removed, kept = ("would remove", "would keep") if dry_run else ("removed", "kept")
    outcome = f"{removed} {_amounts(pruned.removed)}; {kept} {_amounts(pruned.kept)}"
    print(one_line(f"{pruned.store}: {outcome}."))
    if pruned.results:
        results = plural(pruned.results, "result")
        print(f"It also {removed} {results} from the cache files that stay.")
    if pruned.running:
        print(f"What {plural(pruned.running, 'running job')} may use was left alone.")


def _seconds(age: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip())):
        raise JobError(
            f"--older-than: {age!r} is not an age. Give a number and s, m, h, d or w, as in 30d."
        )
    return float(match[1]) * _SECONDS[match[2]]


def _amounts(sizes: dict[str, list[int]]) -> str:
    amounts = [f"{plural(len(each), kind)} ({size(sum(each))})" for kind, each in sizes.items()]
    return " and ".join(sorted(amounts)) or "nothing"
