"""How busy the pools keep four logical GPUs, with default units. A step that sleeps stands in for a model."""

import json
import os
from pathlib import Path

from measure import TOKENLOOM, command_line, launch, machine, measure, print_table, resized

GPUS = 4
STEP = """
import os, time
import pyarrow.compute as pc

def model(text, log, seconds_per_byte):
    started = time.time()
    time.sleep(pc.sum(pc.binary_length(text)).as_py() * seconds_per_byte)
    with open(f"{log}/{os.getpid()}", "a") as file:
        print(started, time.time(), file=file)
    return [None] * len(text)
"""


def main(corpus: Path, megabytes: float, rate: float, scratch: Path) -> None:
    out = scratch / "out"
    log = scratch / "log"
    log.mkdir()
    (scratch / "step.py").write_text(STEP)
    step = {"filter": f"{scratch}/step.py:model", "batch": True, "gpus": 1}
    step |= {"log": str(log), "seconds_per_byte": 1 / (rate * 1e6)}
    source = {"name": "main", "path": str(resized(corpus, megabytes * 1e6, scratch / "in"))}
    job = {"tokenizer": "gpt2", "sources": [source], "steps": [step]}
    (scratch / "job.yaml").write_text(json.dumps(job))
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"GPU": GPUS})  # Ray takes its word for it.
    result = measure([*TOKENLOOM, "run", scratch / "job.yaml", "-o", out], out)

    actors = [
        [tuple(map(float, line.split())) for line in file.read_text().splitlines()]
        for file in log.iterdir()
    ]
    calls = [call for actor in actors for call in actor]
    busy = sum(stop - start for start, stop in calls)
    span = max(stop for _, stop in calls) - min(start for start, _ in calls)
    print(f"{machine()}; {megabytes:,.0f} MB, at {rate:g} MB/s on each GPU")
    header = ["actors", "seconds", "first call to last", "busy in that time", "memory"]
    cells = [f"{result.seconds:.0f}", f"{span:.0f}", f"{busy / span / GPUS:.0%}"]
    print_table(header, [[str(len(actors)), *cells, f"{result.memory / 1e9:.1f} GB"]])


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--rate", type=float, default=3, help="MB/s of each GPU")
    launch(main, parser)
