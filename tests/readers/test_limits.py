"""Very large inputs, each read by a process that may not use much memory."""

import resource
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import cli, counts, job_for, reference_ids, write_job, write_jsonl

import tokenloom
from tokenloom.readers.formats.streams import zstd

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap"),
]
CAP = 2 * 2**30


def capped(job, status=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    return cli(
        "run", write_job(job), "-o", "out", "--engine", "inline", preexec_fn=cap, status=status
    )


def test_a_line_of_fifty_megabytes_is_read():
    words = 50_000_000 // len(" the loom")
    write_jsonl("in.jsonl", [" the loom" * words])
    capped(job_for("in.jsonl", tokenizer="gpt2"))
    assert len(tokenloom.open("out")["train"].tokens) == words * len(reference_ids(" the loom")) + 1


@pytest.mark.parametrize("dictionary", [True, False])
def test_a_row_group_with_over_two_gigabytes_of_text_is_read(dictionary):
    chunk = pa.array(["x" * 2**20] * 10 + ["short"])
    table = pa.table({"text": pa.chunked_array([chunk] * 210)})
    pq.write_table(
        table,
        "in.parquet",
        row_group_size=10**6,
        use_dictionary=dictionary,
        compression="zstd",
        write_batch_size=8,
    )
    assert pq.ParquetFile("in.parquet").num_row_groups == 1
    Path("short.py").write_text("def short(text): return len(text) < 10\n")
    capped(job_for("in.parquet", {"steps": [{"filter": "short.py:short"}]}))
    assert counts(tokenloom.open("out")) == (2310, 210, {"short": 2100})


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        (
            "in.jsonl.zst",
            b'{"text": "a"}\n{"text": "',
            b"a",
            "line 2: the record is larger than the limit",
        ),
        ("in.json.zst", b'[{"text": "', b"a", "item 1: the record is larger than the limit"),
        (
            "in.csv.zst",
            b'text\na\n"',
            b"a" * 1023 + b"\n",
            "line 3: the record is larger than the limit",
        ),
        ("in.txt.zst", b"", b"a", "the record is larger than the limit"),
        ("in.jsonl.zst", b"", b"\n", "decompress to more than the limit"),
    ],
    ids=["line", "array", "cell", "text", "blank lines"],
)
def test_a_small_file_that_decompresses_without_end_is_refused(name, start, filler, message):
    frame = zstd.compress(filler * (2**26 // len(filler)))
    Path(name).write_bytes(zstd.compress(start) + frame * 100)
    assert message in capped(job_for(name, on_error="skip"), status=1).stderr
