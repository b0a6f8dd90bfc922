"""A user's corpus step, against the same three methods run the plain way."""

import datetime
import json
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from support import (
    MANY_BUCKETS,
    ROOT,
    build,
    build_both_ways,
    cli,
    counts,
    run_record,
    skipped,
    stored,
    write_jsonl,
)
from support.manual import blocks, example

import tokenloom
from tokenloom import Batch, CorpusStep, Document, JobError, TokenloomError
from tokenloom.storage.segments import Segment

(NEWEST_JOB,) = (job for job in blocks(ROOT / "docs/steps.md", "yaml") if "Newest" in job)


class Newest(CorpusStep):
    def emit(self, text, url, date):
        yield url, date

    def reduce(self, key, values):
        newest = values.index(max(values))
        return [place == newest for place in range(len(values))]

    def apply(self, text, results):
        return text if results[0] else Document(drop="older")


class NumberWords(CorpusStep):
    """Writes after each word how many equal ones come before it, which shows the values' order."""

    def emit(self, text):
        return [(word, None) for word in text.split()]

    def reduce(self, key, values):
        return range(len(values))

    def apply(self, text, results):
        return " ".join(f"{word}{n}" for word, n in zip(text.split(), results, strict=True)) or "-"


def number_words(texts):
    seen, made = Counter(), []
    for text in sorted(texts, key=lambda text: xxhash.xxh3_128_intdigest(text.encode())):
        words = []
        for word in text.split():
            words.append(f"{word}{seen[word]}")
            seen[word] += 1
        made.append(" ".join(words) or "-")
    return made


def captures(count=200):
    draw = random.Random(0)
    return [
        {"text": f"page {n} " + "weft " * (n % 20), "url": f"u{draw.randrange(60)}", "date": n}
        for n in draw.sample(range(count), count)
    ]


def newest_of(records):
    return sorted({r["url"]: r["text"] for r in sorted(records, key=lambda r: r["date"])}.values())


def source(name, records, **keys):
    return {"name": name, "path": write_jsonl(f"{name}.jsonl", records), **keys}


def test_the_step_in_the_manual_runs_as_written_on_two_processes():
    records = captures()
    write_jsonl("january/a.jsonl", records[:90])
    write_jsonl("june/a.jsonl", records[90:])
    Path("newest.py").write_text(example("class Newest"))
    Path("job.yaml").write_text(NEWEST_JOB)
    assert "Newest.older" in cli("run", "job.yaml", "--engine", "local", "--workers", 2).stdout
    data = tokenloom.open("out/newest")
    assert sorted(data.decode(d.tokens[:-1]) for d in data["train"].documents) == newest_of(records)
    assert Path("out/newest.work/code/newest.py").read_text() == example("class Newest")
    assert tokenloom.run("job.yaml", output="inline", engine="inline").digest == data.digest


@pytest.mark.parametrize("tuning", [{}, MANY_BUCKETS])
def test_the_batch_step_in_the_examples_runs_as_written(tuning):
    records = [{"text": f"{n}", "language": "ab"[n % 9 == 0], "score": n % 31} for n in range(400)]
    scores = defaultdict(list)
    for record in records:
        scores[record["language"]].append(record["score"])
    Path("above.py").write_text((ROOT / "examples/steps.py").read_text())
    data = build(write_jsonl("in.jsonl", records), steps=["above.py:AboveAverage"], tuning=tuning)
    expected = [r["text"] for r in records if r["score"] >= np.mean(scores[r["language"]])]
    assert sorted(stored(data)) == sorted(expected)


@given(
    texts=st.lists(st.text("ab ", min_size=1, max_size=12), min_size=1, max_size=30),
    cut=st.integers(0, 30),
    tuning=st.fixed_dictionaries(
        {
            "unit_bytes": st.integers(60, 2000),
            "block_bytes": st.integers(1, 300),
            "bucket_documents": st.integers(5, 50),
            "group_bytes": st.integers(1, 9000),
            "fan_out": st.integers(2, 5),
        }
    ),
)
def test_values_come_in_the_order_of_content_however_the_work_is_cut(texts, cut, tuning):
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(f"{folder}/in/a.jsonl", texts[cut:])
        write_jsonl(f"{folder}/in/b.jsonl", texts[:cut])
        data = build(f"{folder}/in", f"{folder}/out", steps=[NumberWords], tuning=tuning)
        assert sorted(stored(data)) == sorted(number_words(texts))


def test_equal_texts_are_told_apart_by_their_columns_and_not_by_their_place():
    records = [{"text": "same", "url": "u", "date": 1, "tag": f"{n}", "id": n} for n in range(6)]
    records += [record | {"id": record["id"] + 10} for record in records]
    steps, found = [Newest, {"map": lambda text, tag: text + tag}], set()
    for seed in range(4):
        file = write_jsonl("in.jsonl", random.Random(seed).sample(records, len(records)))
        data = build(file, source={"keep": "id"}, steps=steps)
        found.add((data.digest, data["train"].documents[0].columns["id"]))
    assert len(found) == 1


def test_in_a_sources_list_it_sees_that_source_and_at_the_top_all():
    a, b = captures()[:100], captures()[100:]
    apart = build_both_ways([source("a", a, steps=[Newest]), source("b", b, steps=[Newest])])
    assert sorted(stored(apart)) == sorted(newest_of(a) + newest_of(b))
    both = build_both_ways([source("a", a, steps=[Newest]), source("b", b)], steps=[Newest])
    assert sorted(stored(both)) == newest_of(a + b)
    kept = len(set(stored(both)) & {record["text"] for record in a})
    assert counts(both, "a") == (100, kept, {"Newest.older": 100 - kept})


def test_a_held_out_source_goes_through_top_level_maps_and_through_nothing_that_drops():
    records = [{"text": text, "url": "u", "date": len(text)} for text in ("a", "bb", "ccc")]
    steps = [{"map": str.upper}, {"filter": lambda text: text != "CCC"}, Newest]
    held_out = [record | {"text": record["text"].replace("b", "d")} for record in records]
    data = build_both_ways([source("a", records), source("b", held_out, split="test")], steps=steps)
    assert (stored(data), sorted(stored(data, "test"))) == (["BB"], ["A", "CCC", "DD"])


class Unchanged(CorpusStep):
    def emit(self, text):
        return None

    def reduce(self, key, values):
        raise AssertionError

    def apply(self, text, results):
        assert results == []
        return text


def test_a_stage_goes_on_exactly_where_the_one_before_left_off():
    def split(text, n):
        for word in text.split():
            labels = {"split": "test" if n % 7 == 0 else None, "notes": ["seen"]}
            yield Document(word, {"at": (n, datetime.date(2020, 1, 2))}, **labels)

    def mask(text, tokenizer):
        return Document(arrays={"input_ids": tokenizer.encode(text), "loss_mask": [1] * len(text)})

    def late(text, at):
        assert at == (at[0], datetime.date(2020, 1, 2))
        return "five" if at[0] % 5 == 0 else None

    records = [{"text": None if n % 50 == 0 else f"w{n} x{n}", "n": n} for n in range(200)]
    early = [{"filter": lambda text, n: n % 3 > 0}, {"map": split}, {"map": mask}]
    made = []
    for out, between in (("fused", []), ("cut", [Unchanged, Unchanged])):
        keys = {"steps": [*early, *between, {"filter": late}], "on_error": "skip"}
        file, tuning = write_jsonl("in.jsonl", records), {"unit_bytes": 999, "block_bytes": 99}
        data = build(file, out, {"keep": "n"}, tuning=tuning, **keys)
        tables = {n: file for n, file in data.manifest["files"].items() if n.endswith(".parquet")}
        places = [(sample["reason"], sample["record"]) for sample in data.dropped()]
        made.append((data.info(), tables, skipped(out), places))
        assert all(sample["text"].startswith(f"w{sample['record']}") for sample in data.dropped())
    assert made[0] == made[1]
    assert counts(data)[2] == {"bad_record": 4, "lambda": 65, "late.five": 24}


def test_arrow_columns_keep_their_type_and_keys_and_values_theirs():
    class Types(CorpusStep):
        def emit(self, text):
            yield (np.int64(1) if text == "a" else 1.0, "k"), (np.float32(0.1), {2**70})

        def reduce(self, key, values):
            assert key == (1, "k")
            assert [type(value[0]) for value in values] == [np.float32] * 2
            return values

        def apply(self, text, results):
            assert results == [(np.float32(0.1), {2**70})]
            return text

    pq.write_table(pa.table({"text": ["a", "b"], "x": pa.array([1, 2], pa.int8())}), "in.parquet")
    is_narrow = {"filter": lambda text, x: [x.type == pa.int8()] * len(x), "batch": True}
    assert sorted(stored(build("in.parquet", steps=[Types, is_narrow]))) == ["a", "b"]


def test_one_key_of_every_document_reaches_a_batch_step_a_little_at_a_time(monkeypatch):
    largest, read = [0], Segment.read

    def watched(segment):
        if "key_high" in (table := read(segment)).column_names:
            largest[0] = max(largest[0], len(table))
        return table

    class Position(CorpusStep):
        batch = True

        def emit(self, text):
            return np.arange(len(text)), ["all"] * len(text), pc.utf8_length(text)

        def reduce(self, key, values):
            done = 0
            for some in values:
                yield np.arange(done, done := done + len(some))

        def apply(self, text, results):
            return Batch(columns={"position": pc.list_element(results, 0)})

    monkeypatch.setattr(Segment, "read", watched)
    file, tuning = (
        write_jsonl("in.jsonl", ["copy"] * 3000),
        {"group_bytes": 40_000, "unit_bytes": 4000},
    )
    data = build(file, source={"keep": "position"}, steps=[Position], tuning=tuning)
    assert sorted(d.columns["position"] for d in data["train"].documents) == list(range(3000))
    assert 0 < largest[0] < 400


def test_a_new_file_makes_again_only_the_parts_whose_verdicts_change():
    for name in "abc":
        write_jsonl(f"in/{name}.jsonl", [{"text": name, "url": name, "date": 1}])
    keys = {"steps": [Newest], "parts": "store", "tuning": {"unit_bytes": 100}}
    build("in", **keys)
    write_jsonl("in/0.jsonl", [{"text": "new b", "url": "b", "date": 2}])
    assert sorted(stored(build("in", **keys))) == ["a", "c", "new b"]
    assert run_record()["parts"] == {"made": 3, "reused": 5}


def test_a_corpus_with_nothing_left_is_no_error():
    steps = [{"filter": lambda text: False}, Newest, "dedup", {"use": "dedup", "kind": "near"}]
    data = build(write_jsonl("in.jsonl", captures(3)), steps=steps)
    assert counts(data) == (3, 0, {"lambda": 3})


def test_a_chat_is_rendered_after_a_corpus_step_as_without_one():
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}[end]{% endfor %}"
    chat = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    file, keys = write_jsonl("in.jsonl", [{"c": chat}]), {"messages": "c", "template": template}
    assert build(file, "cut", keys, steps=[Unchanged]).digest == build(file, "fused", keys).digest


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"emit": lambda self, text: ["ab"]}, "line 1: the step Wrong emitted 'ab'; emit yields"),
        ({"emit": lambda self, text: [({}, 1)]}, "line 1: the step Wrong emitted a dict as a key"),
        ({"emit": lambda self, text: [(1, object())]}, "line 1: .* type object cannot be stored"),
        (
            {"reduce": lambda self, key, values: []},
            "key 'u': the step Wrong returned fewer results",
        ),
        (
            {"reduce": lambda self, key, values: [1] * 3},
            "more results from reduce than the 2 values",
        ),
        ({"reduce": lambda self, key, values: None}, "returned NoneType from reduce"),
        (
            {"reduce": lambda self, key, values: 1 / 0},
            "key 'u': the step Wrong raised ZeroDivision",
        ),
        ({"apply": lambda self, text, results: True}, "line 1: the step Wrong returned bool"),
        ({"apply": None}, r"steps.0: Wrong needs a method apply\(self, text, results\)"),
        ({"batch": True}, r"must return \(rows, keys, values\)"),
    ],
)
def test_a_mistake_is_blamed_on_the_step_and_its_record_or_key(methods, message):
    file = write_jsonl("in.jsonl", [{"text": text, "url": "u", "date": 1} for text in "ab"])
    with pytest.raises(TokenloomError, match=message):
        build(file, steps=[type("Wrong", (Newest,), methods)])


def test_a_column_that_cannot_be_stored_matters_only_if_it_is_needed_later():
    file, opaque = (
        write_jsonl("in.jsonl", ["a"]),
        {"map": lambda text: Document(columns={"x": json})},
    )
    assert stored(build(file, steps=[opaque, Unchanged])) == ["a"]
    with pytest.raises(TokenloomError, match=r"in\.jsonl: .*x.* module cannot be stored"):
        build(file, steps=[opaque, Unchanged, {"filter": lambda text, x: True}])


@pytest.mark.parametrize("keys", [{"steps": [Newest]}, {"steps": ["dedup"]}])
def test_take_first_cannot_follow_one(keys):
    first = {"take": "first", "quota": "1 documents"}
    for source_keys, job_keys in ((first | keys, {}), (first, keys)):
        with pytest.raises(JobError, match=r"sources\.main\.take: .* must see every document"):
            build(write_jsonl("in.jsonl", ["a"]), source=source_keys, **job_keys)


def test_it_cannot_be_given_as_a_map():
    with pytest.raises(JobError, match="Newest is a corpus step"):
        build(write_jsonl("in.jsonl", ["a"]), steps=[{"map": Newest}])
