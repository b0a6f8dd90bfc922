"""`tokenloom estimate` against a real run: its error, its time, and how often its bars hold."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from measure import TOKENLOOM, command_line, launch, machine, measure, median_seconds, print_table

import tokenloom
from tokenloom.tools.estimate.predict import predict

MOST_ERROR = 0.03
COPIES = 10
CHECKED = [
    ("streams", "train", "tokens"),
    ("streams", "train", "documents"),
    ("streams", "train", "rows"),
    ("streams", "valid", "tokens"),
    ("streams", "valid", "documents"),
]


def job_for(folder: Path) -> dict[str, Any]:
    sources = [{"name": "main", "path": str(folder)}]
    keys = {"splits": {"valid": 0.0005}, "pack": {"seq_len": 2048}}
    return {"tokenizer": "gpt2", "sources": sources, **keys}


def make_forms(files: list[Path], scratch: Path) -> dict[str, tuple[Path, int]]:
    """The same records in other shapes, each with how many times it holds them."""
    for name in ("copies", "parquet", "zstd"):
        (scratch / name).mkdir()
    for file in files:
        for copy in range(COPIES):
            (scratch / "copies" / f"{copy}-{file.name}").symlink_to(file.resolve())
        table = pyarrow.json.read_json(file, pyarrow.json.ReadOptions(block_size=2**24))
        pq.write_table(table, scratch / "parquet" / f"{file.stem}.parquet", row_group_size=1000)
        with pa.output_stream(scratch / "zstd" / f"{file.name}.zst", "zstd") as out:
            out.write(file.read_bytes())
    return {
        "JSON Lines": (files[0].parent, 1),
        "Ten times as much": (scratch / "copies", COPIES),
        "Parquet, groups of 1,000": (scratch / "parquet", 1),
        "zstd: only the starts": (scratch / "zstd", 1),
    }


def at(tree: Any, path: tuple[str, ...]) -> Any:
    return at(tree[path[0]], path[1:]) if path else tree


def coverage(job: dict[str, Any], truth: dict[str, Any], seeds: int, sample: float | None) -> None:
    results = [predict(job, sample=sample, seed=seed, quiet=True) for seed in range(seeds)]
    rows = []
    for path in CHECKED:
        true = at(truth, path)
        off = np.array([at(result, path) - true for result in results]) / true
        bars = np.array([at(result["errors"], path) for result in results]) / true
        figures = off.mean(), abs(off).max(), bars.mean()
        held = f"{(abs(off) <= bars).sum()} of {seeds}"
        rows.append([" ".join(path[1:]), *(f"{figure:.1%}" for figure in figures), held])
    size = f"{sample / 1e6:g} MB" if sample else "default"
    print_table([f"Sample: {size}", "bias", "worst error", "mean bar", "within the bar"], rows)


def main(corpus: Path, repeats: int, seeds: int, scratch: Path) -> None:
    file, out = scratch / "job.yaml", scratch / "out"
    file.write_text(json.dumps(job_for(corpus)))
    run = measure([*TOKENLOOM, "run", file, "-o", out], out)
    truth = tokenloom.open(out).info()
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    tokens, documents = (truth["sources"]["main"][key] for key in ("tokens", "documents"))
    print(f"{machine()}; the run: {tokens:,} tokens, {documents:,} documents, ", end="")
    print(f"{size / 1e6:.0f} MB, {run.seconds:.1f} s; estimates: median of {repeats}")

    rows, misses = [], []
    for name, (folder, times) in make_forms(sorted(corpus.glob("*.jsonl")), scratch).items():
        file.write_text(json.dumps(job_for(folder)))
        runs = [measure([*TOKENLOOM, "estimate", file, "--json"], out) for _ in range(repeats)]
        result = json.loads(runs[0].output)
        misses.append(abs(result["sources"]["main"]["tokens"] / tokens / times - 1))
        cells = [
            f"{at(result, path) / true / times - 1:+.1%} ± {at(result['errors'], path) / true / times:.1%}"
            for path, true in [
                (("sources", "main", "tokens"), tokens),
                (("sources", "main", "documents"), documents),
                (("bytes", "output"), size),
            ]
        ]
        predicted = result["seconds"]["total"]
        rows.append([name, f"{median_seconds(runs):.1f}", *cells, f"{predicted:.0f}"])
    print_table(["Input", "seconds", "tokens", "documents", "output", "predicted seconds"], rows)
    for sample, count in ((None, seeds), (4e6, 4 * seeds)):
        coverage(job_for(corpus), truth, count, sample)
    if max(misses[:2]) > MOST_ERROR:
        sys.exit(f"The tokens are off by more than {MOST_ERROR:.0%}.")


if __name__ == "__main__":
    parser = command_line(__doc__, repeats=1)
    parser.add_argument("--seeds", type=int, default=10, help="for the error bars")
    launch(main, parser)
