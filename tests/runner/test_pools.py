"""A stage as a chain of pools, here all in one process. `test_ray_data.py` has them on Ray."""

import threading
from pathlib import Path

import pytest
from support import build, run_record

from tokenloom import Document
from tokenloom.executors import choose
from tokenloom.executors.base import InlineExecutor
from tokenloom.runner import parcels, pools


@pytest.fixture
def asked(monkeypatch):
    """The GPUs of each pool of each call that had anything to do."""
    calls = []

    class Chaining(InlineExecutor):
        def pool(self, make_worker, items, gpus=0):
            return self.pools([(make_worker, gpus)], items)

        def pools(self, pools, items):
            calls.append([gpus for _, gpus in pools])
            for make_worker, _ in pools:
                items = list(map(make_worker(), items))
            yield from enumerate(items)

    monkeypatch.setattr(choose, "InlineExecutor", Chaining)
    return calls


def score(text):
    return [Document(line, columns={"score": len(line)}) for line in text.splitlines()[:2]]


def steps(gpus, least=20):
    return [
        {"use": "length", "min_chars": 30},
        {"map": score, "gpus": gpus, "cache": True},
        {"use": "condition", "keep": f"score >= {least}"},
        {"map": str.upper, "gpus": gpus / 2, "cache": True},
        {"use": "dedup"},
    ]


def test_each_gpu_step_has_its_own_pool_and_no_file_changes(corpus, asked, monkeypatch):
    monkeypatch.setattr(parcels, "_MOST_SENT", 8000)
    keys = {"tuning": {"unit_bytes": 9000, "block_bytes": 2000}}
    whole = build("in", "whole", steps=steps(0), **keys)
    asked.clear()
    assert build("in", steps=steps(1), **keys).manifest["files"] == whole.manifest["files"]
    assert asked[0] == [0, 1, 0, 0.5, 0]
    assert run_record()["cache"] == run_record("whole")["cache"]


def test_what_is_cached_asks_for_no_gpu(corpus, asked):
    build("in", steps=steps(1))
    asked.clear()
    assert build("in", steps=steps(1, 40)).digest == build("in", "whole", steps=steps(0, 40)).digest
    assert {gpus for call in asked for gpus in call} == {0}
    assert build("in", steps=steps(1, 5)).digest == build("in", "whole", steps=steps(0, 5)).digest
    assert [0, 1, 0, 0.5, 0] in asked


def test_a_quota_or_a_column_that_cannot_be_sent_leaves_the_unit_to_one_worker(corpus, asked):
    def lock(text):
        return Document(columns={"lock": threading.Lock()})

    for source in (
        {"quota": {"train": "50 documents", "take": "first"}},
        {"steps": [{"map": lock}]},
    ):
        expected = build("in", "whole", source, steps=[{"map": score}]).digest
        asked.clear()
        assert (
            build("in", source=source, steps=[{"map": score, "gpus": 1, "cache": False}]).digest
            == expected
        )
        assert [1] in asked
    assert not list(Path("out").rglob("parcels"))


def test_oversized_units_start_first_and_the_others_keep_their_order():
    assert pools.largest_first([30, 33, 5, 31, 120, 32, 256]) == [6, 4, 0, 1, 2, 3, 5]
    assert pools.largest_first([]) == []
