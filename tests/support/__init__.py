"""What many tests share: inputs, the command line, and references that use none of tokenloom."""

import functools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import tokenloom
from support import fork_server

ROOT = Path(__file__).parents[2]
TOKENLOOM = [sys.executable, "-m", "tokenloom"]
EOS = 50256
WORDS = [
    *("the", "of", "and", "a", "to", "in", "is", "it", "that", "was", "loom", "thread", "weave"),
    *(
        "shuttle",
        "1999",
        "3.14",
        "don't",
        "(x)",
        "naïve",
        "Straße",
        "日本語",
        "слово",
        "λόγος",
        "🙂",
    ),
    *("def", "return"),
]
# Small enough that a few hundred documents need many buckets and two passes of each repartition.
MANY_BUCKETS = {
    "unit_bytes": 6000,
    "bucket_documents": 30,
    "group_bytes": 6000,
    "gather_bytes": 0,
    "fan_out": 4,
}

isolated = pytest.mark.skipif(
    not os.environ.get("TOKENLOOM_TEST_ISOLATED") and not os.environ.get("CI"),
    reason="needs the namespaces that `make test` sets up",
)


def texts(count=300, seed=0):
    """Texts of many lengths, a few of them twice."""
    draw = random.Random(seed)
    made = [
        f"{n} "
        + "".join(draw.choice(WORDS) + draw.choice("    \n") for _ in range(draw.randrange(60)))
        for n in range(count - count // 20)
    ]
    return made + made[: count // 20]


def write_jsonl(path, records):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"text": record} if isinstance(record, str) else record for record in records)
    path.write_bytes("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records).encode())
    return path


def source(name, records, **keys):
    return {"name": name, "path": write_jsonl(f"{name}.jsonl", records), **keys}


def job_for(path, source=(), **keys):
    return {
        "tokenizer": "bytes",
        "sources": [{"name": "main", "path": path, **dict(source)}],
        **keys,
    }


def build(path, out="out", source=(), run=(), **keys):
    """Inline, and with the tokenizer `bytes` unless the keys say otherwise."""
    options = {"engine": "inline", "overwrite": True, **dict(run)}
    return tokenloom.run(job_for(path, source, **keys), output=out, **options)


def build_both_ways(sources, **keys):
    """With many buckets and with one, which must give the same dataset and the same counts."""
    job, options = {"tokenizer": "bytes", "sources": sources, **keys}, {"engine": "inline"}
    data = tokenloom.run(job, output="out", overwrite=True, **options)
    tuning = _many_buckets_for(data.info()["sources"].values())
    many = tokenloom.run(job | {"tuning": tuning}, output="many", overwrite=True, **options)
    assert many.info() == data.info()
    assert many.manifest["files"] == data.manifest["files"]
    return data


def _many_buckets_for(sources):
    """`MANY_BUCKETS`, scaled so that a larger input is cut into as many pieces as `texts()` is."""
    by_records = max(1, sum(each["read"] for each in sources) // 300)
    by_bytes = max(by_records, sum(each["bytes"] for each in sources) // 60_000)
    scales = {"bucket_documents": by_records, "unit_bytes": by_bytes, "group_bytes": by_bytes}
    return {name: value * scales.get(name, 1) for name, value in MANY_BUCKETS.items()}


def stored(data, stream="train"):
    """The texts of a dataset made with the tokenizer `bytes`."""
    return [bytes(document.tokens[:-1]).decode() for document in data[stream].documents]


def counts(data, source="main"):
    own = data.info()["sources"][source]
    return own["read"], own["kept"], own["dropped"]


def run_record(out="out"):
    return json.loads(Path(out, "run.json").read_text())


def skipped(out="out"):
    return list(map(json.loads, Path(f"{out}.work", "skipped.jsonl").read_text().splitlines()))


def cli(*arguments, status=0, fresh=False, **options):
    """Runs the command in a process of its own. `options` are those of `subprocess.run`.

    The process is forked with tokenloom imported, unless there are other options than `env`.
    Pass `fresh` where Python's start matters: for what is imported, or a variable like PYTHONPATH.
    """
    arguments = list(map(str, arguments))
    if fresh or options.keys() - {"env"} or sys.platform != "linux":
        done = subprocess.run(
            [*TOKENLOOM, *arguments], capture_output=True, text=True, check=False, **options
        )
    else:
        done = fork_server.run(arguments, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def foreign_lines(said):
    """What a run printed that is not its own progress."""
    own = ("plan:", "reuse:", "encode:", "order:", "repartition:", "write:")
    return [line for line in said.splitlines() if not line.startswith(own)]


def write_job(job, path="job.yaml"):
    Path(path).write_text(json.dumps(job, default=str))
    return path


@functools.cache
def reference(name="gpt2"):
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return tokenizer


def reference_ids(text, name="gpt2"):
    return reference(name).encode(text, add_special_tokens=False).ids


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result
