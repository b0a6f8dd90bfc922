"""One worker's peak memory with wide kept columns, identical documents and many phases, at two sizes."""

import argparse
import random
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from measure import launch, machine, one_worker, print_table

WIDE_BYTES, COPIES = 768 * 10**6, 10**7
DISTINCT = 2 * 10**6
WIDTH = 2**16
"""The bytes in each document's wide column."""


def wide(scale: float, folder: Path, words: int = 3) -> Path:
    """Short texts, each with a column that hardly compresses."""
    draw, path = random.Random(0), folder / "wide.jsonl"
    with path.open("w") as file:
        for n in range(round(WIDE_BYTES * scale / WIDTH)):
            html = draw.randbytes(WIDTH // 2).hex()
            file.write(f'{{"text": "{n}{" word" * words}", "html": "{html}"}}\n')
    return path


def wide_and_longer(scale: float, folder: Path) -> Path:
    """An eighth as many documents, of eight rows each. Every piece has the column."""
    return wide(scale / 8, folder, words=24)


def wide_parquet(scale: float, folder: Path) -> Path:
    """The column is the same in every document, so the file is tiny."""
    count, path = round(WIDE_BYTES * scale / WIDTH), folder / "wide.parquet"
    html = pa.DictionaryArray.from_arrays(pa.repeat(0, count), ["x" * WIDTH])
    table = pa.table({"text": [f"page {n}" for n in range(count)], "html": html})
    pq.write_table(table, path, store_schema=False)
    return path


def identical(scale: float, folder: Path) -> Path:
    """So short that one shard holds ten million."""
    path = folder / "identical.jsonl"
    with path.open("w") as file:
        for _ in range(100):
            file.write('{"text": "again"}\n' * round(COPIES * scale / 100))
    return path


def distinct(scale: float, folder: Path) -> Path:
    """A million documents at the scale 0.5, which fill a bucket."""
    path = folder / "distinct.jsonl"
    with path.open("w") as file:
        file.writelines(f'{{"text": "page {n:09}"}}\n' for n in range(round(DISTINCT * scale)))
    return path


PHASES = [{"name": f"phase-{n}", "budget": "150k tokens"} for n in range(100)]
REPARTITIONED = {"tuning": {"gather_bytes": 0}}
KEEP = {"source": {"keep": "html"}}
CASES: dict[str, tuple[Callable[[float, Path], Path], dict[str, Any]]] = {
    "wide": (wide, KEEP),
    "wide-repartitioned": (wide, KEEP | REPARTITIONED),
    "wide-export": (wide, KEEP | {"export": "documents"}),
    "wide-documents": (wide, KEEP | {"tokenizer": None}),
    "wide-after-dedup": (wide, KEEP | {"steps": ["dedup"]}),
    "wide-pieces": (
        wide_and_longer,
        KEEP | REPARTITIONED | {"pack": {"kind": "best_fit", "seq_len": 16}},
    ),
    "wide-parquet": (wide_parquet, KEEP),
    "same": (identical, {}),
    "same-in-order": (identical, {"shuffle": False}),
    "same-repartitioned": (identical, REPARTITIONED),
    "same-exact": (identical, {"dedup": "exact"}),
    "same-near": (identical, {"dedup": "near"}),
    "same-exact-step": (identical, {"steps": ["dedup"]}),
    "same-near-step": (identical, {"steps": [{"use": "dedup", "kind": "near"}]}),
    "same-mixed": (identical, {"source": {"quota": "500k documents"}, "budget": "60M tokens"}),
    "same-repeated": (identical, REPARTITIONED | {"dedup": "exact", "budget": "60M tokens"}),
    "phases": (distinct, {"phases": PHASES}),
}


def run(case: str, scale: float, folder: Path) -> list[str]:
    write, keys = CASES[case]
    folder.mkdir()
    source = {"name": "main", "path": str(write(scale, folder)), **keys.get("source", {})}
    job = {"tokenizer": "bytes", "sources": [source]}
    job |= {key: value for key, value in keys.items() if key != "source"}
    seconds, resident = one_worker(job, folder / "out")
    shutil.rmtree(folder)
    cells = [f"{resident / 1e9:.2f} GB", f"{seconds:.0f}"]
    print(case, f"at {scale:g}:", *cells, "s", file=sys.stderr, flush=True)
    return cells


def main(only: list[str], scale: list[float], scratch: Path) -> None:
    print(machine())
    rows = [
        [case, *(cell for size in scale for cell in run(case, size, scratch / case))]
        for case in only
    ]
    print_table(["case", *(h for size in scale for h in (f"peak at {size:g}×", "seconds"))], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    sizes = "multiples of 768 MB of columns, or of 10 million documents (default: 0.05 0.5)"
    parser.add_argument("--scale", nargs="+", type=float, default=[0.05, 0.5], help=sizes)
    launch(main, parser)
