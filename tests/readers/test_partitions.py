from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from support import build, job_for, stored, write_jsonl

from tokenloom.tools.estimate.predict import predict

ROWS = [
    {"text": "a", "year": 2020, "site": "x/y z"},
    {"text": "b", "year": 2021, "site": None},
    {"text": "c", "year": 2021, "site": "z"},
]


def kept(path, names):
    data = build(path, source={"keep": names}, shuffle=False)
    return [[document.columns[name] for name in names] for document in data["train"].documents]


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_the_folders_that_arrow_writes_give_back_its_columns(format):
    table, by = pa.Table.from_pylist(ROWS), ["year", "site"]
    ds.write_dataset(table, "in", format=format, partitioning=by, partitioning_flavor="hive")
    assert kept("in", by) == [[row["year"], row["site"]] for row in ROWS]
    source = {"steps": [{"use": "condition", "keep": "year > 2020"}]}
    assert stored(build("in", source=source, shuffle=False)) == ["b", "c"]
    assert predict(job_for("in", source))["streams"]["train"]["documents"] == 2


def test_a_records_own_value_wins_and_a_template_takes_a_partition():
    write_jsonl("in/n=1/a.jsonl", ["a", {"text": "b", "n": "own"}])
    data = build("in/n=1", source={"text": "{n} {text}"}, shuffle=False)
    assert stored(data) == ["1 a", "own b"]


def test_the_working_directory_gives_no_column(monkeypatch):
    write_jsonl("n=1/in/a.jsonl", ["a"])
    monkeypatch.chdir("n=1")
    assert kept("in", ["n"]) == [[None]]


def test_parts_are_not_reused_when_a_partitions_value_or_type_changes():
    def run():
        steps = [{"map": "show.py:show"}]
        keys = {"shuffle": False, "tuning": {"unit_bytes": 100}, "parts": "store"}
        return stored(build("in", source={"steps": steps}, run={"overwrite": True}, **keys))

    Path("show.py").write_text("def show(text, n): return repr(n)\n")
    write_jsonl("in/n=1/a.jsonl", ["a"])
    assert run() == ["1"]
    Path("in/n=1").rename("in/n=2")
    assert run() == ["2"]
    write_jsonl("in/n=07/a.jsonl", ["a"])
    assert run() == ["'07'", "'2'"]
