"""The arguments and flags that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


class EngineName(StrEnum):
    auto = "auto"
    local = "local"
    ray = "ray"
    inline = "inline"


Out = Annotated[str, Argument(metavar="OUT", help="The dataset's folder or URL.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
StreamName = Annotated[str | None, Option(metavar="NAME", help="[default: train, or the first]")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a job key, such as sources.web.text=body."),
]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="At most N worker processes. [default: all cores]")
]
Engine = Annotated[
    EngineName,
    Option(help="auto is local (all cores), inline for a tiny job, and ray for a cluster or GPUs."),
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, or `auto`.")
]
Limit = Annotated[
    int | None, Option(min=1, metavar="N", help="A trial on each source's first N records.")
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
