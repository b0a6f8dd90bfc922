"""`trace --file --record`, and the list of dropped records that it reads."""

import json
from pathlib import Path

import pytest
from support import build, build_both_ways, cli, source, write_jsonl

import tokenloom
from tokenloom import JobError
from tokenloom.tools.trace import trace_record


def halves(text):
    return text.split("|")


@pytest.mark.parametrize("tokenizer", ["bytes", None])
def test_every_record_has_its_documents_or_its_reason(tokenizer):
    kinds = {0: "{n} is kept", 1: "no", 2: "a copy", 3: "{n} left|{n} right", 4: ""}
    records = [
        {"text": kinds[n % 5].format(n=n), "position": "x", "pad": "x" * 200} for n in range(100)
    ]
    steps = [{"map": halves}, {"use": "length", "min_chars": 3}]
    own = source("main", [*records, {"text": None}], steps=steps, keep=["position"])
    data = build_both_ways(
        [own], dedup="exact", on_error="skip", keep_dropped=False, tokenizer=tokenizer
    )
    traces = [trace_record(data, "main.jsonl", n) for n in range(101)]
    assert [(len(f["documents"]), f["reason"]) for f in traces] == [
        *[(1, None), (0, "length.too_few_chars"), (1, None), (2, None), (0, "empty")],
        *[(1, None), (0, "length.too_few_chars"), (0, "duplicate"), (2, None), (0, "empty")] * 19,
        (0, "bad_record"),
    ]
    assert traces[7]["matched"] == {"source": "main", "file": "main.jsonl", "record": 2}
    assert [data["train"].documents[d["document"]].record for d in traces[98]["documents"]] == [
        98,
        98,
    ]
    with pytest.raises(JobError, match="read only 101 records"):
        trace_record(data, "main.jsonl", 101)


def test_a_record_that_a_corpus_step_or_a_quota_dropped_has_its_reason():
    own = source("main", ["same", "same", "b", "c"], quota="1 documents")
    data = build_both_ways([own], steps=["dedup"])
    traces = [trace_record(data, "main.jsonl", n) for n in range(4)]
    assert sorted(str(traced["reason"]) for traced in traces) == [
        "None",
        "duplicate",
        "quota",
        "quota",
    ]
    assert traces[1]["matched"]["record"] == 0


def test_a_file_may_be_named_in_any_way_that_is_not_ambiguous():
    for name in ("in/a/x.jsonl", "in/b/x.jsonl", "in/b/y.jsonl"):
        write_jsonl(name, [name])
    data = build("in")
    for name in ("y.jsonl", "./in/b/y.jsonl", str(Path("in/b/y.jsonl").absolute())):
        assert trace_record(data, name, 0)["file"] == "in/b/y.jsonl"
    with pytest.raises(JobError, match=r"could be in/a/x\.jsonl, in/b/x\.jsonl"):
        trace_record(data, "x.jsonl", 0)
    with pytest.raises(JobError, match=r'Did you mean "in/b/y\.jsonl"'):
        trace_record(data, "in/b/y.json", 0)


def test_the_command_prints_sentences_or_json():
    build(write_jsonl("in.jsonl", ["same", "same"]), dedup="exact", pack={"seq_len": 8})
    trace = ("trace", "out", "--file", "in.jsonl", "--record")
    assert cli(*trace, 0).stdout.splitlines() == [
        "in.jsonl, record 0 was kept.",
        "  main: train, document 0, 5 tokens from token 0 in row 0",
    ]
    assert "dropped as duplicate, a copy of main, in.jsonl, record 0" in cli(*trace, 1).stdout
    assert (
        json.loads(cli(*trace, 1, "--json").stdout).items()
        >= {"kept": False, "reason": "duplicate"}.items()
    )
    assert "go together" in cli(*trace[:-1], status=2).stderr


def test_a_dataset_of_the_first_release_says_what_is_not_known():
    build(write_jsonl("in.jsonl", ["kept", "", "kept"]), "old", dedup="exact")
    data = tokenloom.open("old")
    del data.manifest["files"][
        "dropped/records-00000.parquet"
    ]  # All that the first release lacked.
    Path("old/manifest.json").write_text(json.dumps(data.manifest))
    kept, sample = data.stream().documents[0], data.dropped()[0]
    assert trace_record(data, "in.jsonl", 2)["matched"]["record"] == 0
    assert trace_record(data, kept.file, kept.record)["kept"]
    assert trace_record(data, sample["file"], sample["record"])["reason"] == sample["reason"]
    unknown = trace_record(data, kept.file, 10**6)
    assert (unknown["kept"], unknown["reason"], unknown["known"]) == (False, None, False)
    assert "not known why" in cli("trace", "old", "--file", kept.file, "--record", 10**6).stdout
