import dataclasses
import datetime
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.executors.packed import pack, unpack
from tokenloom.readers.base import Bad, Records
from tokenloom.readers.units import Block
from tokenloom.runner import parcels
from tokenloom.runner.parcels import Parcel, from_arrow_block, to_arrow_block
from tokenloom.steps.documents import Documents, Ledger
from tokenloom.steps.side_tables import SideTable
from tokenloom.storage.location import Location
from tokenloom.storage.segments import DamagedError

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
JSON = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4)


def documents_with(column):
    text = pa.array([str(row) for row in range(len(column))], pa.large_string())
    rows = np.arange(len(column))
    block = Block(Records(text, {}, rows), rows, rows, {}, "unit", "request")
    return dataclasses.replace(Documents.of(block, skip=False), columns={"column": column})


def sent(documents):
    return from_arrow_block(unpack(pack(to_arrow_block(documents))), "unit", "request")


def plain(value):
    """A value in a form that `==` compares whole, with its types and its order."""
    if dataclasses.is_dataclass(value):
        return {name: plain(each) for name, each in vars(value).items() if not callable(each)}
    if isinstance(value, dict):
        return type(value), [(key, plain(each)) for key, each in value.items()]
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else (type(value), value)


def full_documents():
    texts = pa.array(["left out", "a", "b", "c"], pa.large_string())[1:]
    hashes = np.arange(6, dtype=np.uint64).reshape(3, 2) + 2**63
    records = Records(texts, {}, np.array([4, 5, 7]), {1: Bad("cause", "b")}, [2], lines=4)
    ledger = Ledger(
        Block(records, np.array([0, 0, 1]), np.array([3, 4, 0]), {0: "row"}, "unit", "request"),
        origins=hashes,
        skip=True,
        reasons={2: "short", 1: "bad_record"},
        filled={"url"},
        presence={("step", "url", 0, True)},
        record_signals={"tie": hashes[:, 1]},
        dropped_before_join={1: "bad_record"},
        timed_out=1,
        verdicts=pa.table({"document": [0]}),
        call=print,
        payload={"lines": pa.array([[1], [], [2]])},
        types={"url": {"str"}},
        counters=Counter(calls=2),
        side_rows=[(SideTable("found", omits_bad_records=True), pa.table({"position": [0]}))],
    )
    return Documents(
        ledger,
        text=pa.array(["A", "C"], pa.large_string()),
        content=hashes[:2] + 9,
        records=np.array([0, 2]),
        columns={
            "url": ["x", None],
            "a.b": pa.array(["p", "p"]).dictionary_encode(),
            "text": [1, 2],
        },
        arrays={"tokens": pa.array([[1, 2], None], pa.large_list(pa.uint16()))},
        labels={"split": [None, "valid"]},
        notes={"changed": np.array([True, False])},
        added=frozenset({"url"}),
        signals={"score": np.array([0.5, 1], np.float32)},
        placed=pa.array([None, b"C"], pa.large_binary()),
        members=pa.array([[{"record": 1}], []], pa.large_list(pa.struct({"record": pa.int64()}))),
        counted=pa.array([{"tokens": 1}, None]),
    )


def test_every_field_of_the_documents_and_of_their_ledger_arrives():
    documents = full_documents()
    for owner in (documents, documents.ledger):  # A new field must be added above, and so be sent.
        for field in dataclasses.fields(owner):
            value = getattr(owner, field.name)
            assert len(value) if hasattr(value, "__len__") else value, field.name
    expected = plain(documents)
    expected["ledger"]["call"] = plain(None)
    assert plain(sent(documents)) == expected

    nothing = documents.take(np.arange(0))
    assert plain(sent(nothing)) | {"ledger": None} == plain(nothing) | {"ledger": None}


@given(st.lists(JSON, max_size=5) | st.lists(st.none() | st.integers(), max_size=3))
def test_a_list_keeps_its_values_and_their_types(column):
    assert repr(sent(documents_with(column)).columns["column"]) == repr(column)


@pytest.mark.parametrize(
    "column", [["a", None], [1, 0.5], [{"a": [1]}, {"b": "\ud800"}], ["\ud800"]]
)
def test_what_json_can_hold_is_not_pickled(column):
    assert pickle.loads(to_arrow_block(documents_with(column)).objects) == {}
    assert repr(sent(documents_with(column)).columns["column"]) == repr(column)


def test_other_values_arrive_too():
    column = [(1, 2), np.float32(1), datetime.datetime.now(datetime.UTC), Counter(a=1), 2**70]
    assert repr(sent(documents_with(column)).columns["column"]) == repr(column)


def test_a_value_that_many_pieces_share_is_sent_once_and_stays_one_object():
    documents = documents_with(["book " * 10_000] * 100)
    assert to_arrow_block(documents).nbytes < 60_000
    assert len(set(map(id, sent(documents).columns["column"]))) == 1


def test_a_block_that_waits_in_scratch_is_refused_if_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "_MOST_SENT", 0)
    file = tmp_path / "overflow"
    parcel = Parcel.of([documents_with(["marked"])], Location.of(file))
    assert [each.columns for each in parcel.documents("", "")] == [{"column": ["marked"]}]
    file.write_bytes(file.read_bytes().replace(b"marked", b"forged"))
    with pytest.raises(DamagedError):
        list(parcel.documents("", ""))
