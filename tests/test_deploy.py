"""What cannot be run here is held to its platform's own schema."""

import json
import os
import re
import subprocess
from importlib.resources import files
from pathlib import Path

import botocore.session
import jsonschema
import pytest
import yaml
from botocore.validate import validate_parameters
from support import tool

from bovwdist.launch.cluster_file import read_cluster_file
from bovwdist.launch.kubernetes.cluster import cluster_resource, worker_resource
from bovwdist.launch.kubernetes.pods import Pods

ROOT = Path(__file__).parents[1]
JOB = ["s3://bucket/a $(HOME)", "--out", "s3://bucket/store", "--dry-run", "--nodes"]


def check(*command, **env):
    done = subprocess.run(
        [tool(command[0]), *map(str, command[1:])], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_compose():
    secrets = dict.fromkeys(("BOVWDIST_CLUSTER_SECRET", "BOVWDIST_DASHBOARD_TOKEN", "S3_PASSWORD"), "x")
    services = yaml.safe_load(
        check("docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", IMAGES="/images", **secrets)
    )["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["dashboard"]
    assert "127.0.0.1" in str(services["dashboard"]["ports"])

    s3, client = services["s3"], services["worker"]["environment"]
    assert s3["image"] == services["bucket"]["image"] == "chrislusf/seaweedfs:4.18"
    # Without keys SeaweedFS lets anyone in, and only its S3 port checks them.
    assert s3["environment"] == {"AWS_ACCESS_KEY_ID": "bovwdist", "AWS_SECRET_ACCESS_KEY": "x"}
    assert s3["environment"].items() <= client.items()
    assert [flag for flag in s3["command"] if "bind" in flag] == ["-ip.bind=127.0.0.1"]
    assert [end.split(",")[0] for end in services["s3-port"]["command"]] == ["TCP-LISTEN:9000", "TCP:127.0.0.1:8333"]
    assert client["AWS_ENDPOINT_URL"] == "http://s3:9000"
    assert "store" not in str(s3["volumes"])  # MinIO's volume, in release 0.1.0


def test_cloudformation():
    assert check("cfn-lint", ROOT / "deploy/aws-batch.yaml").strip() == ""


def test_kubernetes_manifests_and_submitted_jobs(cli, tmp_path):
    for nodes in (1, 3):
        (tmp_path / f"{nodes}.yaml").write_text(cli("submit", "kubernetes", *JOB, nodes, "--image", "own").out)
    report = check("kubernetes-validate", "--strict", *(ROOT / "deploy/kubernetes").iterdir(), *tmp_path.iterdir())
    assert report.count("INFO") == 8
    job = next(yaml.safe_load_all((tmp_path / "3.yaml").read_text()))
    assert "s3://bucket/a $$(HOME)" in job["spec"]["template"]["spec"]["containers"][0]["args"]


def test_the_operators_resources():
    pods = Pods(**read_cluster_file(str(ROOT / "configs/clusters/kubernetes.toml")).options)
    definitions = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
    for resource in (cluster_resource("c", pods), worker_resource("c", "w", pods)):
        definition = yaml.load((definitions / f"{resource['kind'].lower()}.yaml").read_text(), yaml.CSafeLoader)
        jsonschema.Draft7Validator(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]).validate(resource)
        assert "tls://c-scheduler" in json.dumps(resource)


def test_pods_are_placed_alike_by_submit_and_by_the_shipped_file(cli, tmp_path):
    flags = ["--pull-secret", "registry", "--node-selector", "kubernetes.io/arch=amd64"]
    flags += ["--toleration", "dedicated=batch:NoSchedule", "--toleration", "spot"]
    job = cli("submit", "kubernetes", *JOB, 1, "--image", "own", *flags).json
    text = (ROOT / "configs/clusters/kubernetes.toml").read_text()
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^# (?=\w+ = )", "", text))
    cluster = cluster_resource("c", Pods(**read_cluster_file(str(tmp_path / "all.toml")).options))["spec"]
    for pod in (job["spec"]["template"]["spec"], cluster["scheduler"]["spec"], cluster["worker"]["spec"]):
        assert pod["imagePullSecrets"] == [{"name": "registry"}]
        assert pod["nodeSelector"] == {"kubernetes.io/arch": "amd64"}
        assert pod["tolerations"] == [
            {"key": "dedicated", "operator": "Equal", "value": "batch", "effect": "NoSchedule"},
            {"key": "spot", "operator": "Exists"},
        ]


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--node-selector", "gpu", "KEY=VALUE"),
        ("--toleration", "spot:Never", "NoSchedule"),
        ("--toleration", "=x", "KEY[=VALUE][:EFFECT]"),
        ("--namespace", "a/b", "namespace"),
    ],
)
def test_mistakes_in_the_pods_options(cli, flag, value, message):
    outcome = cli("submit", "kubernetes", *JOB, 1, "--image", "own", flag, value)
    assert (outcome.status, message in outcome.err) == (2, True)


@pytest.mark.parametrize(("nodes", "command"), [(1, "run"), (4, "node")])
def test_a_batch_request_fits_botocores_model(cli, nodes, command):
    request = cli("submit", "aws-batch", *JOB, nodes, "--queue", "q", "--job-definition", "d").json
    validate_parameters(
        request, botocore.session.get_session().get_service_model("batch").operation_model("SubmitJob").input_shape
    )
    assert f'"command": ["{command}"' in json.dumps(request)


def test_slurm_scripts(cli, tmp_path):
    (tmp_path / "job").write_text(script := cli("submit", "slurm", *JOB, 2).out)
    assert "'s3://bucket/a $(HOME)'" in script
    for path in (tmp_path / "job", ROOT / "deploy/run.sbatch"):
        check("bash", "-n", path)
    assert read_cluster_file(str(ROOT / "configs/clusters/slurm.toml")).kind == "slurm"


def test_a_container_is_not_sent_local_paths(cli, images):
    assert "give a URL" in cli("submit", "kubernetes", images, "--out", "s3://bucket/store", "--image", "own").err
