"""Whole jobs on the engines that have worker processes. Those on Ray share one start."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
from support import (
    MANY_BUCKETS,
    build,
    cli,
    foreign_lines,
    job_for,
    run_record,
    skipped,
    wait_for,
    write_job,
)

from tokenloom import TokenloomError
from tokenloom.executors import ray_pace, session
from tokenloom.executors.base import in_order
from tokenloom.executors.choose import EngineChoice
from tokenloom.progress import Reporter

KEYS = {
    "splits": {"valid": 0.1},
    "pack": {"seq_len": 32},
    "shard_tokens": 3200,
    "tuning": {"unit_bytes": 6000},
}
STEPS = """
import os, signal

def dies_once(text, folder):
    if text.startswith("150 ") and not os.path.exists(f"{folder}/died"):
        open(f"{folder}/died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

def poisoned(text, folder):
    if text.startswith("150 ") and os.path.exists(f"{folder}/poison"):
        os.kill(os.getpid(), signal.SIGKILL)

def fails(text, folder):
    return {}[text] if text.startswith("150 ") else None

def all_poisoned(text, folder):
    return [poisoned(each, folder) for each in text.to_pylist()]

class Fatal(str):
    def __format__(self, spec):  # The worker formats a reason after the step has returned it.
        os.kill(os.getpid(), signal.SIGKILL)

def poisons_later(text, folder):
    if text.startswith("150 ") and os.path.exists(f"{folder}/poison"):
        return Fatal("reason")

def hangs(text, folder):
    while text.startswith("150 "):
        pass

import tokenloom

class Reduces(tokenloom.CorpusStep):
    def emit(self, text):
        yield text[:4], None

    def reduce(self, key, values):
        return os._exit(7) if key == "150 " else values

    def apply(self, text, results):
        return text
"""
SCRIPT = """
import os, sys, tokenloom, helper
print("started")
job = {job!r}
job["sources"][0]["steps"] = [{{"map": lambda text: helper.shout(text)}}]
print(tokenloom.run(job, output="out", engine="local", workers=2).digest)
assert "ray" not in sys.modules
"""
HELPER = """
import sys

def shout(text):
    print("Nobody sees this.")
    assert "ray" not in sys.modules
    return text.upper()
"""


@pytest.fixture(scope="module")
def running_ray():
    with EngineChoice("ray", workers=2).start(0, Reporter()) as executor:
        yield executor


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def engine(request, monkeypatch):
    """The options of a run on each engine."""
    if request.param == "ray":
        executor = request.getfixturevalue("running_ray")
        monkeypatch.setattr(session, "ray_engine", lambda *arguments: nullcontext(executor))
    return {"engine": request.param, "workers": 2}


def with_step(name, **keys):
    Path("steps.py").write_text(STEPS)
    return {"steps": [{"filter": f"steps.py:{name}", "folder": os.getcwd(), **keys}]}


def test_a_script_with_no_main_guard_runs_once_on_local_and_never_imports_ray(corpus):
    keys = KEYS | {"tokenizer": "gpt2", "dedup": "near", "tuning": MANY_BUCKETS}
    Path("helper.py").write_text(HELPER)
    Path("script.py").write_text(SCRIPT.format(job=job_for("in", **keys)))
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    inline = build("in", "inline", {"steps": [{"map": str.upper}]}, **keys)
    assert done.stdout.split() == ["started", inline.digest]
    assert foreign_lines(done.stderr) == []
    assert [run_record()[key] for key in ("engine", "workers")] == ["local", 2]


def test_the_command_line_ends_with_the_sentence_from_a_local_worker(corpus):
    job = write_job(job_for("in", with_step("fails"), **KEYS))
    said = cli("run", job, "--engine", "local", "-o", "out", status=1).stderr.splitlines()
    assert said[-1].startswith("in/1.jsonl, line 51: the step fails raised KeyError")
    assert said[-1].endswith("(at steps.py, line 14).")


@pytest.mark.slow
def test_auto_uses_the_callers_ray_and_leaves_it_running(corpus, running_ray):
    running_ray.close()  # Its idle actors hold the CPUs.
    data = build("in", run={"engine": "auto", "workers": 1}, **KEYS)
    assert data.digest == build("in", "inline", **KEYS).digest
    assert run_record()["engine"] == "ray"
    assert sys.modules["ray"].is_initialized()


@pytest.mark.slow
def test_a_private_ray_starts_its_agent_when_a_task_asks_for_an_environment(running_ray):
    ray = sys.modules["ray"]
    task = ray.remote(num_cpus=0, runtime_env={"env_vars": {"ASKED": "yes"}})(
        lambda: os.environ["ASKED"]
    )
    assert ray.get(task.remote(), timeout=100) == "yes"


@pytest.mark.slow
def test_stages_and_tasks_share_one_ray_data_actor_even_when_calls_are_nested(running_ray):
    def where():
        return os.getpid(), psutil.Process().cmdline()[0]

    running_ray.close()
    with EngineChoice("ray", workers=1).start(0, Reporter()) as executor:
        inner = (in_order(executor.run([where]))[0] for _ in range(3))
        outer = executor.run(lambda seen=seen: [seen, where()] for seen in inner)
        places = [place for pair in in_order(outer) for place in pair]
        places += in_order(executor.pool(lambda: lambda item: where(), range(3)))
        assert len(places) == 9
        assert len({pid for pid, _ in places}) == 1
        assert all(name.startswith("ray::MapWorker") for _, name in places)

        # A call that is given up loses its worker, and the other call's tasks are done by a new one.
        given_up = executor.run([int, lambda: time.sleep(600)])
        assert next(given_up) == (0, 0)

        def tasks():
            yield lambda: "waiting"
            given_up.close()
            yield lambda: "later"

        assert in_order(executor.run(tasks())) == ["waiting", "later"]
        with pytest.raises(TokenloomError, match="A task failed on Ray: ZeroDivisionError"):
            list(executor.run([lambda: 1 / 0]))


@pytest.mark.slow
def test_a_trickle_of_tasks_keeps_only_the_actor_that_it_needs(running_ray, monkeypatch):
    ray = sys.modules["ray"]
    running_ray.close()
    running_ray.start_workers(2)
    wait_for(lambda: not ray.available_resources().get("CPU"))
    monkeypatch.setattr(ray_pace, "IDLE_SECONDS", 2)
    wait_for(lambda: list(running_ray.run([int])) and ray.available_resources().get("CPU") == 1)
    wait_for(lambda: ray.available_resources().get("CPU") == 2)
    assert list(running_ray.run([int])) == [(0, 0)]


@pytest.mark.slow
def test_closing_ends_a_call_that_is_still_held(running_ray):
    started = os.path.abspath("started")
    held = running_ray.run([int, lambda: (Path(started).touch(), time.sleep(600))])
    assert next(held) == (0, 0)
    wait_for(Path(started).exists)
    running_ray.close()
    assert not [thread for thread in threading.enumerate() if "_watch" in thread.name]
    wait_for(lambda: sys.modules["ray"].available_resources().get("CPU") == 2)


@pytest.mark.slow
def test_a_run_says_so_when_other_work_holds_every_cpu(running_ray, monkeypatch, capfd):
    from tokenloom.executors import ray as engine

    ray = sys.modules["ray"]
    running_ray.close()
    other = ray.util.placement_group([{"CPU": 2}])
    assert other.wait(60)
    monkeypatch.setattr(engine, "_SECONDS_TO_START", 0)
    with ThreadPoolExecutor() as thread:
        run = thread.submit(list, running_ray.run([int]))
        try:
            wait_for(lambda: "Other work may be holding" in capfd.readouterr().err)
        finally:
            ray.util.remove_placement_group(other)
    assert run.result() == [(0, 0)]


@pytest.mark.slow
def test_a_node_is_checked_before_its_first_task_too(running_ray):
    def check():
        raise TokenloomError("cannot see the output.")

    running_ray.close()
    with EngineChoice("ray", workers=1).start(0, Reporter()) as executor:
        executor.on_every_node(check)  # This node is the driver's, so it stands for a late one.
        with pytest.raises(TokenloomError, match=r"^The node .* cannot see the output"):
            list(executor.run([int]))


def test_an_exception_in_a_step_arrives_as_one_sentence(corpus, engine):
    with pytest.raises(TokenloomError) as caught:
        build("in", "out", with_step("fails"), engine, **KEYS)
    [said] = str(caught.value).splitlines()
    assert said.startswith("in/1.jsonl, line 51: the step fails raised KeyError")
    # The workers of the shared Ray started in another folder, so they give the whole path.
    assert said.replace(f"{os.getcwd()}/", "").endswith("(at steps.py, line 14).")
    assert not Path("out/manifest.json").exists()


@pytest.mark.slow
def test_workers_that_are_killed_in_encode_and_in_write_change_nothing(corpus, engine):
    def kill_a_writer():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if re.search(r"^ray::MapWorker|executors\.worker", "".join(process.cmdline())):
                    process.kill()
                    return True
        assert not run.done()
        return False

    keys = KEYS | {"shard_tokens": 192}
    with ThreadPoolExecutor() as thread:
        run = thread.submit(build, "in", "out", with_step("dies_once"), engine, **keys)
        wait_for(lambda: any(Path("out").glob(".staging/*/train/*.npy")) or run.done())
        wait_for(kill_a_writer)
    assert Path("died").exists()
    assert run.result().digest == build("in", "inline", **keys).digest


@pytest.mark.slow
def test_a_step_that_always_kills_its_worker_is_named_with_the_record(corpus, engine):
    Path("poison").touch()
    with pytest.raises(
        TokenloomError, match=r"^in/1\.jsonl, line 51: the step all_poisoned killed"
    ):
        build("in", "out", with_step("all_poisoned", batch=True), engine, **KEYS)


@pytest.mark.slow
def test_a_reduce_that_always_kills_its_worker_is_named_with_the_key(corpus, engine):
    Path("steps.py").write_text(STEPS)
    with pytest.raises(TokenloomError, match=r"^The key '150 ': the step Reduces killed"):
        build("in", "out", {"steps": ["steps.py:Reduces"]}, engine)


@pytest.mark.slow
def test_a_document_times_out_on_a_worker(corpus, engine):
    data = build("in", "out", with_step("hangs", timeout=0.5), engine, on_error="skip")
    assert [(line["file"], line["line"]) for line in skipped()] == [("in/1.jsonl", 51)]
    assert data.manifest["sources"]["main"]["timed_out"] == 1


@pytest.mark.slow
def test_a_unit_that_kills_its_worker_outside_any_step_is_named(corpus, engine):
    Path("poison").touch()
    with pytest.raises(TokenloomError) as caught:
        build("in", "out", with_step("poisons_later"), engine, **KEYS)
    named = re.match(r"in/1\.jsonl, bytes (\d+) to (\d+): the worker died", str(caught.value))
    start, stop = map(int, named.groups())
    assert start <= Path("in/1.jsonl").read_bytes().index(b'{"text": "150 ') < stop
    Path("poison").unlink()
    resumed = build("in", "out", with_step("poisons_later"), {"overwrite": False}, **KEYS)
    assert resumed.digest == build("in", "inline", **KEYS).digest
    assert run_record()["parts"]["reused"] > 0
