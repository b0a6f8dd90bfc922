"""Bare gigatoken, a process to each core, on text that is already in memory.

Usage: ceiling.py CORPUS TOKENIZER_JSON. Prints the slowest process's seconds, and all the tokens.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

import gigatoken

_BATCH = 200
"""Documents. Small batches stay in the processor's cache, and beat gigatoken's own threads."""


def work(files: list[Path], tokenizer_json: Path, together: Any) -> tuple[float, int]:
    model = json.loads(tokenizer_json.read_bytes()) | {"added_tokens": []}
    tokenizer = gigatoken.Tokenizer.from_json(json.dumps(model))
    tokenizer.encode_batch([b"The first call imports awkward."], parallel=False)
    texts = []
    for file in files:
        with file.open("rb") as lines:
            texts += [json.loads(line)["text"].encode() for line in lines]
    together.wait()
    started, tokens = time.monotonic(), len(texts)
    for start in range(0, len(texts), _BATCH):
        ids = tokenizer.encode_batch(texts[start : start + _BATCH], parallel=False)
        tokens += len(ids.layout.content)
    return time.monotonic() - started, tokens


if __name__ == "__main__":
    files, cores = sorted(Path(sys.argv[1]).glob("*.jsonl")), len(os.sched_getaffinity(0))
    with multiprocessing.Manager() as manager, multiprocessing.Pool(cores) as pool:
        together = manager.Barrier(cores)
        shares = [(files[n::cores], Path(sys.argv[2]), together) for n in range(cores)]
        seconds, tokens = zip(*pool.starmap(work, shares, 1), strict=True)
    print(max(seconds), sum(tokens))
