"""The files in cluster/. They are checked here, not run on a cloud."""

import json
import re
import tomllib

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

FOLDER = ROOT / "cluster"


@pytest.mark.parametrize(
    ("cloud", "spot"), [("aws", "'MarketType': 'spot'"), ("gcp", "'provisioningModel': 'SPOT'")]
)
def test_a_launcher_file_fits_rays_schema_and_scales_spot_workers_from_zero(cloud, spot):
    config = prepare_config(yaml.safe_load((FOLDER / f"{cloud}.yaml").read_text()))
    validate_config(config)
    head, worker = (config["available_node_types"][name] for name in ("head", "worker"))
    assert head["resources"]["CPU"] == worker["min_workers"] == 0 < worker["max_workers"]
    assert spot in str(worker)
    assert spot not in str(head)
    # After Ray's defaults are filled in, some of which listen on every interface.
    assert "0.0.0.0" not in str(config)


def test_the_ray_job_autoscales_from_zero_and_exposes_no_service():
    text = (FOLDER / "rayjob.yaml").read_text()
    job, policy = yaml.safe_load_all(text)
    spec = job["spec"]["rayClusterSpec"]
    assert spec["enableInTreeAutoscaling"]
    assert spec["rayVersion"] == ray.__version__
    assert [group["minReplicas"] for group in spec["workerGroupSpecs"]] == [0]
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert policy["kind"] == "NetworkPolicy"
    assert (ROOT / re.search(r"jobs/\S+", job["spec"]["entrypoint"])[0]).exists()


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_every_node_installs_docker_and_then_logs_in_to_the_registry(cloud):
    config = prepare_config(yaml.safe_load((FOLDER / f"{cloud}.yaml").read_text()))
    *before, last = config["initialization_commands"]
    assert any("install -y docker.io" in command for command in before)
    assert re.search(r"\| docker login .*--password-stdin .*REGISTRY", last)
    # A node type's own commands would replace these.
    assert not any("initialization_commands" in t for t in config["available_node_types"].values())


def test_the_aws_head_has_a_profile_of_its_own_that_may_pass_the_workers_role():
    types = yaml.safe_load((FOLDER / "aws.yaml").read_text())["available_node_types"]
    assert all("IamInstanceProfile" in each["node_config"] for each in types.values())
    [statement] = json.loads((FOLDER / "aws-head-policy.json").read_text())["Statement"]
    assert (statement["Effect"], statement["Action"]) == ("Allow", "iam:PassRole")
    assert statement["Resource"].endswith(":role/WORKER_ROLE")


def test_every_pod_of_the_ray_job_can_pull_a_private_image():
    job = next(yaml.safe_load_all((FOLDER / "rayjob.yaml").read_text()))["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    for pod in (job["submitterPodTemplate"], *(group["template"] for group in groups)):
        assert pod["spec"]["imagePullSecrets"] == [{"name": "PULL_SECRET"}]


def test_the_dockerfile_copies_only_what_exists_and_exposes_no_port():
    text = (FOLDER / "Dockerfile").read_text()
    copied = [
        name for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE) for name in line.split()
    ]
    assert copied
    assert [name for name in copied if not (ROOT / name).exists()] == []
    assert "EXPOSE" not in text


def test_the_image_has_every_extra_but_those_that_it_says_it_leaves_out():
    [installed] = re.findall(r"/src\[(.*)\]", (FOLDER / "Dockerfile").read_text())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(installed.split(",")) == extras.keys() - {"dev", "torch", "mindrecord"}
