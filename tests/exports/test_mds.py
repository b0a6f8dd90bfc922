"""The `mds` export, read by Mosaic Streaming in a process that has its own packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, build, texts, write_jsonl
from support.trainers import FILL, MOSAIC, masked_by_case, padded, printed_code

from tokenloom import Document, JobError, export
from tokenloom.exports import mds, walk


@pytest.mark.slow
def test_mosaic_streaming_reads_every_kind_of_sample_and_trains_on_two_ranks(monkeypatch, capsys):
    if not MOSAIC.exists() and "streaming" not in os.environ.get("TOKENLOOM_TEST_READERS", ""):
        pytest.skip("needs Mosaic Streaming: see `make test-readers`")
    monkeypatch.setattr(walk, "BATCH", 100)
    monkeypatch.setattr(mds, "_FILE_BYTES", 2000)
    chats = [f"ASK {n} " + "so it is " * (2 + n % 2) for n in range(40)]
    pack = {"kind": "pad", "seq_len": 40}
    packed = masked_by_case(chats, "chats", pack=pack, shard_tokens=400, export="mds")
    settings = printed_code(capsys)

    lengths = [1, 255, 256, 65_535, 65_536, 3]  # A shape takes one, two or four bytes.
    documents = ["a" * (length - 1) + "b" for length in lengths]
    keys = {
        "shuffle": False,
        "export": "mds",
        "tokenizer": {"name": "bytes", "eos": False, "pad": 0},
    }
    build(write_jsonl("long.jsonl", documents), "long", shard_tokens=1000, **keys)
    build(write_jsonl("rows.jsonl", ["abcde", "fg"]), "rows", pack={"seq_len": 3}, **keys)
    masked_by_case(["ABc", "Defg"], "masked", export="mds")
    arrays = {"input_ids": [5, 6], "loss_mask": [0, 1], "score": [0.5], "flag": [True, False]}
    pack = {"kind": "pad", "seq_len": 3, "arrays": {"score": {"length": 2}}}
    steps = [{"map": lambda text: Document(arrays=arrays)}]
    build(write_jsonl("a.jsonl", ["a"]), "arrays", {"steps": steps}, pack=pack, export="mds")
    wide = padded([[(1, [70_000, FILL]), (3, [9])], [(0, [1, 2, 3, 4, 5, 6])]], 6, 1, 70_001)
    export(wide, "mds", "wide/export/mds")

    names = ["chats", "long", "rows", "masked", "arrays", "wide"]
    folders = [f"{name}/export/mds/train" for name in names]
    command = [
        sys.executable,
        ROOT / "tests/support/mosaic_reader.py",
        MOSAIC,
        settings,
        *folders,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    output = json.loads(done.stdout)
    found = {name: output[folder] for name, folder in zip(names, folders, strict=True)}

    rows = [list(chat.encode().ljust(40, b"\0")) for chat in chats]
    assert [sample["input_ids"] for sample in found["chats"]] == rows
    labels = [[n if n >= ord("a") else -100 for n in row] for row in rows]
    assert [sample["labels"] for sample in found["chats"]] == labels
    assert len(list(Path(folders[0]).glob("*.mds"))) > len(
        packed.manifest["streams"]["train"]["shards"]
    )
    assert sorted(row for rank in output["ranks"] for row in rank["rows"]) == sorted(rows)
    assert all(rank["losses"][-1] < rank["losses"][0] / 2 for rank in output["ranks"])

    assert found["long"] == [{"tokens": list(text.encode())} for text in documents]
    assert found["rows"] == [{"tokens": list(row)} for row in (b"abc", b"def", b"gab")]
    assert found["masked"] == [
        {"input_ids": list(b"ABc"), "labels": [-100, -100, *b"c"]},
        {"input_ids": list(b"Defg"), "labels": [-100, *b"efg"]},
    ]
    assert found["arrays"] == [
        {"input_ids": [5, 6, 0], "labels": [-100, 6, -100], "position_ids": [0, 1, 0]}
        | {"score": [0.5, 0], "flag": [1, 0, 0]}
    ]
    assert found["wide"][0] == {
        "input_ids": [FILL, 70_000, FILL, 9, FILL, FILL],
        "labels": [-100, 70_000, FILL, 9, -100, -100],
        "position_ids": [0, 0, 1, 0, 0, 1],
    }
    for folder in folders:
        theirs = Path("again", folder, "shard.00000.mds").read_bytes()
        assert Path(folder, "shard.00000.000.mds").read_bytes() == theirs


def test_a_mask_cannot_be_left_out():
    with pytest.raises(JobError, match="the loss_mask would be lost"):
        masked_by_case(["Ab"], export={"format": "mds", "labels": False})


def test_the_user_is_told_that_llm_foundry_would_misread_a_mask(capsys):
    masked_by_case(["Ab"], pack={"seq_len": 4}, export="mds")
    assert "fine-tuning loader would append the labels" in capsys.readouterr().err


def test_the_user_is_told_what_llm_foundry_would_drop(capsys):
    build(write_jsonl("in.jsonl", texts(5)), export="mds")
    assert "LLM Foundry drops what is over max_seq_len" in capsys.readouterr().err
    build(write_jsonl("in.jsonl", ["abcd"]), pack={"seq_len": 4}, export="mds")
    said = capsys.readouterr().err
    assert "max_seq_len: 4" in said
