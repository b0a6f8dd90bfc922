"""A Ray that tokenloom starts for itself. Each test pays for a start, so each checks a lot."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME
from support import (
    MANY_BUCKETS,
    TOKENLOOM,
    build,
    cli,
    foreign_lines,
    isolated,
    job_for,
    run_record,
    wait_for,
    write_job,
)

from tokenloom.executors import private

KEYS = {
    "splits": {"valid": 0.1},
    "pack": {"seq_len": 32},
    "shard_tokens": 3200,
    "tuning": {"unit_bytes": 6000},
}
ON_RAY = ["--engine", "ray", "--workers", "2", "-o", "out"]
# After SIGKILL, a worker that was still starting looks for Ray for about 26 s before it gives up.
SECONDS_TO_END = 45
STEPS = """
import os, signal, time, tokenloom

class Logged(tokenloom.Filter):
    def setup(self):
        import ray
        given = ray.get_runtime_context().get_assigned_resources()
        with open("setups", "a") as log:
            print(os.getpid(), given["GPU"], file=log)

    def __call__(self, text):
        time.sleep(0.02)

def dies_once(text):
    if text.startswith("150 ") and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

def poisoned(text):
    if text.startswith("150 ") and os.path.exists("poison"):
        os.kill(os.getpid(), signal.SIGKILL)

def stalls(text):
    while text.startswith("250 ") and os.path.exists("stall"):
        open("stalled", "w").close()
        time.sleep(0.1)

def fails(text):
    return {}[text] if text.startswith("150 ") else None
"""


@pytest.fixture
def undisturbed(corpus):
    Path("steps.py").write_text(STEPS)
    return build("in", "undisturbed", **KEYS).digest


def job_with(step, **keys):
    return write_job(job_for("in", {"steps": [{"filter": f"steps.py:{step}"}]}, **KEYS | keys))


class Run(subprocess.Popen):
    """A run whose processes can be told from all others, even once their parents are dead."""

    def __init__(self, command):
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

    def has_stopped_working(self):
        """After SIGKILL, Ray's two idle agents take a minute to notice."""
        with suppress(psutil.Error):
            return all("Agent" in "".join(process.cmdline()) for process in self.processes())

    def __exit__(self, *failure):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        super().__exit__(*failure)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_parts_of_ray_that_are_replaced_are_still_there():
    targets = private.WHILE_STARTING | private.UNLESS_VERBOSE | private.WHILE_RUNNING
    assert [target for target in targets if not private.find(target)] == []


def test_two_actors_share_a_file_and_a_gpu_set_up_once_each_and_ray_says_nothing(undisturbed):
    Path("all.jsonl").write_bytes(b"".join(f.read_bytes() for f in sorted(Path("in").iterdir())))
    done = cli(
        "run",
        job_with("Logged", tuning=MANY_BUCKETS),
        "--set",
        "sources.main.path=all.jsonl",
        "--set",
        "sources.main.steps.0.gpus=0.5",
        *ON_RAY,
        env=os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'},  # Ray takes its word for it.
    )
    assert undisturbed in done.stdout
    actors, gpus = zip(*map(str.split, Path("setups").read_text().splitlines()), strict=True)
    assert (len(set(actors)), gpus) == (2, ("0.5", "0.5"))
    assert foreign_lines(done.stderr) == []
    assert [run_record()[key] for key in ("engine", "workers")] == ["ray", 2]


def test_python_functions_run_on_ray_twice_in_one_process(undisturbed):
    Path("helper.py").write_text("def shout(text): return text.upper()\n")
    Path("script.py").write_text(
        "import os, ray, tokenloom, helper\n"
        "before = dict(os.environ)\n"
        "for seed in (1, 2):\n"
        f"    job = {job_for('in')!r} | {{'seed': seed}}\n"
        "    job['sources'][0]['steps'] = [{'map': lambda text: helper.shout(text)}]\n"
        "    print(tokenloom.run(job, output=f'out{seed}', engine='ray', workers=1).digest)\n"
        "assert not ray.is_initialized() and 'RAY_AUTH_TOKEN' not in os.environ\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, check=False
    )
    expected = [
        build("in", source={"steps": [{"map": str.upper}]}, seed=seed).digest for seed in (1, 2)
    ]
    assert done.stdout.split() == expected, done.stderr
    assert done.returncode == 0, done.stderr


@isolated
@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
def test_a_local_run_on_one_worker_reaches_only_loopback_and_leaves_the_home_folder_alone(corpus):
    Path("home").mkdir()
    environment = {k: v for k, v in os.environ.items() if k != "HF_HUB_OFFLINE"}
    environment |= {"HOME": os.path.abspath("home"), "HF_HOME": HF_HOME}
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
    ]
    job = write_job(job_for("in", tokenizer="gpt2", **KEYS))
    command = [*trace, *TOKENLOOM, "run", job, "--engine", "ray", "--workers", "1", "-o", "out"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert build("in", "inline", tokenizer="gpt2", **KEYS).digest in done.stdout, done.stderr

    calls = Path("trace").read_text()
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in calls
    assert list(Path("home").iterdir()) == []


def test_an_exception_in_a_step_arrives_as_one_sentence(undisturbed):
    said = cli("run", job_with("fails"), *ON_RAY, status=1).stderr.splitlines()
    assert said[-1].startswith("in/1.jsonl, line 51: the step fails raised KeyError")
    assert said[-1].endswith("(at steps.py, line 29).")
    assert not Path("out/manifest.json").exists()


def test_workers_that_are_killed_in_encode_and_in_write_change_nothing(undisturbed):
    def kill_a_writer():
        for process in run.processes():
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::call"):
                    process.kill()
                    return True
        assert run.poll() is None
        return False

    with Run([*TOKENLOOM, "run", job_with("dies_once", shard_tokens=192), *ON_RAY]) as run:
        wait_for(lambda: any(Path("out/train").glob("*.npy")) or run.poll() is not None)
        wait_for(kill_a_writer)
        out, err = run.communicate()
    assert Path("died").exists()
    assert build("in", "inline", **KEYS | {"shard_tokens": 192}).digest in out, err


def test_a_record_that_always_kills_its_worker_ends_the_run_and_names_its_unit(undisturbed):
    Path("poison").touch()
    said = cli("run", job_with("poisoned"), *ON_RAY, status=1).stderr
    start, stop = map(
        int, re.search(r"in/1\.jsonl, bytes (\d+) to (\d+): the worker died", said).groups()
    )
    assert start <= Path("in/1.jsonl").read_bytes().index(b'{"text": "150 ') < stop
    Path("poison").unlink()
    assert undisturbed in cli("run", "job.yaml", "-o", "out").stdout
    assert run_record()["parts"]["reused"] > 0


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "sigkill"])
def test_a_driver_that_is_stopped_in_encode_leaves_no_process_and_resumes(undisturbed, how):
    Path("stall").touch()
    with Run([*TOKENLOOM, "run", job_with("stalls"), *ON_RAY]) as run:
        wait_for(Path("stalled").exists)
        assert len(run.processes()) > 4
        if how == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            run.send_signal(getattr(signal, how.upper()))
        _, said = run.communicate(timeout=60)
        if how == "sigkill":
            wait_for(run.has_stopped_working, SECONDS_TO_END)
        else:
            wait_for(lambda: not run.processes(), 15)
    assert "Traceback" not in said
    if how != "sigkill":
        assert run.returncode == {"ctrl-c": 130, "sigterm": 143}[how]
        assert said.splitlines()[-1].startswith("Stopped.")
    assert not Path("out/manifest.json").exists()
    Path("stall").unlink()
    assert undisturbed in cli("run", "job.yaml", "-o", "out").stdout
    assert run_record()["parts"]["reused"] > 0


@pytest.mark.parametrize(
    "sign", [".parts/scratch/*/key/*/*", "train/*.npy"], ids=["order", "write"]
)
def test_a_driver_that_is_killed_in_a_later_stage_resumes_with_all_its_parts(undisturbed, sign):
    keys = KEYS | {"shard_tokens": 256, "tuning": MANY_BUCKETS | {"bucket_documents": 10}}
    with Run([*TOKENLOOM, "run", write_job(job_for("in", **keys)), *ON_RAY]) as run:
        wait_for(lambda: any(Path("out").glob(sign)))
        run.kill()
        wait_for(run.has_stopped_working, SECONDS_TO_END)
    assert not Path("out/manifest.json").exists()
    assert (
        build("in", run={"overwrite": False}, **keys).digest == build("in", "inline", **keys).digest
    )
    assert run_record()["parts"]["made"] == 0
