"""The local executor by itself, on real processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import wait_for

from tokenloom import JobError, TokenloomError
from tokenloom.executors.base import in_order
from tokenloom.executors.local import LocalExecutor
from tokenloom.progress import Reporter


def local(workers=2, verbose=False, fall_back=False):
    return closing(LocalExecutor(workers, verbose, Reporter(), fall_back))


def task(code, **names):
    """A task that runs `code` and returns its variable `result`. Workers cannot import this file."""

    def run():
        exec(f"import os, signal, subprocess, sys, time\n{code}", names)
        return names.get("result")

    return run


def meet(folder):
    """A task that returns its process's id once a second process has run it too."""
    Path(folder).mkdir()
    return task(
        "open(f'{folder}/{os.getpid()}', 'w').close()\n"
        "while len(os.listdir(folder)) < 2: time.sleep(0.01)\n"
        "result = os.getpid()",
        folder=folder,
    )


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_all_calls_share_the_same_processes_which_end_with_the_executor():
    with local() as engine:
        pids = set(in_order(engine.run([meet("a")] * 2)))
        assert set(in_order(engine.pool(lambda: lambda item: item(), [meet("b")] * 2))) == pids
        assert set(in_order(engine.run([os.getpid] * 20))) <= pids
    assert len(pids - {os.getpid()}) == 2
    assert all(map(is_gone, pids))


def test_a_process_starts_only_when_no_idle_one_can_take_the_task():
    before = set(psutil.Process().children())
    with local(8) as engine:
        for _ in range(3):
            list(engine.run([os.getpid]))
        assert len(set(psutil.Process().children()) - before) == 1


def test_a_pools_worker_is_made_once_in_a_process_and_released_after_the_pool():
    class Worker:
        def __init__(self):
            self.cycle = self
            self.log("made")

        def __call__(self, item):
            return item * item

        def __del__(self):
            self.log("released")

        def log(self, event):
            with open("log", "a") as file:
                print(event, file=file)

    with local(1) as engine:
        for _ in range(2):
            assert in_order(engine.pool(Worker, range(5))) == [0, 1, 4, 9, 16]
        [log] = in_order(engine.run([Path("log").read_text]))
    assert log.split() == ["made", "released"] * 2


def test_tasks_are_drawn_only_as_fast_as_they_finish():
    drawn = []

    def tasks():
        for number in range(100):
            drawn.append(number)
            yield partial(int, number)

    with local() as engine:
        for count, (position, result) in enumerate(engine.run(tasks())):
            assert position == result
            assert len(drawn) <= count + 4
    assert count == 99


def test_calls_may_be_nested_and_carry_more_than_a_socket_holds():
    with local(1) as engine:
        large = (in_order(engine.run([partial(bytes, n * 2**20)]))[0] for n in range(4))
        for position, size in engine.run(partial(len, data) for data in large):
            assert in_order(engine.pool(lambda: str, [size])) == [str(position * 2**20)]


def test_errors_keep_their_type_and_message_and_others_become_a_sentence():
    def wrong():
        raise JobError("The job is wrong.")

    with local(1) as engine:
        for call in (partial(engine.run, [wrong]), partial(engine.pool, wrong, [1, 2])):
            with pytest.raises(JobError) as caught:
                list(call())
            assert str(caught.value) == "The job is wrong."
            assert "in wrong" in caught.value.__notes__[0]
        with pytest.raises(TokenloomError, match="A task failed: ZeroDivisionError"):
            list(engine.run([lambda: 1 / 0]))
        with pytest.raises(TokenloomError, match="A task failed: TypeError: cannot pickle"):
            list(engine.run([lambda: threading.Lock()]))


def test_an_error_stops_the_calls_other_tasks_and_what_they_started():
    stuck = task(
        "child = subprocess.Popen(['sleep', '600'])\n"
        "open('new', 'w').write(f'{os.getpid()} {child.pid}'); os.rename('new', 'pids')\n"
        "child.wait()"
    )
    fails = task("while not os.path.exists('pids'): time.sleep(0.01)\n1 / 0")
    with local() as engine:
        with pytest.raises(TokenloomError):
            list(engine.run([stuck, fails]))
        wait_for(lambda: all(is_gone(int(pid)) for pid in Path("pids").read_text().split()))
        assert len(set(in_order(engine.run([meet("after")] * 2)))) == 2


@pytest.mark.parametrize("verbose", [False, True])
def test_what_workers_print_is_shown_only_if_verbose_and_never_among_the_results(capfd, verbose):
    noisy = task("print('a'); os.write(1, b'b'); os.write(2, b'c'); result = sys.stdin.read()")
    with local(1, verbose) as engine:
        assert in_order(engine.run([noisy])) == [""]
    assert tuple(capfd.readouterr()) == ("", "a\nbc" if verbose else "")


def test_a_worker_has_the_drivers_folder_and_import_path_and_uses_one_core(monkeypatch, tmp_path):
    Path("library").mkdir()
    Path("library/own_module.py").write_text("NAME = 'own'")
    Path("pickle.py").write_text("raise SystemExit('The working directory hid a library.')")
    monkeypatch.syspath_prepend("library")
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    for name in ("TOKENIZERS_PARALLELISM", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    look = task(
        "import own_module, pyarrow\n"
        "result = own_module.NAME, os.getcwd(), pyarrow.cpu_count(), os.environ"
        "['TOKENIZERS_PARALLELISM']"
    )
    with local() as engine:
        assert in_order(engine.run([look])) == [("own", str(tmp_path), 1, "false")]


@pytest.mark.slow
def test_a_task_whose_worker_dies_runs_again_even_if_a_forked_child_lives_on():
    dies_once = task(
        "if not os.path.exists('died'):\n"
        "    open('died', 'w').close()\n"
        "    os.kill(os.getpid(), signal.SIGKILL) if os.fork() else time.sleep(600)\n"
        "result = os.getpid()"
    )
    with local(1) as engine:
        [pid] = in_order(engine.run([dies_once]))
        os.kill(pid, signal.SIGKILL)  # Now while it is idle.
        assert in_order(engine.pool(lambda: str, [7])) == ["7"]


@pytest.mark.slow
def test_an_item_that_always_kills_its_worker_is_named_after_three_tries():
    def work(item):
        if item == "poison":
            subprocess.run("echo >> tries", shell=True, check=True)
            os._exit(1)

    with local() as engine:
        with pytest.raises(TokenloomError, match=r"^poison: the worker died each of the 3 times"):
            list(engine.pool(lambda: work, ["a", "poison", "b"]))
        assert Path("tries").read_text() == "\n" * 3
        with pytest.raises(TokenloomError, match="A task's worker died every time"):
            list(engine.run([partial(os._exit, 1)]))


@pytest.mark.slow
def test_a_worker_that_will_not_exit_is_killed():
    lingers = task(
        "import threading; threading.Thread(target=wait, args=[600]).start(); result = os.getpid()",
        wait=time.sleep,
    )
    with local(1) as engine:
        [pid] = in_order(engine.run([lingers]))
    assert is_gone(pid)


def test_work_that_cannot_be_pickled_is_refused_or_done_by_the_driver():
    lock = threading.Lock()
    tasks = [os.getpid, lambda: lock and os.getpid()]
    with local() as engine, pytest.raises(JobError, match=r"cannot be sent .* engine inline"):
        list(engine.run(tasks))
    with local(fall_back=True) as engine:
        assert [pid == os.getpid() for pid in in_order(engine.run(tasks))] == [False, True]


def test_a_pool_that_asks_for_gpus_is_refused():
    with local() as engine, pytest.raises(JobError, match="asks for a GPU"):
        engine.pool(lambda: str, [1], gpus=1)
