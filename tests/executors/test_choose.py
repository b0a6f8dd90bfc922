import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support import build, run_record

from tokenloom import JobError, TokenloomError
from tokenloom.executors import session
from tokenloom.executors.choose import EngineChoice
from tokenloom.executors.inline import InlineExecutor
from tokenloom.stages.encode import pace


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


@pytest.mark.parametrize(("seconds", "on_ray"), [(0, False), (1, True)])
def test_auto_tries_the_steps_to_learn_whether_they_are_slow(corpus, monkeypatch, seconds, on_ray):
    clock, started = [0], []

    def step(text):
        clock[0] += seconds

    def ray_engine(*arguments):
        started.append(True)
        return nullcontext(InlineExecutor())

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(session, "ray_engine", ray_engine)
    keys = {"source": {"steps": [{"filter": step}]}, "tuning": {"unit_bytes": 6000}}
    assert build("in", run={"engine": "auto"}, **keys).digest == build("in", "plain").digest
    assert bool(started) == on_ray


def test_a_step_that_fails_in_the_trial_is_reported_by_the_run(corpus):
    keys = {"source": {"steps": [{"filter": lambda text: 1 / 0}]}, "tuning": {"unit_bytes": 6000}}
    with pytest.raises(TokenloomError, match=r"0.jsonl, line 1: .*ZeroDivisionError"):
        build("in", run={"engine": "auto"}, **keys)


def test_the_inline_engine_refuses_an_address():
    with pytest.raises(JobError, match="cannot use a cluster"):
        EngineChoice("inline", address="auto")
