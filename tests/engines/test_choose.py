import os

import pytest
from support import build, run_record

from tokenloom import JobError
from tokenloom.engines import session
from tokenloom.engines.choose import EngineChoice


def test_a_small_job_runs_inline_by_default(corpus):
    build("in", run={"engine": "auto"})
    assert run_record()["engine"] == "inline"


@pytest.mark.parametrize(
    ("choice", "seconds", "address", "on_ray"),
    [
        ({}, 1, None, False),
        ({}, 100, None, True),
        ({"workers": 1}, 100, None, False),
        ({"address": "127.0.0.1:1"}, 1, None, True),
        ({}, 1, "127.0.0.1:1", True),
        ({"name": "inline"}, 100, "127.0.0.1:1", False),
    ],
)
def test_auto_is_ray_on_a_cluster_or_when_it_pays(monkeypatch, choice, seconds, address, on_ray):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    monkeypatch.setattr(session, "ray_engine", lambda *arguments: "ray")
    if address:
        monkeypatch.setenv("RAY_ADDRESS", address)
    assert (EngineChoice(**choice).start(seconds, None) == "ray") == on_ray


def test_the_inline_engine_refuses_an_address():
    with pytest.raises(JobError, match="cannot use a cluster"):
        EngineChoice("inline", address="auto")
