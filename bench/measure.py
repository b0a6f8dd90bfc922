"""Runs a command as a whole process, and reports its time and the memory of all that it starts."""

import argparse
import itertools
import json
import os
import platform
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

TOKENLOOM = [sys.executable, "-m", "tokenloom"]
_SAMPLE_SECONDS = 0.25
_INPUTS = {
    "corpus": "a folder of .jsonl files, with a field `text`",
    "pages": "a .jsonl file of web pages, with a field `text`",
    "html": "the folder tests/eval of adbar/trafilatura, or any other of .html files",
}
# The inline engine is one worker. The kernel's high-water mark misses no brief peak, as samples do.
_INLINE = """
import json, pathlib, sys, tokenloom
tokenloom.run(json.loads(sys.argv[1]), output=sys.argv[2], engine="inline", quiet=True)
print(pathlib.Path("/proc/self/status").read_text())
"""


@dataclass(frozen=True)
class Result:
    seconds: float
    memory: int
    """The peak of the private memory of all its processes together."""
    driver_memory: int
    """The peak of the first process alone."""
    output: str


def measure(command: Sequence[str | Path], out: Path) -> Result:
    """`out` is where the command writes. It is emptied first, so nothing is ever reused."""
    for folder in (out, f"{out}.work"):
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()
    # Without cached bytecode, every process compiles its imports again.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    memory = driver_memory = 0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.monotonic()
        process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                each = [_private(one.pid) for one in (process, *process.children(recursive=True))]
                memory, driver_memory = max(memory, sum(each)), max(driver_memory, each[0])
            with suppress(psutil.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.monotonic() - started
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{stderr.read()[-3000:]}")
        return Result(seconds, memory, driver_memory, stdout.read())


def one_worker(job: dict[str, Any], out: Path) -> tuple[float, int]:
    """The seconds that a job takes in one process, and that process's peak resident bytes."""
    result = measure([sys.executable, "-c", _INLINE, json.dumps(job), out], out)
    return result.seconds, 1024 * int(re.findall(r"VmHWM:\s*(\d+)", result.output)[0])


def command_line(
    doc: str | None, given: str = "corpus", peers: bool = False, repeats: int | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument(given, type=absolute, help=_INPUTS[given])
    if peers:
        parser.add_argument("--peers", type=absolute, required=True, help="the peers' Python")
    if repeats:
        parser.add_argument("--repeats", type=int, default=repeats)
    return parser


def absolute(path: str) -> Path:
    """Links are not followed, since a virtual environment's Python is one."""
    return Path(os.path.abspath(path))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tokenloom-bench-") as folder:
        yield Path(folder)


def launch(main: Callable[..., None], parser: argparse.ArgumentParser) -> None:
    """Calls `main` with the arguments, and with an empty folder as `scratch`."""
    arguments = vars(parser.parse_args())
    with scratch_folder() as scratch:
        main(**arguments, scratch=scratch)


def main_job(corpus: Path, out: Path, *flags: str) -> list[str | Path]:
    keys = ["--tokenizer", "gpt2", "--valid", "0.0005", "--seq-len", "2048"]
    return [*TOKENLOOM, "build", corpus, "-o", out, *keys, *flags]


def resized(corpus: Path, size: float, folder: Path) -> Path:
    """About `size` bytes of the corpus: lines spread evenly over it, or whole copies of it."""
    files = sorted(corpus.glob("*.jsonl"))
    times = size / size_of(corpus)
    folder.mkdir()
    for file, copy in itertools.product(files, range(max(round(times), 1))):
        if times > 0.75:
            (folder / f"{copy}-{file.name}").symlink_to(file.absolute())
            continue
        with file.open("rb") as lines, (folder / file.name).open("wb") as out:
            out.writelines(itertools.islice(lines, 0, None, round(1 / times)))
    return folder


def write_jsonl(file: Path, records: Iterable[dict[str, Any]]) -> Path:
    with file.open("w") as out:
        out.writelines(json.dumps(record) + "\n" for record in records)
    return file


def size_of(corpus: Path) -> int:
    return sum(file.stat().st_size for file in corpus.glob("*.jsonl"))


def children_seconds() -> float:
    """The CPU time so far of the child processes that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def median_seconds(results: Sequence[Result]) -> float:
    return statistics.median(result.seconds for result in results)


def in_turns(commands: dict[str, list[str | Path]], repeats: int, out: Path) -> dict[str, float]:
    """Each command's median seconds."""
    turns = [[measure(command, out) for command in commands.values()] for _ in range(repeats)]
    return dict(zip(commands, map(median_seconds, zip(*turns, strict=True)), strict=True))


def against_first(
    commands: dict[str, tuple[list[str | Path], Path]], repeats: int, title: str
) -> None:
    """Print each command's median time, also against the first's. Each comes with its `out`."""
    runs: dict[str, list[tuple[float, float, int]]] = {name: [] for name in commands}
    for _, name in itertools.product(range(repeats), commands):
        before = children_seconds()
        result = measure(*commands[name])
        runs[name].append((result.seconds, children_seconds() - before, result.memory))
    medians = [list(map(statistics.median, zip(*each, strict=True))) for each in runs.values()]
    base, base_cpu, _ = medians[0]
    rows = [
        [
            name,
            f"{seconds:.1f}",
            f"{seconds / base:.1f}",
            f"{cpu / base_cpu:.1f}",
            f"{memory / 1e6:,.0f}",
        ]
        for name, (seconds, cpu, memory) in zip(runs, medians, strict=True)
    ]
    print_table([title, "seconds", f"× {next(iter(runs))}", "× its CPU time", "peak MB"], rows)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    name = model[1] if model else platform.machine()
    return f"{name}, {cores} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def _private(pid: int) -> int:
    """Anonymous and shared memory. Mapped files are left out, since the kernel can drop them."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))
