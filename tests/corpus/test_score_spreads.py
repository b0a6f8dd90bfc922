"""What the dataset, the report and `estimate` say of a job's scores."""

import json
import math
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    build,
    build_both_ways,
    cli,
    job_for,
    reference_ids,
    source,
    write_job,
    write_jsonl,
)
from support.classifiers import examples, quality_model

from tokenloom.runner import build as building
from tokenloom.tools.estimate.predict import predict
from tokenloom.tools.report.page import page

STEPS = [
    {"use": "rank", "by": "score"},
    {"use": "condition", "keep": "percentile >= 0.4 and kind != 'spam'"},
    {"use": "repeat", "by": "percentile", "times": {0.5: 0, 0.6: 1.5, 0.9: 4}},
]


def rows(count):
    """Long documents score high, so a sample that favours them must allow for that."""
    draw = random.Random(0)
    sizes = [int(draw.lognormvariate(3, 1)) + 1 for _ in range(count)]
    return [
        {"text": f"{n} <b> " + "loom " * size, "score": size + draw.random(), "kind": "page"}
        for n, size in enumerate(sizes)
    ]


def spreads(out="out"):
    places = Path(f"{out}.work/scores.json"), Path(out, "scores.json")
    return json.loads(next(filter(Path.exists, places)).read_text())


def test_the_tokens_at_a_threshold_are_not_judged_by_how_texts_begin():
    texts = [f"{n} " + "licence " * 250 + "é[0]; " * 4000 for n in range(20)]
    records = [{"text": text, "score": number} for number, text in enumerate(texts)]
    data = build(write_jsonl("in.jsonl", records), steps=STEPS[:1], tokenizer="gpt2")
    everything = spreads()["score"]["thresholds"][0]
    assert everything["tokens"] == pytest.approx(len(data["train"].tokens), rel=0.1)


def test_each_threshold_counts_what_it_would_keep_among_the_dropped_too(monkeypatch):
    monkeypatch.setattr(building, "_TASK_BYTES", 20_000)
    records = rows(600)
    build_both_ways([source("a", records)], steps=STEPS, tokenizer="gpt2")
    assert list(spreads()) == ["score", "percentile"]
    spread, tokens = spreads()["score"], [len(reference_ids(r["text"])) + 1 for r in records]
    assert len(spread["thresholds"]) > 99
    for threshold in spread["thresholds"]:
        kept = [n for n, record in enumerate(records) if record["score"] >= threshold["at"]]
        assert threshold["documents"] == len(kept)
        assert threshold["bytes"] == sum(len(records[n]["text"]) for n in kept)
        assert threshold["tokens"] == pytest.approx(sum(tokens[n] for n in kept), rel=0.1)
    ordered = sorted(record["score"] for record in records)
    assert [sample["decile"] for sample in spread["samples"]] == sorted([*range(10)] * 3)
    for sample in spread["samples"]:
        assert records[sample["record"]]["text"].startswith(sample["text"])
        assert ordered.index(sample["score"]) // 60 == sample["decile"]


@settings(max_examples=15)
@given(st.lists(st.floats(allow_nan=False) | st.integers(-5, 5), max_size=30))
def test_any_numbers_give_a_report(values):
    file = write_jsonl("in.jsonl", [{"text": str(n), "x": x} for n, x in enumerate([0.5, *values])])
    data = build(file, steps=[{"use": "condition", "keep": "x > 0"}], tokenizer=None)
    assert spreads()["x"]["thresholds"][0]["documents"] == 1 + sum(map(math.isfinite, values))
    assert "share of bytes kept" in page(data)


def test_the_report_shows_a_score_that_nothing_chooses_by_and_keeps_its_texts_as_text():
    file = write_jsonl("in.jsonl", [f"<script> {text}" for text in examples(50, 0.5)])
    steps = [{"use": "classify", "model": quality_model(), "label": "like", "column": "quality"}]
    build(file, steps=steps)
    cli("report", "out", "-o", "report.html")
    section = Path("report.html").read_text().partition('id="scores"')[2].partition("</section>")[0]
    assert all(said in section for said in ("quality", "50 documents", "from 90% to 100%"))
    assert ("&lt;script&gt;" in section, "<script" in section) == (True, False)
    build(file, steps=steps, keep_dropped=False)
    assert spreads()["quality"]["samples"] == []


def test_an_estimate_from_a_sample_is_near_the_run_with_ranks_repeats_and_phases():
    records = rows(12_000)
    sources = [source("web", records, steps=STEPS), source("own", [f"own {n}" for n in range(99)])]
    phases = [
        {"name": "stable", "budget": 900_000, "weights": {"web": 0.9, "own": 0.1}},
        {"name": "anneal", "budget": 300_000, "weights": {"web": 1}},
    ]
    job = {"tokenizer": "bytes", "sources": sources, "phases": phases, "splits": {"valid": 0.1}}
    guess = predict(job, sample=300_000, quiet=True)
    truth = build("web.jsonl", **job).info()
    assert not guess["exact"]
    assert guess["streams"].keys() == truth["streams"].keys()
    for name, stream in truth["streams"].items():
        for key in ("documents", "tokens"):
            assert guess["streams"][name][key] == pytest.approx(stream[key], rel=0.15)
    web, real = guess["sources"]["web"], truth["sources"]["web"]
    assert web["dropped"] == pytest.approx(real["dropped"], rel=0.15)
    for key in ("once", "with_copies"):
        assert web["repeats"][key] == pytest.approx(real["repeats"][key], rel=0.15)
    assert web["phases"]["anneal"] == pytest.approx(real["phases"]["anneal"], rel=0.15)
    for threshold in guess["scores"]["score in web"]["thresholds"][:80]:
        kept = sum(len(r["text"]) + 1 for r in records if r["score"] >= threshold["at"])
        assert threshold["tokens"] == pytest.approx(kept, rel=0.15)
    assert any("rank saw only the sample" in line for line in guess["unknown"])


def test_estimate_prints_each_score_and_verify_checks_a_sample_of_a_ranked_job():
    file = write_jsonl("in.jsonl", rows(100))
    steps = [*STEPS, {"use": "cap", "per": "kind", "most": 30, "by": "percentile"}]
    job = write_job(job_for(file, {"stream": "{kind}"}, steps=steps, output="out"))
    said = cli("estimate", job).stdout
    assert "percentile: histogram from 0 |" in said
    assert ["0.4", "60%", "60"] in [line.split()[:3] for line in said.splitlines()]
    cli("run", job)
    assert "matches its sources in 20 " in cli("verify", "out", "--sources", "--count", 20).stdout
    cli("verify", "out", "--sources", "--all")
