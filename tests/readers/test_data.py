"""A source's `data`. Ray's datasets are in `tests/executors/test_ray_data.py`."""

import os
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pytest
from support import MANY_BUCKETS, build, cli, counts, run_record, texts, write_jsonl

import tokenloom
from tokenloom import JobError, TokenloomError

ROWS = [
    {"text": text, "score": n % 7 / 2 or None, "meta": {"kind": "ab"[n % 2]}}
    for n, text in enumerate(texts(200))
]
KEYS = {"steps": [{"use": "rank", "by": "score", "within": "meta.kind"}], "shuffle": False}
KEYS["steps"].append({"use": "condition", "keep": "percentile >= 0.3"})
KINDS = {
    "arrow": pa.Table.from_pylist,
    "batches": lambda rows: pa.Table.from_pylist(rows).to_reader(9),
    "pandas": lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)).assign(odd=object()),
    "datasets": lambda rows: datasets.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1]),
    "iterable": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
}


def run(data, source=(), options=(), **keys):
    job = {
        "tokenizer": "bytes",
        "sources": [{"name": "main", "data": data, **dict(source)}],
        **keys,
    }
    return tokenloom.run(job, output="out", **{"engine": "inline", **dict(options)})


@pytest.mark.parametrize("kind", KINDS)
def test_data_gives_the_dataset_of_the_same_records_in_a_file_and_leaves_no_copy(kind):
    expected = build(write_jsonl("in.jsonl", ROWS), "file", **KEYS)
    data = run(KINDS[kind](ROWS), tuning=MANY_BUCKETS, **KEYS)
    assert (data.digest, counts(data)) == (expected.digest, counts(expected))
    found = [(each.file, each.record) for each in data["train"].documents]
    assert found == [("data", each.record) for each in expected["train"].documents]
    assert sorted(os.listdir("out")) == sorted(os.listdir("file"))


def test_the_same_data_is_up_to_date_and_changed_data_redoes_only_its_units(capsys):
    keys = {"parts": "parts", "tuning": {"unit_bytes": 4000}}
    first = run(pa.Table.from_pylist(ROWS), **keys).digest
    run(pa.Table.from_pylist(ROWS), **keys)
    assert "is up to date" in capsys.readouterr().err
    changed = [*ROWS[:-1], {"text": ROWS[-1]["text"].upper()}]
    assert run(pa.Table.from_pylist(changed), **keys).digest != first
    assert run_record()["parts"]["made"] == 1 < run_record()["parts"]["reused"]


def test_a_trial_chats_and_local_workers_take_data_too():
    frame = pd.DataFrame({"q": [f"q{n}" for n in range(50)], "a": "yes"})
    chat = [{"role": "user", "content": "{q}"}, {"role": "assistant", "content": "{a}"}]
    options = {"limit": 7, "engine": "local"}
    data = run(frame, {"messages": chat}, options, tokenizer=None, shuffle=False)
    assert [each.messages[0]["content"] for each in data["train"].documents] == list(frame.q[:7])
    assert "given from Python" in cli("verify", "out", "--sources", status=2).stderr


def test_a_custom_source_keeps_its_own_parameter_called_data():
    class Given(tokenloom.Source):
        def __init__(self, data):
            self.data = data

        def units(self):
            return [0]

        def read(self, unit):
            return self.data

    assert counts(run(["a", "b"], {"use": Given})) == (2, 2, {})


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ("in.jsonl", JobError, r'sources.main.data: .* For files, write "path"'),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), JobError, "Choose a split"),
        (datasets.Dataset.from_list(ROWS).with_transform(dict), JobError, "its transform"),
        (pd.DataFrame({"text": ["a", 1]}), JobError, '"text" do not fit one Arrow type'),
        (pd.DataFrame({"text": []}), JobError, "it has no rows"),
        (pa.table({"body": ["a"]}), TokenloomError, 'no column "text". The columns are body'),
        (pd.DataFrame({"text": ["a", None]}), TokenloomError, 'data, row 2: "text" is null'),
    ],
)
def test_wrong_data_is_explained_and_nothing_is_left(data, error, message):
    with pytest.raises(error, match=message):
        run(data)
    assert not [file for file in Path().rglob("*") if file.is_file()]
