"""A Ray that tokenloom starts for itself. Each start is slow, so each test checks a lot."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME
from support import (
    MANY_BUCKETS,
    build,
    cli,
    foreign_lines,
    isolated,
    job_for,
    run_record,
    write_job,
)

from tokenloom.executors.ray_private import DATA_PATCHES, PATCHES, QUIET_PATCHES, patched

KEYS = {
    "splits": {"valid": 0.1},
    "pack": {"seq_len": 32},
    "shard_tokens": 3200,
    "tuning": {"unit_bytes": 6000},
}
STEP = """
import os, time, tokenloom

class Logged(tokenloom.Filter):
    def setup(self):
        import ray
        given = ray.get_runtime_context().get_assigned_resources()
        with open("setups", "a") as log:
            print(os.getpid(), given["GPU"], file=log)

    def __call__(self, text):
        while len(open("setups").readlines()) < 2:
            time.sleep(0.02)
"""
# It imports Ray first, which then has read its settings before tokenloom can change them.
SCRIPT = """
import os, ray, tokenloom, helper
before = dict(os.environ)
for seed in (1, 2):
    job = {job!r} | {{"seed": seed}}
    job["sources"][0]["steps"] = [{{"map": lambda text: helper.shout(text)}}]
    print(tokenloom.run(job, output=f"out{{seed}}", engine="ray", workers=1).digest)
    assert not ray.is_initialized() and "RAY_AUTH_TOKEN" not in os.environ
    assert os.environ == before
"""


def test_the_patches_apply_to_this_ray_and_are_undone(capsys):
    from ray._private.node import Node

    original = Node.start_api_server
    with patched(PATCHES | QUIET_PATCHES | DATA_PATCHES):
        assert Node.start_api_server is not original
    assert Node.start_api_server is original
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("gone", ["ray._private.node.Node.gone", "ray._private.gone.Node.start"])
def test_a_patch_that_no_longer_applies_is_a_warning(capsys, gone):
    with patched({gone: None}):
        [said] = capsys.readouterr().err.splitlines()
    assert said.startswith("Warning: Ray ")
    assert gone in said
    assert "--engine local" in said


@pytest.mark.slow
def test_two_actors_share_a_file_and_a_gpu_set_up_once_each_and_ray_says_nothing(corpus):
    Path("step.py").write_text(STEP)
    Path("all.jsonl").write_bytes(b"".join(f.read_bytes() for f in sorted(Path("in").iterdir())))
    source = {"steps": [{"filter": "step.py:Logged", "gpus": 0.5}]}
    job = write_job(job_for("all.jsonl", source, **KEYS | {"tuning": MANY_BUCKETS}))
    environment = os.environ | {
        "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'
    }  # Ray takes its word for it.
    done = cli("run", job, "--workers", "2", "-o", "out", env=environment)
    assert build("in", "inline", **KEYS).digest in done.stdout
    actors, gpus = zip(*map(str.split, Path("setups").read_text().splitlines()), strict=True)
    assert (len(set(actors)), gpus) == (2, ("0.5", "0.5"))
    assert foreign_lines(done.stderr) == []
    assert [run_record()[key] for key in ("engine", "workers")] == ["ray", 2]


@pytest.mark.slow
@isolated
@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
def test_two_runs_from_python_reach_only_loopback_and_leave_the_home_folder_alone(corpus):
    Path("helper.py").write_text("def shout(text): return text.upper()\n")
    Path("script.py").write_text(SCRIPT.format(job=job_for("in", tokenizer="gpt2", **KEYS)))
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
    command = [*trace, sys.executable, "script.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    keys = KEYS | {"source": {"steps": [{"map": str.upper}]}, "tokenizer": "gpt2"}
    expected = [build("in", seed=seed, **keys).digest for seed in (1, 2)]
    assert done.stdout.split() == expected, done.stderr
    assert done.returncode == 0, done.stderr

    calls = Path("trace").read_text()
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in calls
    assert list(Path("home").iterdir()) == []
