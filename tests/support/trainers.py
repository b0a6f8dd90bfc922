"""Trainers' own readers, and a dataset with padding anywhere, to test exports with."""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import build, write_jsonl
from tokenloom import Dataset, Document
from tokenloom.storage.location import Location

MOSAIC = Path(os.environ.get("TOKENLOOM_TEST_MOSAIC", Path(sys.prefix, "mosaic")))
"""The folder in which `make` installs Mosaic Streaming."""
FILL = 7
"""The pad token, which documents contain too."""


def needs(package):
    """Skips the test if it is not installed, unless TOKENLOOM_TEST_READERS names it."""
    required = os.environ.get("TOKENLOOM_TEST_READERS", "").replace(",", " ").split()
    if package not in required and not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}: see `make test-readers`")


def reader(module):
    needs(module.partition(".")[0])
    return importlib.import_module(module)


def printed_code(capsys):
    """The settings that exports have printed since the last call, which are the indented lines."""
    lines = capsys.readouterr().err.splitlines()
    return "\n".join(line[2:] for line in lines if line.startswith("  "))


def masked_by_case(texts, out="out", **keys):
    """A dataset of these texts' bytes, in order, in which only small letters count for the loss."""

    def arrays(text):
        ids = list(text.encode())
        return Document(arrays={"input_ids": ids, "loss_mask": [i >= ord("a") for i in ids]})

    path = write_jsonl(f"{out}.jsonl", texts)
    return build(path, out, {"steps": [{"map": arrays}]}, shuffle=False, **keys)


def padded(rows, width, rows_per_shard=2, vocab_size=1000):
    """A dataset written as docs/reference/format.md says. A row is a list of (column, tokens)."""
    folder = Path(f"padded-{len(os.listdir())}")
    (folder / "train").mkdir(parents=True)
    dtype, shards, files = np.min_scalar_type(vocab_size - 1), [], {}
    for first in range(0, len(rows), rows_per_shard):
        own, name = rows[first : first + rows_per_shard], f"train/{len(shards):05d}"
        array, entries = np.full((len(own), width), FILL, dtype), []
        for number, row in enumerate(own):
            for column, tokens in row:
                array[number, column : column + len(tokens)] = tokens
                entries.append(
                    {"position": (first + number) * width + column, "length": len(tokens)}
                )
        np.save(folder / f"{name}.tokens.npy", array)
        pq.write_table(pa.Table.from_pylist(entries), folder / f"{name}.docs.parquet")
        shards.append({"name": name, "size": array.size, "documents": len(entries)})
    for file in folder.glob("train/*"):
        files[f"train/{file.name}"] = {"size": file.stat().st_size}
    real = sum(len(tokens) for row in rows for _, tokens in row)
    counts = {"tokens": real, "padding": len(rows) * width - real}
    manifest = {
        "digest": hashlib.sha256(repr(rows).encode()).hexdigest(),
        "job": {"pack": {"kind": "best_fit"}},
        "tokenizer": {
            "kind": "huggingface",
            "name": "own",
            "vocab_size": vocab_size,
            "eos": 0,
            "pad": FILL,
        },
        "seq_len": width,
        "arrays": {"input_ids": {"dtype": dtype.name, "file": "tokens"}},
        "columns": [],
        "streams": {"train": {"shards": shards, "documents": sum(map(len, rows)), **counts}},
        "files": files,
    }
    return Dataset(Location.of(folder), manifest)
