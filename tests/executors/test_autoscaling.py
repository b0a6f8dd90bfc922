"""Ray's own autoscaler, with the provider that starts its nodes on this machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, build, cli, isolated, job_for, run_record, wait_for, write_job
from support.nodes import BIN, Cluster, free_port

KEYS = {"shard_tokens": 9000, "tuning": {"unit_bytes": 3000}}
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD = "f" * 51 + "00000"
# The job cannot end until the pool has grown to a second node.
STEP = """
import os, time

def needs_two(text, log):
    open(f"{log}/{os.getppid()}", "w").close()
    while len(os.listdir(log)) < 2:
        time.sleep(0.05)
"""


@pytest.mark.slow
@isolated
def test_a_cluster_grows_from_no_workers_for_the_job_and_shrinks_after_it(corpus, tmp_path):
    Path("log").mkdir()
    Path("step.py").write_text(STEP)
    step = {"filter": "step.py:needs_two", "log": f"{tmp_path}/log"}
    write_job(job_for("in", {"steps": [step]}, output="out", **KEYS))
    # In a PID namespace, the nodes that the autoscaler starts all end with the test.
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    subprocess.run([*namespace, sys.executable, __file__], env=environment, check=True, timeout=280)
    assert "Waiting for workers" in Path("said").read_text()
    assert build("in", "inline", **KEYS).digest in cli("verify", "out").stdout
    assert run_record()["workers"] == 2


def scale():
    port = free_port()
    worker = {"CPU": 1, "object_store_memory": 200_000_000}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": PROVIDER,
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": HEAD,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "upscaling_speed": 1,
        **{
            f"{kind}_commands": []
            for kind in (
                "initialization",
                "setup",
                "head_setup",
                "worker_setup",
                "head_start_ray",
                "worker_start_ray",
            )
        },
    }
    Path("cluster.json").write_text(json.dumps(config))
    environment = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
    }
    flags = [f"--autoscaling-config={os.getcwd()}/cluster.json", "--include-dashboard=false"]
    with Cluster(*flags, environment=environment, port=port) as cluster:
        outside = {
            key: value for key, value in cluster.environment.items() if key not in environment
        }
        Path("said").write_text(
            cli("run", "job.yaml", "--address", cluster.address, env=outside).stderr
        )

        def has_workers():
            command = [BIN / "ray", "status", "--address", cluster.address]
            status = subprocess.run(
                command, env=outside, capture_output=True, text=True, check=True
            )
            return " CPU" in status.stdout.partition("Usage:")[2]

        wait_for(lambda: not has_workers())


if __name__ == "__main__":
    scale()
