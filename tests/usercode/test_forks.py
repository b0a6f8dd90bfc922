"""The command forks its workers, unless it has run a user's code."""

import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support import (
    TOKENLOOM,
    build,
    cli,
    foreign_lines,
    job_for,
    texts,
    wait_for,
    write_job,
    write_jsonl,
)

import tokenloom
from tokenloom.cli.signals import STOPPED

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@contextmanager
def caught_working(**keys):
    """Yields a command and its two workers, which are suspended once they have made a part."""
    write_jsonl("in.jsonl", texts(2000))
    write_job(job_for("in.jsonl", output="out", tuning={"unit_bytes": 2000}, **keys))
    command = [*TOKENLOOM, "run", "job.yaml", "--engine", "local", "--workers", "2"]
    with open("said", "w") as said:
        driver, workers = psutil.Popen(command, stderr=said), []
    try:
        wait_for(lambda: any(Path("out.work").rglob("*.part")))
        workers = [each for each in driver.children() if "-I" not in each.cmdline()]
        for worker in workers:
            worker.suspend()
        yield driver, workers
    finally:
        for each in (driver, *workers):
            with suppress(psutil.Error):
                each.kill()
        driver.wait()


def test_forks_that_die_are_replaced():
    with caught_working() as (driver, workers):
        assert [worker.cmdline() for worker in workers] == [driver.cmdline()] * 2
        for worker in workers:
            worker.kill()
        assert driver.wait(120) == 0
    assert tokenloom.open("out").digest == build("in.jsonl", "inline").digest


def test_forks_do_not_hold_the_lock_and_end_with_the_command():
    with caught_working() as (driver, workers):
        assert any(file.path.endswith(".lock") for file in driver.open_files())
        assert not any(file.path.endswith(".lock") for w in workers for file in w.open_files())
        driver.kill()
        wait_for(lambda: not any(map(is_alive, workers)))
    assert "already tokenized" in cli("run", "job.yaml").stderr


def test_sigterm_to_every_process_as_slurm_sends_it_stops_the_run_in_one_line():
    with caught_working() as (driver, workers):
        for each in driver.children():
            each.terminate()
        for worker in workers:
            worker.resume()
        wait_for(lambda: not any(map(is_alive, workers)))
        driver.terminate()
        assert driver.wait(60) == 143
    assert foreign_lines(Path("said").read_text()) == [STOPPED]


def test_a_command_that_has_loaded_a_users_file_is_not_forked():
    Path("steps.py").write_text("def keep(text):\n    return None\n")
    with caught_working(steps=[{"filter": "steps.py:keep"}]) as (driver, workers):
        assert workers
        assert driver.cmdline() not in [worker.cmdline() for worker in workers]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
