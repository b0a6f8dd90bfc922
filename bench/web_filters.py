"""The four web filters in a row against datatrove's, on one core, in CPU time."""

import json
import statistics
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.json
from measure import command_line, launch, machine, print_table

from tokenloom import Batch
from tokenloom.steps.builtin_code import BuiltInCode

STEPS = ("gopher_repetition", "gopher_quality", "c4", "fineweb")
PEER = Path(__file__).parent / "peers/datatrove_filters.py"
BLOCK = 500


def ours(texts: pa.LargeStringArray) -> tuple[float, int]:
    steps = [BuiltInCode(name).load()() for name in STEPS]
    started, kept = time.process_time(), 0
    for start in range(0, len(texts), BLOCK):
        text = texts[start : start + BLOCK]
        for step in steps:
            made = step(text)
            text, reasons = (made.text, made.drop) if isinstance(made, Batch) else (text, made)
            text = text.filter(pa.array([reason is None for reason in reasons], pa.bool_()))
        kept += len(text)
    return time.process_time() - started, kept


def main(pages: Path, peers: Path, repeats: int, scratch: Path) -> None:
    copy = scratch / "texts.json"
    texts = pyarrow.json.read_json(pages)["text"].cast(pa.large_string()).combine_chunks()
    copy.write_text(json.dumps(texts.to_pylist()))
    size = sum(len(text.encode()) for text in texts.to_pylist()) / 1e6
    start, _ = ours(texts[:20])
    turns = [
        (ours(texts), json.loads(subprocess.check_output([peers, PEER, copy])))
        for _ in range(repeats)
    ]
    runs = dict(zip(("tokenloom", "datatrove"), zip(*turns, strict=True), strict=True))
    seconds = {name: statistics.median(run[0] for run in own) for name, own in runs.items()}
    print(f"{machine()}; {len(texts):,} pages, {size:.1f} MB; median of {repeats}")
    rows = [[name, f"{size / seconds[name]:.2f}", f"{runs[name][0][1]:,}"] for name in runs]
    print_table(["", "MB/s", "kept"], rows)
    print(f"\n{seconds['datatrove'] / seconds['tokenloom']:.0f}×, after {start:.1f} s to start")


if __name__ == "__main__":
    launch(main, command_line(__doc__, "pages", peers=True, repeats=3))
