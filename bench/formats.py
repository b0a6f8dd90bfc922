"""The main job on compressed files and Parquet, and jobs/web.yaml on one large compressed file."""

import itertools
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from isal import igzip
from measure import (
    TOKENLOOM,
    absolute,
    command_line,
    launch,
    machine,
    main_job,
    measure,
    median_seconds,
    print_table,
)
from web_job import copies

import tokenloom

WEB_JOB, ONE_FILE_BYTES = Path(__file__).parent.parent / "jobs/web.yaml", 3e8


def compress(files: list[Path], to: Path) -> None:
    to.parent.mkdir(exist_ok=True)
    with igzip.open(to, "wb") if to.suffix == ".gz" else pa.output_stream(to, "zstd") as out:
        for file in files:
            out.write(file.read_bytes())


def many_files(corpus: Path, repeats: int, scratch: Path) -> None:
    """Parquet is as FineWeb's: Snappy, in row groups of 1,000."""
    folders = {"JSON Lines": corpus} | {n: scratch / n for n in ("zstd", "gzip", "Parquet")}
    folders["Parquet"].mkdir()
    for file in corpus.glob("*.jsonl"):
        compress([file], folders["zstd"] / f"{file.name}.zst")
        compress([file], folders["gzip"] / f"{file.name}.gz")
        table = pyarrow.json.read_json(file, pyarrow.json.ReadOptions(block_size=2**24))
        pq.write_table(table, folders["Parquet"] / f"{file.stem}.parquet", row_group_size=1000)
    out, results, digests = scratch / "out", defaultdict(list), set()
    for _, (name, folder) in itertools.product(range(repeats), folders.items()):
        results[name].append(measure(main_job(folder, out), out))
        digests.add(tokenloom.open(out).digest)
    if len(digests) > 1:
        sys.exit("The digests differ.")
    seconds = {name: median_seconds(own) for name, own in results.items()}
    print_table(
        ["the corpus as", "seconds", "against JSON Lines"],
        [[name, f"{s:.1f}", f"{s / seconds['JSON Lines']:.2f}×"] for name, s in seconds.items()],
    )


def one_file(pages: Path, scratch: Path) -> None:
    texts, out, rows = [json.loads(line)["text"] for line in pages.open()], scratch / "out", []
    files = sorted(copies(texts, ONE_FILE_BYTES, scratch / "pages").iterdir())
    job = [*TOKENLOOM, "run", WEB_JOB, "-o", out, "--set"]
    measure([*job, f"vars.data={pages}"], out)  # Compiles whatever has not been.
    for name in ("pages.jsonl.gz", "pages.jsonl.zst"):
        compress(files, scratch / name)
        command = [*job, f"vars.data={scratch / name}"]
        pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
        one, every = (measure(each, out).seconds for each in (pinned, command))
        rows.append([name, f"{one:.1f}", f"{every:.1f}", f"{one / every:.2f}×"])
    size = sum(file.stat().st_size for file in files)
    print_table([f"one file of {size / 1e6:.0f} MB", "one core", "all cores", "speed"], rows)


def main(corpus: Path, pages: Path, repeats: int, scratch: Path) -> None:
    print(f"{machine()}; median of {repeats}")
    many_files(corpus, repeats, scratch)
    one_file(pages, scratch)


if __name__ == "__main__":
    parser = command_line(__doc__, repeats=3)
    parser.add_argument("pages", type=absolute, help="a .jsonl file of web pages")
    launch(main, parser)
