import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from support import ROOT, counts, texts

import tokenloom
from tokenloom import TokenloomError

GPT2 = tokenizers.Tokenizer.from_file(hf_hub_download("gpt2", "tokenizer.json"))
TEXT = "é<|endoftext|>" + " ".join(texts(40))
FAR = 5 * 2**30


@pytest.fixture
def expected(tmp_path):
    """The rows of a sparse Pile whose index takes each branch, and has a span that is empty."""
    Path("pile").mkdir()
    for name, offset in (("00", 0), ("07", FAR)):
        with open(f"pile/{name}.jsonl", "wb") as file:
            file.seek(offset)
            file.write(json.dumps({"text": TEXT, "meta": {}}).encode() + b"\n{}\n")
    Path("index.csv").write_text(
        f"30,7,{FAR},20,2000,0,50,9999,200,-1,-1,1\n"
        "10,0,0,-1,-1,0,0,0,200,1,201,1\n"
        "40,0,0,99999,99999,0,0,0,200,-1,-1,1\n"
        f"20,7,{FAR},11,2000,10,50,3,200,-1,-1,1\n"
    )
    data = TEXT.encode()
    return np.array(
        [
            GPT2.encode(TEXT).ids[1:201],
            GPT2.encode(data[1:2050].decode(errors="ignore")).ids[3:203],
            GPT2.encode("z" + data[20:2050].decode(errors="ignore")).ids[1:201],
        ],
        np.uint16,
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(*settings):
        monkeypatch.chdir(ROOT)
        own = [f"vars.data={tmp_path}/pile", f"vars.index={tmp_path}/index.csv", *settings]
        return tokenloom.run(
            "jobs/extraction.yaml", output=tmp_path / "out", overrides=own, engine="inline"
        )

    return run


def test_each_branch_gives_its_span_in_the_order_of_the_ids(expected, run, tmp_path):
    data = run(f"vars.md5={hashlib.md5(expected.tobytes()).hexdigest()}", "vars.split=test")
    assert expected[0, 0] == 50256
    assert counts(data, "pile") == (4, 3, {"empty": 1})
    cuts = {"dataset": (0, 200), "preprefix": (0, 100), "prefix": (100, 150), "suffix": (150, 200)}
    for name, (start, stop) in cuts.items():
        array = np.load(tmp_path / f"out/export/npy/test_{name}.npy")
        np.testing.assert_array_equal(array, expected[:, start:stop], strict=True)


def test_a_wrong_checksum_fails_the_job_and_exports_nothing(expected, run, tmp_path):
    with pytest.raises(TokenloomError, match="318d6f3d68dfd3497956a79678067c62"):
        run()
    assert not list(tmp_path.glob("out/export/**/*.npy"))
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("id,file,offset", "line 1: expected twelve integers"),
        ("1,7,100,0,9,0,0,0,200,-1,-1,1", "no record starts at byte 100 of"),
        ("1,3,0,0,9,0,0,0,200,-1,-1,1", "03.jsonl"),
    ],
)
def test_an_index_that_does_not_fit_the_pile_is_explained(expected, run, line, message):
    Path("index.csv").write_text(line)
    with pytest.raises(TokenloomError, match=message):
        run()
