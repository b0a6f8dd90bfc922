"""What a further gigabyte costs the main job on Ray, on one core and on two, beside bare gigatoken."""

import itertools
import os
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from huggingface_hub import hf_hub_download
from measure import command_line, launch, machine, main_job, measure, print_table, resized, size_of

COPIES = 4
CEILING = Path(__file__).parent / "ceiling.py"


def main(corpus: Path, repeats: int, scratch: Path) -> None:
    out, gpt2 = scratch / "out", hf_hub_download("gpt2", "tokenizer.json")
    inputs = {1: corpus, COPIES: resized(corpus, COPIES * size_of(corpus), scratch / "copies")}
    cores = sorted(os.sched_getaffinity(0))
    seconds: dict[tuple[str, int, int], list[float]] = defaultdict(list)
    for _, count, copies in itertools.product(range(repeats), (1, 2), inputs):
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores[:count]))]
        job = main_job(inputs[copies], out, "--engine", "ray", "--workers", str(count))
        seconds["tokenloom", count, copies].append(measure([*pinned, *job], out).seconds)
        bare = measure([*pinned, sys.executable, CEILING, inputs[copies], gpt2], out)
        seconds["bare gigatoken", count, copies].append(float(bare.output.split()[0]))

    rows, slopes, added = [], {}, (COPIES - 1) * size_of(corpus) / 1e9
    for name, count in itertools.product(("tokenloom", "bare gigatoken"), (1, 2)):
        small, large = (statistics.median(seconds[name, count, copies]) for copies in inputs)
        slope = slopes[name, count] = (large - small) / added
        rows.append([name, str(count), f"{small:.1f}", f"{large:.1f}", f"{slope:.1f}"])
    print(f"{machine()}; median of {repeats}. The added text is repeated, for both.")
    print_table(["", "cores", "seconds", f"with {COPIES} copies", "for each further GB"], rows)
    ratios = [slopes["tokenloom", count] / slopes["bare gigatoken", count] for count in (1, 2)]
    print(f"\n{ratios[0]:.2f}× bare gigatoken on one core, and {ratios[1]:.2f}× on two.")
    print(f"Two cores are {slopes['tokenloom', 1] / slopes['tokenloom', 2]:.2f}× one.")


if __name__ == "__main__":
    launch(main, command_line(__doc__, repeats=3))
