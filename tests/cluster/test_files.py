"""The files in cluster/. They are checked here, not run on a cloud."""

import re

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


def test_the_dockerfile_copies_only_what_exists_and_exposes_no_port():
    text = (FOLDER / "Dockerfile").read_text()
    copied = [
        name for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE) for name in line.split()
    ]
    assert copied
    assert [name for name in copied if not (ROOT / name).exists()] == []
    assert "EXPOSE" not in text
