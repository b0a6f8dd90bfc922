"""The arguments and flags that several commands share."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom.errors import JobError


class EngineName(StrEnum):
    auto = "auto"
    local = "local"
    ray = "ray"
    inline = "inline"


Out = Annotated[str, Argument(metavar="OUT", help="The dataset's folder or URL.")]
Output = Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder or URL to write.")]
TextColumn = Annotated[
    str, Option(metavar="COLUMN", help="The field that holds the text, or a template of several.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a job key, such as pack.kind=best_fit."),
]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="At most N worker processes. [default: all cores]")
]
Engine = Annotated[
    EngineName,
    Option(
        metavar="|".join(EngineName),
        help="auto is local (all cores), inline for a tiny job, and ray for a cluster or GPUs.",
    ),
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, or `auto`.")
]
Limit = Annotated[
    int | None, Option(min=1, metavar="N", help="A trial on each source's first N records.")
]
Scale = Annotated[
    float | None,
    Option(
        metavar="SHARE", help="Make train this share of its size, with the same mix, as in 0.01."
    ),
]
KeepParts = Annotated[
    bool, Option("--keep-parts", help="Keep the tokenized parts, to pack them again.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace whatever dataset the output holds.")
]
Verbose = Annotated[
    bool, Option("--verbose", help="Show Ray's and the workers' output, and tracebacks.")
]


def with_scale(settings: list[str] | None, scale: float | None) -> list[str]:
    return [*(settings or ()), *([] if scale is None else [f"scale={scale}"])]


def number(help: str, least: int | None = 0) -> Any:
    return Option(min=least, metavar="N", help=help)


def how_many(help: str, least: int = 0) -> Any:
    """`--count`, which is the one name for a number of things to show or check."""
    return Option("--count", "-n", min=least, metavar="N", help=help)


Full = Annotated[bool, Option("--full/--brief", help="Print long texts whole, or shorten them.")]

# The loader's arguments.
BatchSize = Annotated[int | None, number("The loader's batch size, for each rank.", 1)]
LoaderSeed = Annotated[int, number("The loader's seed.", None)]
WorldSize = Annotated[int, number("The loader's number of ranks.", 1)]
Epochs = Annotated[int | None, number("The loader's epochs.", 1)]
Steps = Annotated[int | None, number("The loader's steps.", 1)]
State = Annotated[
    str | None,
    Option(
        "--state",
        metavar="FILE",
        help="A loader's state as JSON, or a Trainer's trainer_state.json, in place of its arguments.",
    ),
]
ResumedAt = Annotated[
    int, number("Count steps from a checkpoint, whose loader state has this `position`.")
]
SeqLen = Annotated[int | None, number("The loader's seq_len. [default: a row]", 1)]


def loader_streams(text: str | None) -> Any:
    """The loader's argument `stream`, from a name, a list or a mix as `--stream` takes them."""
    import yaml

    try:
        return yaml.safe_load(text) if text and text.lstrip().startswith(("[", "{")) else text
    except yaml.YAMLError:
        raise JobError("--stream: write a list as [a, b], and a mix as {a: 0.7, b: 0.3}.") from None
