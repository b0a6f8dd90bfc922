"""The main job on 25 GB, or as much as the disk holds, and on a tenth of that. No text is a copy.

It is made from the corpus. A document joins the halves of two random ones, and each file swaps the
digits and the rarer letters in its own way, so every file brings words that the tokenizer has not seen.
The files are compressed with zstd, to leave the disk to the job.
"""

import json
import multiprocessing
import random
import shutil
import string
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
from measure import command_line, launch, machine, main_job, measure, print_table

import tokenloom
from tokenloom.storage.location import Location

FILES = 100
DISK_PER_BYTE = 3.05
"""The input, the parts, one pass and the output, for each byte of this corpus's JSON Lines."""
TEXTS: list[bytes] = []


def write_file(path: Path, size: float) -> int:
    draw, written = random.Random(path.name), 0
    groups = string.digits, "jkqvxz", "JKQVXZ"
    swapped = "".join("".join(draw.sample(group, len(group))) for group in groups)
    table = bytes.maketrans("".join(groups).encode(), swapped.encode())
    with pa.output_stream(path, "zstd") as out:
        while written < size:
            first, second = draw.sample(TEXTS, 2)
            head, tail = (text.find(b"\n", len(text) // 2) + 1 for text in (first, second))
            text = (first[:head] + second[tail:]).translate(table).decode()
            written += out.write(msgspec.json.encode({"text": text}) + b"\n")
    return written


def row(folder: Path, size: int, out: Path) -> list[str]:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(1):
            with suppress(OSError):
                peak = max(peak, sum(Location.of(f"{out}.work").files().values()))

    (watcher := threading.Thread(target=watch)).start()
    try:
        result = measure(main_job(folder, out), out)
    finally:
        done.set()
        watcher.join()
    stages = json.loads((out / "run.json").read_text())["seconds"]
    tokens = tokenloom.open(out).info()["sources"]["main"]["tokens"]
    times = [f"{each:.0f}" for each in (result.seconds, stages["encode"], stages["write"])]
    sizes = [f"{each / 1e9:.2f} GB" for each in (result.memory, result.driver_memory, peak)]
    return [
        f"{size / 1e9:.1f}",
        f"{tokens:,}",
        *times,
        f"{size / 1e6 / result.seconds:.0f}",
        *sizes,
    ]


def main(corpus: Path, size: float, scratch: Path) -> None:
    size = min(size, shutil.disk_usage(scratch).free / DISK_PER_BYTE)
    for file in sorted(corpus.glob("*.jsonl")):
        TEXTS.extend(json.loads(line)["text"].encode() for line in file.open())
    files = [scratch / "in" / str(n % 10) / f"{n}.jsonl.zst" for n in range(FILES)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("fork").Pool() as pool:
        sizes = pool.starmap(write_file, [(file, size / FILES) for file in files])
    TEXTS.clear()
    rows = [row(scratch / "in/0", sum(sizes[::10]), scratch / "out")]
    rows.append(row(scratch / "in", sum(sizes), scratch / "out"))
    print(f"{machine()}; one run each")
    header = [
        "GB",
        "tokens",
        "seconds",
        "encode",
        "write",
        "MB/s",
        "peak memory",
        "driver",
        "scratch",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--size", type=float, default=25e9, help="in bytes")
    launch(main, parser)
