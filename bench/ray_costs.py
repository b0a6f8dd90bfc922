"""The engine ray against the engine local: on a Ray that is running, and with a private one."""

import json
import shutil
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from measure import command_line, launch, machine, main_job, measure, print_table, resized

import tokenloom
from tokenloom.executors.session import ray_engine
from tokenloom.progress import Reporter

ENGINES = ("local", "ray")
MAIN_JOB = {"tokenizer": "gpt2", "splits": {"valid": 0.0005}, "pack": {"seq_len": 2048}}
STAGES_BYTES = 1.2e8


def stripped(text: str) -> str:
    return text.strip()


def in_this_process(job: dict[str, Any], out: Path, engine: str) -> tuple[float, str]:
    """A job's seconds and its digest."""
    for folder in (out, f"{out}.work"):
        shutil.rmtree(folder, ignore_errors=True)
    started = time.monotonic()
    digest = tokenloom.run(job, output=out, engine=engine, quiet=True).digest
    return time.monotonic() - started, digest


def row(name: str, runs: dict[str, list[tuple[float, str]]]) -> list[str]:
    if len({digest for each in runs.values() for _, digest in each}) > 1:
        sys.exit(f"{name}: the digests differ.")
    local, ray = (statistics.median(seconds for seconds, _ in runs[each]) for each in ENGINES)
    return [name, f"{local:.1f}", f"{ray:.1f}", f"{ray / local:.2f}×"]


def main(corpus: Path, megabytes: float, repeats: int, scratch: Path) -> None:
    out = scratch / "out"
    large = resized(corpus, megabytes * 1e6, scratch / "large")
    small = resized(corpus, min(STAGES_BYTES, megabytes * 1e6), scratch / "small")
    steps = [{"use": "dedup_lines"}, {"map": f"{__file__}:stripped"}]
    jobs = {
        "The main job on a running Ray": MAIN_JOB
        | {"sources": [{"name": "main", "path": str(large)}]},
        "Near-dedup, `dedup_lines` and a map on a running Ray": MAIN_JOB
        | {"sources": [{"name": "main", "path": str(small)}], "dedup": "near", "steps": steps},
    }
    rows = []
    runs: dict[str, list[tuple[float, str]]]
    # Each job starts actors of its own on this Ray, as it would on a cluster.
    with ray_engine(None, None, False, Reporter(quiet=True)):
        for name, job in jobs.items():
            in_this_process(job, out, "local")  # The first run pays for this process's imports.
            runs = defaultdict(list)
            for engine in ENGINES * repeats:
                runs[engine].append(in_this_process(job, out, engine))
            rows.append(row(name, runs))
    runs = defaultdict(list)
    for engine in ENGINES * repeats:
        seconds = measure(main_job(large, out, "--engine", engine), out).seconds
        runs[engine].append((seconds, json.loads((out / "manifest.json").read_text())["digest"]))
    rows.append(row("The main job with a private Ray, whole process", runs))
    print(f"{machine()}; {megabytes:,.0f} MB; seconds, median of {repeats}")
    print_table(["job", *ENGINES, "ratio"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__, repeats=3)
    parser.add_argument("--megabytes", type=float, default=1000, help="of the main job's input")
    launch(main, parser)
