"""The main job against the usual script and datatrove, with bare gigatoken as the ceiling.

Without `--peers` it times only tokenloom, the ceiling and a job of three records. All are whole processes.
"""

import itertools
import sys
from collections import defaultdict
from pathlib import Path

from huggingface_hub import hf_hub_download
from measure import (
    TOKENLOOM,
    Result,
    absolute,
    command_line,
    in_turns,
    launch,
    machine,
    main_job,
    measure,
    median_seconds,
    print_table,
    resized,
    size_of,
    write_jsonl,
)

import tokenloom

HERE = Path(__file__).parent
SLICE_BYTES = 50e6
"""datatrove gets this much of the corpus, spread evenly over it."""
TINY_REPEATS = 7
FIVE = ", five copies"


def count_tokens(out: Path) -> int:
    return sum(stream["tokens"] for stream in tokenloom.open(out).info()["streams"].values())


def main(
    corpus: Path, peers: Path | None, against: Path | None, repeats: int, scratch: Path
) -> None:
    print(f"{machine()}; {size_of(corpus) / 1e6:.0f} MB; median of {repeats}")
    three_records(against, scratch)
    if peers:
        with_peers(corpus, peers, repeats, scratch)
    else:
        with_ceiling(corpus, repeats, scratch / "out")


def print_ratios(title: str, seconds: dict[str, float]) -> None:
    last = list(seconds)[-1]
    rows = [[name, f"{each:.2f}", f"{each / seconds[last]:.2f}"] for name, each in seconds.items()]
    print_table([title, "seconds", f"× {last}"], rows)


def three_records(against: Path | None, scratch: Path) -> None:
    out = scratch / "out"
    file = write_jsonl(scratch / "three.jsonl", ({"text": f"Record {n}."} for n in range(3)))
    arguments = ["build", file, "-o", out, "--tokenizer", "gpt2"]
    commands = {"tokenloom": [*TOKENLOOM, *arguments]}
    if against:  # Python looks in the working directory first.
        commands[against.name] = ["env", "-C", against, *TOKENLOOM, *arguments]
    in_turns(commands, 1, out)  # Writes the bytecode.
    print_ratios("Three records", in_turns(commands, TINY_REPEATS, out))


def with_ceiling(corpus: Path, repeats: int, out: Path) -> None:
    gpt2 = hf_hub_download("gpt2", "tokenizer.json")
    ours = main_job(corpus, out)
    ceiling = [sys.executable, HERE / "ceiling.py", corpus, gpt2]
    expected = int(measure(ceiling, out).output)
    measure(ours, out)  # Compiles whatever has not been.
    if count_tokens(out) != expected:
        sys.exit("tokenloom and gigatoken made different numbers of tokens.")
    commands = {"tokenloom": ours, "bare gigatoken": ceiling}
    print_ratios("The main job", in_turns(commands, repeats, out))


def with_peers(corpus: Path, peers: Path, repeats: int, scratch: Path) -> None:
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
    # It holds all its tokens in memory, which five copies may not fit.
    commands[ceiling] = [sys.executable, HERE / "ceiling.py", corpus, gpt2]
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
    sizes = {datatrove: sliced} | {name: 5 * size for name in commands if name.endswith(FIVE)}
    rates = {name: sizes.get(name, size) / seconds[name] for name in seconds}
    print(f"\ndatatrove reads {sliced / 1e6:.0f} MB")
    print_table(
        ["", "seconds", "MB/s", "× the usual script", "peak memory", "tokens"],
        [
            [
                name,
                f"{seconds[name]:.1f}",
                f"{rates[name] / 1e6:.1f}",
                f"{rates[name] / rates[script]:.1f}",
                f"{max(r.memory for r in results[name]) / 1e9:.2f} GB",
                ", ".join(f"{count:,}" for count in tokens[name]),
            ]
            for name in commands
        ],
    )
    print(f"\ntokenloom on datatrove's slice: {in_slice:,} tokens")
    slopes = {n: (seconds[n + FIVE] - seconds[n]) / (4 * size / 1e9) for n in (ours, on_ray)}
    print_table(["each further GB", "seconds"], [[n, f"{s:.1f}"] for n, s in slopes.items()])
    if tokens[ours] != tokens[script]:
        sys.exit("tokenloom and the usual script made different numbers of tokens.")


if __name__ == "__main__":
    parser = command_line(__doc__, repeats=2)
    parser.add_argument("--peers", type=absolute, help="the peers' Python")
    parser.add_argument("--against", type=absolute, help="another checkout, for the three records")
    launch(main, parser)
