"""The commands know each file of a joined document by its own record."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import cli, counts, source, write_job, write_jsonl
from support.repositories import (
    BYTES,
    JOIN,
    expected,
    files,
    headed,
    joined,
    place_of,
    spread,
    texts_of,
)

import tokenloom

FILES = files()
BY_PATH = sorted((f for f in FILES if f["repo"] == "repo0"), key=headed)
LAYOUTS = {
    "stream": {"shard_tokens": 500},
    "concat": {"pack": {"seq_len": 64}, "shard_tokens": 512, "tokenizer": BYTES | {"bos": "<s>"}},
    "best_fit": {
        "pack": {"kind": "best_fit", "seq_len": 64},
        "shard_tokens": 512,
        "export": ["documents"],
    },
    "documents": {"tokenizer": None, "shard_tokens": 2000},
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param] | {"source": {"keep": ["repo", "path"]}}


def test_trace_and_search_find_a_files_own_record_and_tokens(layout):
    data = joined(FILES, **layout)
    record = BY_PATH[2]
    file, number = place_of(record, FILES)
    traced = json.loads(cli("trace", "out", "--file", file, "--record", number, "--json").stdout)
    assert traced["kept"]
    [match] = data.search(record["text"])["matches"]
    assert (match["file"], match["record"]) == (file, number)
    across = data.search(BY_PATH[1]["text"][-3:] + headed(record))["matches"]
    assert [(m["file"], m["record"]) for m in across] == [place_of(BY_PATH[1], FILES)]
    in_columns = [m for m in data.search("src/02.py", limit=99)["matches"] if "column" in m]
    due = [place_of(f, FILES) for f in FILES if f["path"] == "src/02.py"]
    assert sorted((m["file"], m["record"]) for m in in_columns) == sorted(due)
    if data.manifest["tokenizer"]:
        pieces = sorted(traced["documents"], key=lambda piece: piece["offset"])
        runs = [data["train"].tokens[p["position"] : p["position"] + p["length"]] for p in pieces]
        assert data.decode(np.concatenate(runs)) == headed(record)
        shown = cli("trace", "out", "--token", match["position"]).stdout
        assert f"It is from {file}, record {number}." in shown


def test_remove_takes_files_out_alone_and_moves_no_token(layout):
    old = joined(FILES, **layout)
    gone = [BY_PATH[0], BY_PATH[2], BY_PATH[-1], *(f for f in FILES if f["repo"] == "repo3")]
    paths = [record["path"] for record in gone[1:3]]
    where = f"repo == 'repo3' or (repo == 'repo0' and path in {paths})"
    cli("remove", "out", "--where", where, "-o", "first")
    cli("remove", "first", "--containing", BY_PATH[0]["text"][:12], "-o", "new")
    new = tokenloom.open("new")
    cli("verify", "new", "--sources", "--all")
    assert counts(new) == (len(FILES), len(FILES) - len(gone), {"removed": len(gone)})
    left = [record for record in FILES if record not in gone]
    due = expected(left)
    if new.manifest["tokenizer"]:
        others = [record for record in left if record["repo"] != "repo0"]
        due = sorted(expected(others) + expected(BY_PATH[1:2]) + expected(BY_PATH[3:-1]))
        before, after = old["train"].tokens[:], new["train"].tokens[:]
        ends = {new.manifest["tokenizer"][name] for name in ("bos", "eos", "pad")}
        assert set(after[before != after].tolist()) <= ends
    assert texts_of(new) == due
    assert new.search("# file 0-2.")["count"] == 0
    if "export" in layout:
        from pyarrow.parquet import read_table

        assert sorted(read_table("new/export/documents/train")["text"].to_pylist()) == due
    again = joined(FILES, **layout | {"exclude": ["new/removed.txt"]})
    assert texts_of(again) == expected(left)


def test_verify_finds_the_file_that_has_changed(layout):
    joined(FILES, **layout)
    cli("verify", "out", "--sources", "--count", 3)
    file, number = place_of(BY_PATH[1], FILES)
    spread([f | {"path": "src/0x.py"} if f is BY_PATH[1] else f for f in FILES])
    done = cli("verify", "out", "--sources", "--all", status=1)
    assert f"({file}, record {number}): its t" in done.stdout + done.stderr


@pytest.mark.parametrize("dedup", [{"scope": "source", "prefer": "stars"}, {"scope": "all"}])
def test_verify_drops_before_the_join_what_the_job_dropped(dedup):
    sources = [
        source("a", FILES, steps=[JOIN]),
        source("b", [f | {"repo": f["repo"] + "-fork"} for f in FILES], steps=[JOIN]),
    ]
    job = {"sources": sources, "dedup": dedup | {"kind": "exact"}, "splits": {"valid": 0.4}}
    tokenloom.run(job, output="out", engine="inline")
    cli("verify", "out", "--sources", "--all")


def test_prune_clears_the_parts_in_which_a_removed_file_is_joined():
    joined(FILES, parts="store", tuning={"unit_bytes": 2000})
    cli("remove", "out", "--containing", "# file 0-1.", "-o", "new")

    def holders():
        stored = (file.read_bytes() for file in Path("store").rglob("*.part"))
        needles = ["# file 0-1.".encode(codec) for codec in ("utf-8", "utf-16-le")]
        return sum(any(needle in data for needle in needles) for data in stored)

    assert holders() >= 2
    cli("prune", "store", "--exclude", "new/removed.txt")
    assert holders() == 0


def test_the_other_commands_take_joined_documents():
    many = [
        {"repo": f"r{n % 300}", "path": f"{n}.py", "text": f"text {n} " * 20} for n in range(3000)
    ]
    job = {
        "tokenizer": BYTES,
        "steps": [JOIN],
        "sources": [{"name": "a", "path": write_jsonl("a.jsonl", many)}],
    }
    estimate = json.loads(cli("estimate", write_job(job), "--sample", "50 KB", "--json").stdout)
    data = tokenloom.run(job, output="out", engine="inline")
    tokens = data.info()["streams"]["train"]["tokens"]
    assert estimate["streams"]["train"]["tokens"] == pytest.approx(tokens, rel=0.05)
    assert "join saw only the sample" in " ".join(estimate["unknown"])
    assert "joins a.jsonl, record" in cli("show", "out").stdout
    assert "join" in cli("report", "out", "-o", "-").stdout
    again = tokenloom.run(
        {"sources": [{"name": "a", "path": "out"}]}, output="text", engine="inline"
    )
    assert texts_of(again) == expected(many)


@pytest.mark.parametrize("has_tokens", [True, False])
def test_rearranged_files_are_found_whole_and_removed_alone(has_tokens):
    tokenizer = {
        "name": "bytes",
        "add": ["<file_sep>", "<fim_prefix>", "<fim_middle>", "<fim_suffix>"],
    }
    keys = {
        "steps": [{"use": "fim", "rate": 1}, JOIN],
        "tokenizer": tokenizer if has_tokens else None,
    }
    data = joined(FILES, **keys)
    for record in BY_PATH:
        [match] = data.search(record["text"])["matches"]
        assert (match["file"], match["record"]) == place_of(record, FILES)
    cli("remove", "out", "--containing", BY_PATH[1]["text"], "-o", "new")
    cli("verify", "new", "--sources", "--all")
    assert counts(tokenloom.open("new"))[2] == {"removed": 1}
    assert counts(joined(FILES, exclude=["new/removed.txt"], **keys))[2] == {"excluded": 1}
