"""`index` beside the main job, then `search` beside `verify`, without an index and with one."""

import json
import random
import re
import sys
from pathlib import Path

import numpy as np
from measure import (
    TOKENLOOM,
    against_first,
    command_line,
    launch,
    machine,
    main_job,
    measure,
    median_seconds,
    print_table,
    resized,
)

import tokenloom

_QUERIES = """
import json, pathlib, sys, time, tokenloom
data, times = tokenloom.open(sys.argv[1]), []
data.search("e")  # Loads the tokenizer and the compiled code.
for query in json.loads(pathlib.Path(sys.argv[2]).read_text()):
    started = time.perf_counter()
    data.search(query)
    times.append(time.perf_counter() - started)
print(json.dumps(times), pathlib.Path("/proc/self/status").read_text(), sep="\\n")
"""


def passages(data: tokenloom.Dataset, length: int, count: int) -> list[str]:
    """Stretches of the dataset's own text, which begin anywhere in a word."""
    draw, tokens = random.Random(length), data["train"].tokens
    starts = (draw.randrange(len(tokens) - 1000) for _ in range(count))
    return [data.decode(tokens[start : start + 1000])[3 : 3 + length] for start in starts]


def index_beside_build(corpus: Path, repeats: int, out: Path, nothing: Path) -> None:
    commands = {
        "build": (main_job(corpus, out), out),
        "index": ([*TOKENLOOM, "index", out], nothing),
    }
    measure(main_job(resized(corpus, 2e6, out.with_name("small")), out), out)
    measure(*commands["index"])  # Compiles whatever has not been.
    against_first(commands, repeats, "")


def main(corpus: Path, repeats: int, only_index: bool, scratch: Path) -> None:
    out, nothing, file = scratch / "out", scratch / "nothing", scratch / "queries.jsonl"
    print(machine())
    index_beside_build(corpus, repeats, out, nothing)
    if only_index:
        return
    (out / ".index").rename(scratch / "index")
    data = tokenloom.open(out)
    file.write_text("".join(json.dumps(each) + "\n" for each in passages(data, 100, 10_000)))
    commands = {
        "verify": ["verify", out],
        "search, a rare text": ["search", out, "Linus Torvalds <"],
        "search, a text with millions of matches": ["search", out, "in"],
        "search --file, 10,000 texts": ["search", out, "--file", file],
        "remove --containing": [
            "remove",
            out,
            "-o",
            nothing,
            "--containing",
            "Linus Torvalds <",
        ],
    }
    measure(
        [*TOKENLOOM, *commands["search, a rare text"]], nothing
    )  # Compiles whatever has not been.
    runs = {
        n: [measure([*TOKENLOOM, *c], nothing) for _ in range(repeats)] for n, c in commands.items()
    }
    (scratch / "index").rename(out / ".index")
    runs["search, a rare text, with the index"] = [
        measure([*TOKENLOOM, *commands["search, a rare text"]], nothing) for _ in range(repeats)
    ]
    verify, tokens = median_seconds(runs["verify"]), sum(len(s.tokens) for s in data.values())
    rows = [
        [
            name,
            f"{median_seconds(r):.1f}",
            f"{median_seconds(r) / verify:.1f}",
            f"{r[0].memory / 1e6:,.0f}",
        ]
        for name, r in runs.items()
    ]
    size = sum(each.stat().st_size for each in (out / ".index").rglob("*.index"))
    print(f"\n{tokens:,} tokens; the index has {size / tokens:.1f} bytes for each")
    print_table(["", "seconds", "× verify", "peak MB"], rows)
    rows = []
    for length in (3, 10, 30, 100, 500):
        file.write_text(json.dumps(passages(data, length, 200)))
        times, status = measure([sys.executable, "-c", _QUERIES, out, file], nothing).output.split(
            "\n", 1
        )
        resident = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
        figures = np.percentile(json.loads(times), [50, 95, 100]) * 1000
        rows.append([str(length), *(f"{each:.1f}" for each in figures), f"{resident:.0f}"])
    print_table(["characters", "median ms", "95th percentile", "slowest", "peak resident MB"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__, repeats=3)
    parser.add_argument("--only-index", action="store_true")
    launch(main, parser)
