from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, stored, write_jsonl

from tokenloom import JobError


def commit(version, *actions):
    write_jsonl(f"in/_delta_log/{version:020}.json", actions)


@pytest.fixture(autouse=True)
def table():
    Path("in/p=1").mkdir(parents=True)
    for name in ("old", "new one", "uncommitted"):
        pq.write_table(pa.table({"text": [name]}), f"in/p=1/{name}.parquet")
    commit(0, {"metaData": {"configuration": {}}}, {"add": {"path": "p=1/old.parquet"}})
    commit(1, {"add": {"path": "p=1/new%20one.parquet"}}, {"remove": {"path": "p=1/old.parquet"}})


@pytest.mark.parametrize("path", ["in", "in/p=1", "in/**/*.parquet", "*/*/*.parquet"])
def test_only_the_live_files_of_a_delta_table_are_read(path):
    assert stored(build(path)) == ["new one"]


def test_a_checkpoint_stands_for_the_versions_up_to_it():
    settings = pa.struct({"configuration": pa.map_(pa.string(), pa.string())})
    columns = {
        "add": [{"path": "p=1/old.parquet", "size": 1}, None],
        "metaData": pa.array([None, {"configuration": [("a", "b")]}], settings),
    }
    pq.write_table(pa.table(columns), f"in/_delta_log/{5:020}.checkpoint.parquet")
    commit(6, {"add": {"path": "p=1/uncommitted.parquet"}})
    assert stored(build("in", shuffle=False)) == ["old", "uncommitted"]


@pytest.mark.parametrize(
    ("version", "action", "message"),
    [
        (2, {"add": {"path": "p=1/old.parquet", "deletionVector": {"cardinality": 1}}}, "deletion"),
        (2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "mapping"),
        (2, {"add": {"path": "gone.parquet"}}, "gone.parquet is in its Delta table's log"),
        (3, {"commitInfo": {}}, "02.json is missing"),
    ],
)
def test_a_delta_table_that_cannot_be_read_rightly_is_refused(version, action, message):
    commit(version, action)
    with pytest.raises(JobError, match=message):
        build("in")


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_table_formats_are_refused_by_name(marker, name):
    write_jsonl(f"other/{marker}", [{}])
    with pytest.raises(JobError, match=f"other is an? {name} table"):
        build("other")
