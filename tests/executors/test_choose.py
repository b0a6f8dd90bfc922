import math
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import build, cli, job_for, run_record, write_job

from tokenloom import JobError, TokenloomError
from tokenloom.executors import choose, session
from tokenloom.executors.choose import EngineChoice, Engines
from tokenloom.progress import Reporter
from tokenloom.runner import pace


@pytest.fixture
def two_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    monkeypatch.setattr(choose, "_CGROUP", tmp_path)


@pytest.fixture
def any_job_is_large(monkeypatch):
    monkeypatch.setattr(EngineChoice, "break_even", 0)


def test_a_small_job_runs_inline_by_default(corpus):
    build("in", run={"engine": "auto"})
    assert run_record()["engine"] == "inline"


@pytest.mark.parametrize(
    ("choice", "seconds", "address", "engine"),
    [
        ({}, 1, None, "inline"),
        ({}, 100, None, "local"),
        ({"workers": 1}, 100, None, "inline"),
        ({}, math.inf, None, "ray"),
        ({"workers": 1}, math.inf, None, "ray"),
        ({"address": "127.0.0.1:1"}, 1, None, "ray"),
        ({}, 1, "127.0.0.1:1", "ray"),
        ({"name": "inline"}, 100, "127.0.0.1:1", "inline"),
        ({"name": "inline"}, math.inf, None, "inline"),
        ({"name": "local", "workers": 1}, 0, "127.0.0.1:1", "local"),
        ({"name": "ray"}, 0, None, "ray"),
    ],
)
def test_auto_is_the_fastest_engine_that_can_do_the_work(
    two_cores, monkeypatch, choice, seconds, address, engine
):
    if address:
        monkeypatch.setenv("RAY_ADDRESS", address)
    assert EngineChoice(**choice).engine_for(seconds) == engine


def test_a_running_engine_is_used_again_until_some_work_needs_gpus(two_cores, monkeypatch):
    monkeypatch.setattr(session, "ray_engine", lambda *arguments: nullcontext("ray"))
    with Engines(EngineChoice(), Reporter()) as engines:
        assert engines.start(0).describe()["engine"] == "inline"
        local = engines.start(100)
        assert local.describe()["engine"] == "local"
        assert engines.start(0) is engines.for_export(2, 100) is local
        assert [engines.start(math.inf), engines.start(100)] == ["ray", "ray"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 2),
        ({"cpu.max": "max 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "800000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_cores_are_counted_within_a_containers_limit(two_cores, tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert choose.cores() == expected


@pytest.mark.parametrize(("seconds", "engine"), [(0, "inline"), (1, "local")])
def test_auto_tries_the_steps_to_learn_whether_they_are_slow(
    corpus, two_cores, monkeypatch, seconds, engine
):
    clock = [0]

    def step(text):
        clock[0] += seconds

    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    keys = {"source": {"steps": [{"filter": step}]}, "tuning": {"unit_bytes": 6000}}
    assert build("in", run={"engine": "auto"}, **keys).digest == build("in", "plain").digest
    assert run_record()["engine"] == engine


def test_a_step_that_cannot_be_pickled_runs_inline_under_auto(corpus, any_job_is_large, capsys):
    lock = threading.Lock()
    source = {"steps": [{"filter": lambda text: lock and None}]}
    assert build("in", "out", source, {"engine": "auto"}).digest == build("in", "plain").digest
    assert run_record()["engine"] == "inline"
    assert capsys.readouterr().err.count("Running in one process") == 1
    with pytest.raises(JobError, match=r"cannot be sent to the workers.*use the engine inline"):
        build("in", "refused", source, {"engine": "local"})


def test_an_output_in_the_drivers_memory_is_written_inline_under_auto(corpus, any_job_is_large):
    out = "memory://choose"
    assert build("in", out, run={"engine": "auto"}).digest == build("in").digest
    with pytest.raises(JobError, match="only this process can open memory://choose"):
        build("in", out, run={"engine": "local"})


def test_a_step_that_fails_in_the_trial_is_reported_by_the_run(corpus):
    keys = {"source": {"steps": [{"filter": lambda text: 1 / 0}]}, "tuning": {"unit_bytes": 6000}}
    with pytest.raises(TokenloomError, match=r"0.jsonl, line 1: .*ZeroDivisionError"):
        build("in", run={"engine": "auto"}, **keys)


@pytest.mark.parametrize("engine", ["inline", "local"])
def test_an_engine_for_one_machine_refuses_an_address(engine):
    with pytest.raises(JobError, match=f"{engine} cannot use a cluster"):
        EngineChoice(engine, address="auto")


def test_the_local_engine_refuses_a_step_that_asks_for_gpus(corpus):
    step = "import tokenloom\nclass Model(tokenloom.Filter):\n    gpus = 1\n    def __call__(self, text): ..."
    Path("step.py").write_text(step)
    job = write_job(job_for("in", {"steps": [{"use": "step.py:Model"}]}))
    said = cli("run", job, "-o", "out", "--engine", "local", status=2).stderr
    assert "asks for a GPU" in said
    assert "--engine ray" in said
