"""The share of the ideal speed on a cluster of logical CPUs, with a step that sleeps for each byte.

The nodes all run on this machine, which would start their workers many times slower than real nodes
do. So a first job starts the workers, and the timed jobs use the same ones.
"""

import gzip
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from measure import command_line, launch, machine, print_table, write_jsonl

import tokenloom
from tokenloom.executors import ray_private, session
from tokenloom.progress import Reporter
from tokenloom.runner import preflight

CPUS_PER_NODE = 4
SLOWDOWN = 5
UNIT_BYTES = 2**15
DOCUMENT_CHARS = 1000
STEP = """
import os, time
import pyarrow.compute as pc
import ray

def sleeps(text, seconds_per_byte, slow_node, slowdown):
    is_slow = ray.get_runtime_context().get_node_id() == slow_node
    seconds = pc.sum(pc.binary_length(text)).as_py() * seconds_per_byte
    time.sleep(seconds * (slowdown if is_slow else 1))
    return [None] * len(text)

def meets(text, log, workers):
    sleeps(text, 0, "", 1)
    open(f"{log}/{os.getpid()}", "w").close()
    while len(os.listdir(log)) < workers:
        time.sleep(0.2)
    return [None] * len(text)
"""


@contextmanager
def cluster_of(nodes: int, folder: Path) -> Iterator[list[str]]:
    """Joins a new cluster on loopback, whose head has no CPUs. Gives the ids of its other nodes."""
    os.environ.update(
        ray_private.ENVIRONMENT, RAY_BACKEND_LOG_LEVEL="fatal", RAY_TMPDIR=str(folder)
    )
    import ray
    from ray.cluster_utils import Cluster

    with ray_private.patched(ray_private.PATCHES | ray_private.QUIET_PATCHES):
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=0, object_store_memory=2**27, include_dashboard=False)
            added = [
                cluster.add_node(num_cpus=CPUS_PER_NODE, object_store_memory=2**27)
                for _ in range(nodes)
            ]
            ray.init(cluster.address, log_to_driver=False, logging_level="CRITICAL")
            yield [node.node_id for node in added]
        finally:
            ray.shutdown()
            cluster.shutdown()


def read_texts(corpus: Path, size: int) -> list[str]:
    """Pieces of the corpus's texts, with about `size` bytes as JSON Lines."""
    texts = []
    with min(corpus.glob("*.jsonl")).open() as lines:
        for line in lines:
            texts.append(json.loads(line)["text"][:DOCUMENT_CHARS])
            size -= len(json.dumps({"text": texts[-1]}))
            if size < 0:
                return texts
    return texts + read_texts(corpus, size)


def write_input(folder: Path, texts: list[str], files: int, large: str | None = None) -> Path:
    """Equal files. The file called `large` comes last, and takes half of the texts."""
    folder.mkdir()
    records = [{"text": text} for text in texts]
    if large:
        path = write_jsonl(folder / large, records[1::2])
        if large.endswith(".gz"):
            path.write_bytes(gzip.compress(path.read_bytes()))
        records = records[::2]
    for number in range(files):
        write_jsonl(folder / f"{number:03}.jsonl", records[number::files])
    return folder


def main(corpus: Path, nodes: int, rounds: int, seconds: float, scratch: Path) -> None:
    cores = nodes * CPUS_PER_NODE
    texts = read_texts(corpus, cores * rounds * UNIT_BYTES)
    size = sum(len(text.encode()) for text in texts)
    equal = write_input(scratch / "equal", texts, nodes)
    cases = {
        "Equal files": equal,
        "One file is half of the input": write_input(scratch / "half", texts, nodes, "large.jsonl"),
        "That file is gzipped": write_input(scratch / "gzip", texts, nodes, "large.jsonl.gz"),
        f"One node is {SLOWDOWN} times slower": equal,
    }
    (scratch / "step.py").write_text(STEP)
    (scratch / "log").mkdir()

    def run(folder: Path, name: str, **step: object) -> tuple[float, float]:
        """The seconds of the whole job, and of its stage."""
        job = {
            "tokenizer": "bytes",
            "sources": [{"name": "main", "path": str(folder)}],
            "steps": [{"cache": False, "batch": True, **step}],
            "tuning": {"unit_bytes": UNIT_BYTES},
        }
        started = time.monotonic()
        data = tokenloom.run(job, output=scratch / "out" / name, quiet=True)
        whole = time.monotonic() - started
        if data.manifest["sources"]["main"]["read"] != len(texts):
            sys.exit(f"{name}: records were lost.")
        record = json.loads((scratch / "out" / name / "run.json").read_text())
        return whole, record["seconds"]["encode"]

    rows = []
    with (
        cluster_of(nodes, scratch) as node_ids,
        session.ray_engine(None, None, False, Reporter(quiet=True)) as executor,
        mock.patch.object(session, "ray_engine", lambda *arguments: nullcontext(executor)),
        mock.patch.object(preflight, "check_nodes"),  # That too starts a process on each node.
    ):
        meets = f"{scratch}/step.py:meets"
        start, _ = run(equal, "start", filter=meets, log=f"{scratch}/log", workers=cores)
        for number, (name, folder) in enumerate(cases.items()):
            has_slow_node = number == len(cases) - 1
            whole, stage = run(
                folder,
                str(number),
                filter=f"{scratch}/step.py:sleeps",
                seconds_per_byte=seconds * cores / size,
                slow_node=node_ids[-1] if has_slow_node else "",
                slowdown=SLOWDOWN,
            )
            ideal = seconds * nodes / (nodes - 1 + 1 / SLOWDOWN) if has_slow_node else seconds
            shares = [f"{ideal / stage:.0%}", f"{ideal / whole:.0%}"]
            rows.append([name, f"{ideal:.1f}", f"{whole:.1f}", *shares])
    print(f"{machine()}; {nodes} nodes of {CPUS_PER_NODE} CPUs, {rounds} units for each CPU")
    print(f"The job that started the workers took {start:.0f} s.")
    print_table(["case", "ideal seconds", "seconds", "share: the stage", "the whole job"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=20, help="units for each CPU")
    parser.add_argument("--seconds", type=float, default=50, help="of sleep for each CPU")
    launch(main, parser)
