"""A driver that is interrupted or killed, on the engines that have worker processes."""

import os
import signal
import subprocess
import uuid
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

import psutil
import pytest
from support import MANY_BUCKETS, TOKENLOOM, build, job_for, run_record, wait_for, write_job

import tokenloom

pytestmark = pytest.mark.slow

KEYS = {
    "splits": {"valid": 0.1},
    "pack": {"seq_len": 32},
    "shard_tokens": 3200,
    "tuning": {"unit_bytes": 6000},
}
# After SIGKILL, a worker that was still starting looks for Ray for about 26 s before it gives up.
SECONDS_TO_END = 45
STEP = """
import os, re

def stalls(text):
    if text.startswith("250 ") and os.path.exists("STALL".lower()):  # A named file is watched.
        open("stalled", "w").close()
        re.match("(a*)*b", "a" * 99)  # Never ends, and lets no other thread run.
"""


class Run(subprocess.Popen):
    """A run whose processes can be told from all others, even once their parents are dead."""

    def __init__(self, job, engine):
        command = [*TOKENLOOM, "run", job, "--engine", engine, "--workers", "2", "-o", "out"]
        self.mark, self.seen = uuid.uuid4().hex, set()
        environment = os.environ | {"TEST_RUN": self.mark}
        super().__init__(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def processes(self):
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if (
                    os.getsid(process.pid) == self.pid
                    or process.environ().get("TEST_RUN") == self.mark
                ):
                    self.seen.add(process)
        return [process for process in self.seen if is_alive(process)]

    def __exit__(self, *failure):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        super().__exit__(*failure)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "sigkill"])
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_a_driver_that_is_stopped_in_encode_leaves_no_process_and_resumes(corpus, engine, how):
    Path("step.py").write_text(STEP)
    Path("stall").touch()
    job = write_job(job_for("in", {"steps": [{"filter": "step.py:stalls"}]}, **KEYS))
    with Run(job, engine) as run:
        wait_for(Path("stalled").exists)
        assert len(run.processes()) > {"local": 2, "ray": 4}[engine]
        if how == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            run.send_signal(getattr(signal, how.upper()))
        _, said = run.communicate(timeout=60)
        wait_for(
            lambda: not run.processes(),
            SECONDS_TO_END if (engine, how) == ("ray", "sigkill") else 15,
        )
    assert "Traceback" not in said
    if how != "sigkill":
        assert run.returncode == {"ctrl-c": 130, "sigterm": 143}[how]
        assert said.splitlines()[-1].startswith("Stopped.")
    assert not Path("out/manifest.json").exists()
    Path("stall").unlink()
    resumed = tokenloom.run(job, output="out")
    assert resumed.digest == build("in", "undisturbed", **KEYS).digest
    assert run_record()["parts"]["reused"] > 0


@pytest.mark.parametrize(
    "sign", ["out.work/scratch/*/tables/key/*/*", "out/train/*.npy"], ids=["order", "write"]
)
def test_a_driver_that_is_killed_in_a_later_stage_resumes_with_all_its_parts(corpus, sign):
    keys = KEYS | {"shard_tokens": 256, "tuning": MANY_BUCKETS | {"bucket_documents": 10}}
    with Run(write_job(job_for("in", **keys)), "local") as run:
        wait_for(lambda: any(Path().glob(sign)))
        run.kill()
        wait_for(lambda: not run.processes(), 15)
    assert not Path("out/manifest.json").exists()
    assert (
        build("in", run={"overwrite": False}, **keys).digest == build("in", "inline", **keys).digest
    )
    assert run_record()["parts"]["made"] == 0


STUBBORN = """
import ctypes, multiprocessing, time

def returns(text):
    try:
        open("stalled", "w").close()
        time.sleep(600 * text.startswith("0 "))
    except BaseException:
        return "wrong"

def loops(text):
    while True:
        returns("0 ")

def holds_the_lock(text):
    ctypes.PyDLL(None).system(b"touch stalled; while kill -0 $PPID; do sleep 0.1; done 2>&-")

def ends_a_child(text):
    if text.startswith("0 ") and not hasattr(time, "is_done"):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start(), child.terminate(), child.join()
        time.is_done = time.sleep(6)
"""


def test_sigterm_ends_an_inline_run_whatever_its_step_does_and_keeps_nothing_of_it(corpus):
    statuses = {"returns": 143, "loops": 143, "holds_the_lock": -9, "ends_a_child": 0}
    with ExitStack() as stack:
        runs = {}
        for name in statuses:  # All at once, since most of the time is spent waiting.
            Path(name).mkdir()
            with chdir(name):
                Path("step.py").write_text(STUBBORN)
                job = job_for("../in", steps=[{"filter": f"step.py:{name}", "cache": True}])
                runs[name] = stack.enter_context(Run(write_job(job), "inline"))
        for name in list(statuses)[:-1]:
            wait_for(Path(name, "stalled").exists)
            runs[name].terminate()
        for name, run in runs.items():
            status, said = run.wait(60), run.stderr.read()
            assert status == statuses[name], said
            if run.returncode:
                assert said.splitlines()[-1].startswith("Stopped.")
                assert not [*Path(name).rglob("*.cache"), *Path(name).rglob("*.part")]
            wait_for(lambda run=run: not run.processes(), 15)
