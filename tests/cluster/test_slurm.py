"""cluster/slurm.sbatch on a real Slurm of two nodes.

Needs root, and Debian's slurmctld, slurmd and slurm-client.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import ROOT, isolated, job_for, run_record, slow_job, wait_for, write_job

import tokenloom

pytestmark = [pytest.mark.machines, isolated, pytest.mark.timeout(900)]
CONFIG = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
KillWait=5
NodeName=n1 NodeHostname={host} NodeAddr=10.77.1.1 Port=7001 CPUs=2
NodeName=n2 NodeHostname={host} NodeAddr=10.77.1.1 Port=7002 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def state(job):
    return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")


@pytest.fixture
def cluster(monkeypatch):
    """The daemons are in a PID namespace, so that all that they start ends with it."""
    folder = Path("slurm").absolute()
    folder.mkdir()
    (folder / "slurm.conf").write_text(
        CONFIG.format(folder=folder, host=socket.gethostname().partition(".")[0])
    )
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Skips the metadata lookup.
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    )
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9")
    # Slurm resolves no address on a machine that has only loopback.
    for command in (
        "link add slurm type bridge",
        "addr add 10.77.1.1/24 dev slurm",
        "link set slurm up",
    ):
        subprocess.run(["ip", *command.split()], check=True)
    daemons = "slurmctld -D & slurmd -D -N n1 & slurmd -D -N n2 & wait"
    with (folder / "log").open("w") as log:
        command = [
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            daemons,
        ]
        process = psutil.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(
            lambda: (
                subprocess.run(["sinfo", "-ho", "%D %t"], capture_output=True, text=True).stdout
                == "2 idle\n"
            ),
            60,
        )
        yield process
    finally:
        process.kill()
        process.wait()
        subprocess.run(["ip", "link", "delete", "slurm"], check=True)


def rays(cluster):
    return [each for each in cluster.children(recursive=True) if each.name() == "raylet"]


def test_a_requeued_job_resumes_and_spares_another_on_the_same_nodes(cluster):
    digest = slow_job.write_inputs()
    write_job(slow_job.job("in", "out"))
    submit = (
        "sbatch",
        "--parsable",
        "--nodes=2",
        "--cpus-per-task=1",
        str(ROOT / "cluster/slurm.sbatch"),
        "job.yaml",
    )
    job, other = slurm(*submit), slurm(*submit, "-o", "other")

    wait_for(
        lambda: len(list(Path("out.work").rglob("*.cache"))) >= 4 or state(job) == "FAILED", 400
    )
    assert len(rays(cluster)) == 4
    slurm("scontrol", "requeue", job)
    wait_for(lambda: state(job) == "PENDING")
    assert not Path("out/manifest.json").exists()
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: {state(job), state(other)} <= {"COMPLETED", "FAILED"}, 600)

    assert state(job) == state(other) == "COMPLETED"
    assert tokenloom.open("out").digest == tokenloom.open("other").digest == digest
    assert json.loads(Path("out/run.json").read_text())["parts"]["reused"]
    assert not json.loads(Path("other/run.json").read_text())["parts"]["reused"]
    wait_for(lambda: not rays(cluster))


def test_an_exclusive_job_gives_ray_all_the_cpus_of_its_nodes(cluster, corpus):
    write_job(job_for("in", output="out", tuning={"unit_bytes": 3000}))
    script = str(ROOT / "cluster/slurm.sbatch")
    job = slurm("sbatch", "--parsable", "--nodes=1", "--exclusive", script, "job.yaml")
    wait_for(lambda: state(job) in ("COMPLETED", "FAILED"), 400)
    assert state(job) == "COMPLETED"
    assert run_record()["workers"] == 2
