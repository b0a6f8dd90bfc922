"""The main job against the usual script and datatrove, with bare gigatoken as the ceiling."""

import itertools
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from huggingface_hub import hf_hub_download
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
    size_of,
)

import tokenloom

HERE = Path(__file__).parent
SLICE_BYTES = 50e6
"""datatrove gets this much of the corpus, spread evenly over it."""
FIVE = ", five copies"


def count_tokens(out: Path) -> int:
    return sum(stream["tokens"] for stream in tokenloom.open(out).info()["streams"].values())


def main(corpus: Path, peers: Path, repeats: int, scratch: Path) -> None:
    out, gpt2 = scratch / "out", hf_hub_download("gpt2", "tokenizer.json")
    size, sliced = size_of(corpus), size_of(resized(corpus, SLICE_BYTES, scratch / "slice"))
    fivefold = resized(corpus, 5 * size, scratch / "fivefold")

    def build(folder: Path, engine: str) -> list[str | Path]:
        return main_job(folder, out, "--engine", engine)

    ours, on_ray, ceiling = "tokenloom", "tokenloom on Ray", "bare gigatoken"
    script, datatrove = "usual script", "datatrove"
    commands: dict[str, list[str | Path]] = {}
    for ending, folder in (("", corpus), (FIVE, fivefold)):
        commands[ours + ending] = build(folder, "auto")
        commands[on_ray + ending] = build(folder, "ray")
        commands[ceiling + ending] = [sys.executable, HERE / "ceiling.py", folder, gpt2]
    commands["tokenloom inline, one core"] = build(corpus, "inline")
    commands[script] = [peers, HERE / "peers/usual_script.py", corpus, out, gpt2]
    commands[datatrove] = [
        peers,
        HERE / "peers/datatrove_tokenize.py",
        scratch / "slice",
        out,
        gpt2,
    ]
    measure(build(corpus, "inline"), out)  # Compiles whatever has not been.
    measure(build(scratch / "slice", "ray"), out)
    in_slice = count_tokens(out)
    results: dict[str, list[Result]] = defaultdict(list)
    tokens: dict[str, set[int]] = defaultdict(set)
    # In turns, so that a slow spell of the machine falls on all alike.
    for turn, (name, command) in itertools.product(range(repeats), commands.items()):
        if (
            name in (script, datatrove) and turn != repeats // 2
        ):  # They take long enough to even out.
            continue
        result = measure(command, out)
        own = name.startswith("tokenloom")
        tokens[name].add(count_tokens(out) if own else int(result.output.split()[-1]))
        results[name].append(result)
        print(f"{name}: {result.seconds:.1f} s", file=sys.stderr)

    seconds = {name: median_seconds(own) for name, own in results.items()}
    for name in (ceiling, ceiling + FIVE):
        seconds[name] = statistics.median(float(r.output.split()[0]) for r in results[name])
    sizes = {datatrove: sliced} | {name: 5 * size for name in commands if name.endswith(FIVE)}
    rates = {name: sizes.get(name, size) / seconds[name] for name in seconds}
    print(
        f"{machine()}; {size / 1e6:.0f} MB (datatrove: {sliced / 1e6:.0f} MB); median of {repeats}"
    )
    print_table(
        ["", "seconds", "MB/s", "× the usual script", "peak memory", "tokens"],
        [
            [
                name,
                f"{seconds[name]:.1f}",
                f"{rates[name] / 1e6:.1f}",
                f"{rates[name] / rates[script]:.1f}",
                "" if ceiling in name else f"{max(r.memory for r in results[name]) / 1e9:.2f} GB",
                ", ".join(f"{count:,}" for count in tokens[name]),
            ]
            for name in commands
        ],
    )
    print(f"\ntokenloom on datatrove's slice: {in_slice:,} tokens")
    slopes = {
        n: (seconds[n + FIVE] - seconds[n]) / (4 * size / 1e9) for n in (ours, on_ray, ceiling)
    }
    print_table(
        ["each further GB", "seconds", "× bare gigatoken"],
        [[name, f"{each:.1f}", f"{each / slopes[ceiling]:.1f}"] for name, each in slopes.items()],
    )
    if tokens[ours] != tokens[script]:
        sys.exit("tokenloom and the usual script made different numbers of tokens.")


if __name__ == "__main__":
    launch(main, command_line(__doc__, peers=True, repeats=2))
