"""The engine `auto` against the fastest of the others, with and without a slow step."""

import json
from collections import defaultdict
from pathlib import Path

from measure import (
    Result,
    command_line,
    launch,
    machine,
    main_job,
    measure,
    median_seconds,
    print_table,
    resized,
)

ENGINES = ("inline", "local", "ray", "auto")
SIZES = {"none": (1e6, 3e7, 1e8, 1e9), "slow": (1e6, 5e7, 2.5e8)}


def repetitive(text: str) -> str | None:
    """A filter as people write them: a loop over the words."""
    words = text.lower().split()
    triples = {" ".join(words[n : n + 3]) for n in range(len(words))}
    return "repetitive" if len(triples) < len(words) / 4 else None


def main(corpus: Path, repeats: int, scratch: Path) -> None:
    out, rows = scratch / "out", []
    for step, size in ((step, size) for step, sizes in SIZES.items() for size in sizes):
        folder = resized(corpus, size, scratch / f"{step}-{size}")
        steps = [{"filter": f"{__file__}:repetitive"}] * (step == "slow")
        job = main_job(folder, out, "--set", f"sources.main.steps={json.dumps(steps)}")
        results: dict[str, list[Result]] = defaultdict(list)
        for engine in ENGINES * repeats:
            results[engine].append(measure([*job, "--engine", engine], out))
        chosen = json.loads((out / "run.json").read_text())["engine"]
        *others, auto = seconds = [median_seconds(results[engine]) for engine in ENGINES]
        ratio = f"{auto / min(others):.2f}×"
        rows.append([f"{size / 1e6:,.0f} MB", step, *(f"{s:.1f}" for s in seconds), chosen, ratio])
    print(f"{machine()}; seconds, median of {repeats}")
    print_table(["input", "step", *ENGINES, "auto chose", "against the fastest"], rows)


if __name__ == "__main__":
    launch(main, command_line(__doc__, repeats=1))
