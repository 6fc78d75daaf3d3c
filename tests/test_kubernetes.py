"""`--cluster` and `submit`, with the shipped role, against the servers of kubernetes_servers.py."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys

import psutil
import pytest
from kubernetes_servers import IMAGE, ROOT, ControlPlane, Kubelet, Namespace, index_of
from support import SMALL_FLAGS, family, is_gone, kill, wait_for

import bovwdist

# The product's pauses, shortened.
IMPATIENT = """
import os
from bovwdist.launch import autoscaler
from bovwdist.launch.kubernetes import cluster, diagnosis
autoscaler.IDLE_SECONDS = diagnosis.SETTLING_SECONDS = 1
cluster.OPERATOR_SECONDS = int(os.environ.get("OPERATOR_SECONDS", 120))
"""
CLI = "from bovwdist.cli import main; main()"
# Keeps the cluster busy for as long as a file exists, and then idle until its input ends.
LOAD = """
import sys, time
from bovwdist.launch.connect import Placement, connect

def work(number, path):
    while os.path.exists(path):
        time.sleep(0.05)
    return number

with connect(Placement(cluster=sys.argv[1]), lambda note: print(note, file=sys.stderr)) as (client, _):
    futures = client.map(work, range(40), path=sys.argv[2])
    client.wait_for_workers(2)
    print("two workers", flush=True)
    print(sum(client.gather(futures)), flush=True)
    del futures
    sys.stdin.read()
"""
long_form = pytest.mark.skipif(
    not os.environ.get("BOVWDIST_LONG_KUBERNETES"), reason="BOVWDIST_LONG_KUBERNETES is not set"
)


class Site:
    """A namespace and its node, as a user with the shipped role meets them."""

    def __init__(self, stack, plane, folder, images, prefix="operated"):
        self.namespace = Namespace(plane, f"{prefix}-{secrets.token_hex(4)}")
        self.kubelet = stack.enter_context(Kubelet(self.namespace, folder))
        self._stack, self._plane, self.folder, self._images = stack, plane, folder, images
        (folder / "images").symlink_to(images)

    def python(self, program, *arguments, env=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", IMPATIENT + program, *arguments]
        stack, process = self._plane.started(command, "driver", env, **pipes)
        self._stack.push(stack)
        return process

    def cluster_file(self, max_workers=1, **options):
        """The shipped file, with these options in place of its own."""
        changes = {"min_workers": 1, "max_workers": max_workers, "cpus": 1, "namespace": self.namespace.name} | options
        lines = (ROOT / "configs/clusters/kubernetes.toml").read_text().splitlines()
        keys = [line.partition(" = ")[0] for line in lines]
        lines = [
            f"{key} = {json.dumps(changes[key])}" if key in changes else line
            for key, line in zip(keys, lines, strict=True)
        ]
        (path := self.folder / "cluster.toml").write_text("\n".join(lines))
        return path

    def run(self, env=None, **options):
        flags = ["--out", self.folder / "store", *SMALL_FLAGS, "--cluster", self.cluster_file(**options), "--json"]
        return self.python(CLI, "run", self._images, *flags, env=env)

    def submit(self, *flags, images="s3://bucket/images"):
        where = ["--image", IMAGE, "--namespace", self.namespace.name, "--cpus", 1]
        return self.python(
            CLI, "submit", "kubernetes", images, "--out", "s3://bucket/store", *SMALL_FLAGS, *where, *flags
        )

    def pods(self, word=""):
        return [pod for pod in self.namespace.items("pods") if word in name_of(pod)]

    def limit_pods(self, count):
        quota = {"metadata": {"name": "few"}, "spec": {"hard": {"pods": str(count)}}}
        self.namespace.request("POST", "resourcequotas", quota)
        wait_for(lambda: self.namespace.items("resourcequotas")[0]["status"].get("used"))

    def has_job_ended(self, outcome):
        conditions = self.namespace.items("jobs")[0]["status"].get("conditions", ())
        return any(condition["type"] == outcome for condition in conditions)

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.namespace.leftovers())
        wait_for(lambda: all(process.poll() is not None for process in list(self.kubelet.processes.values())))

    def assert_fails(self, process, status, *causes):
        error = process.communicate(timeout=120)[1]
        assert (process.returncode, [cause for cause in causes if cause not in error]) == (status, []), error
        assert "Traceback" not in error
        self.assert_nothing_is_left()


def name_of(pod):
    return pod["metadata"]["name"]


def is_worker(pod):
    return "-worker-" in name_of(pod)


@pytest.fixture(scope="module")
def bare_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start()
        yield plane


@pytest.fixture(scope="module")
def plane(bare_plane):
    bare_plane.install_operator()
    return bare_plane


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def site(stack, plane, tmp_path, images):
    return Site(stack, plane, tmp_path, images)


def test_a_missing_operator_is_named(stack, bare_plane, tmp_path, images):
    if bare_plane.request("GET", "/apis/kubernetes.dask.org").is_success:
        pytest.skip("must come before the tests that install the operator")
    driver = Site(stack, bare_plane, tmp_path, images).run()
    assert "the Dask operator is not installed" in driver.communicate(timeout=120)[1]
    assert driver.returncode == 2


def test_a_run_waits_for_capacity_and_leaves_nothing(site):
    site.kubelet.has_room = lambda pod: False
    driver = site.run()  # the storage Secret does not exist
    status = site.folder / "store/runs"
    wait_for(lambda: any("has had to wait for a node" in path.read_text() for path in status.rglob("*.json")))
    site.kubelet.has_room = lambda pod: True
    out, error = driver.communicate(timeout=200)
    assert driver.returncode == 0, error
    assert [worker["address"][:6] for worker in json.loads(out)["workers"]] == ["tls://"]
    assert json.loads(out)["results"][0]["accuracy"] == 1
    site.assert_nothing_is_left()
    [scheduler] = [name for name in site.kubelet.processes if "scheduler" in name]
    assert "handshake" not in site.kubelet.log(scheduler).lower()


def test_workers_scale_up_and_down_within_a_quota(site):
    site.limit_pods(3)
    (busy := site.folder / "busy").touch()
    driver = site.python(LOAD, site.cluster_file(max_workers=3), busy)
    assert driver.stdout.readline() == "two workers\n", driver.communicate()[1]
    assert "exceeded quota" in next(line for line in driver.stderr if line.startswith("Some workers could not start"))
    assert len(site.pods("-worker-")) == 2
    busy.unlink()
    assert driver.stdout.readline() == "780\n"
    wait_for(lambda: len(site.pods("-worker-")) == 1)
    error = driver.communicate(timeout=60)[1]
    assert driver.returncode == 0, error
    site.assert_nothing_is_left()


def test_ctrl_c_leaves_nothing(site):
    site.kubelet.has_room = lambda pod: not is_worker(pod)
    driver = site.run()
    wait_for(lambda: site.pods("-worker-"))
    driver.send_signal(signal.SIGINT)
    site.assert_fails(driver, 1, "Stopped")


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"env_from_secrets": ["keys"]}, 1, 'the scheduler cannot start: CreateContainerConfigError: secret "keys"'),
        pytest.param({"service_account": "nobody"}, 1, 'serviceaccount "nobody" not found', marks=long_form),
        pytest.param({"image": "mistyped"}, 1, 'pulling image "mistyped"', marks=long_form),
        pytest.param({"memory": "4GB"}, 2, "memory cannot be '4GB'", marks=long_form),
        pytest.param({"namespace": "default"}, 2, "the role bovwdist-driver", marks=long_form),
    ],
)
def test_a_scheduler_that_cannot_start_is_explained(site, options, status, cause):
    site.assert_fails(site.run(**options), status, cause)


def test_workers_beyond_a_quota_are_explained(site):
    site.limit_pods(1)
    site.assert_fails(site.run(), 1, "no worker can start", "exceeded quota: few")


@long_form
@pytest.mark.parametrize("command", ["scheduler", "worker"])
def test_a_crash_loop_is_explained(site, command):
    site.kubelet.arguments = lambda pod, arguments: [*arguments, "--odd"] if arguments[0] == command else arguments
    site.assert_fails(site.run(), 1, command, "keeps ending, with status 2", "No such option: --odd")


@long_form
def test_an_operator_that_does_not_act_is_named(stack, plane, tmp_path, images):
    site = Site(stack, plane, tmp_path, images, prefix="unwatched")
    site.assert_fails(site.run({"OPERATOR_SECONDS": "1"}), 1, "the Dask operator has made no pod")


@long_form
def test_a_refusal_that_the_operator_meets_is_passed_on(site):
    driver = site.run({"OPERATOR_SECONDS": "15"}, service_account="Not a name")
    site.assert_fails(driver, 1, "the Dask operator reports", "serviceAccountName")


@long_form
def test_a_worker_group_that_is_deleted_is_replaced(site):
    site.kubelet.has_room = lambda pod: not is_worker(pod)
    driver = site.run()
    [pod] = wait_for(lambda: site.pods("-worker-"))
    site.namespace.request("DELETE", f"daskworkergroups/{pod['metadata']['labels']['dask.org/workergroup-name']}")
    wait_for(lambda: site.pods("-w0001-"))
    site.kubelet.has_room = lambda pod: True
    assert json.loads(driver.communicate(timeout=200)[0])["results"][0]["accuracy"] == 1


@long_form
def test_a_missing_right_to_forward_ports_is_named(site):
    [role] = site.namespace.items("roles")
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["pods/portforward"]]
    site.namespace.request("PUT", "roles/bovwdist-driver", role)
    site.assert_fails(site.run(), 2, "pods/portforward", "the role bovwdist-driver")


@long_form
def test_a_lost_scheduler_ends_the_run(site):
    site.kubelet.has_room = lambda pod: not is_worker(pod)
    driver = site.run()
    wait_for(lambda: site.pods("-worker-"))
    site.namespace.request("DELETE", f"pods/{name_of(site.pods('-scheduler-')[0])}")
    site.assert_fails(driver, 1, "the connection to the scheduler was lost")


def test_a_job_that_cannot_start_is_explained_and_removed(site):
    site.assert_fails(site.submit("--nodes", 2, "--env-from", "keys"), 1, 'secret "keys" not found')
    site.namespace.request("DELETE", "serviceaccounts/bovwdist")
    site.assert_fails(site.submit(), 1, 'serviceaccount "bovwdist" not found')


def running_nodes(site, besides=()):
    """The two nodes' processes, main first, once each has workers that have started. The driver is paused."""

    def processes():
        pods = sorted(site.pods(), key=index_of)
        found = [site.kubelet.processes.get(name_of(pod)) for pod in pods]
        return {index_of(pod): node for pod, node in zip(pods, found, strict=True) if node and node not in besides}

    def driver():
        with contextlib.suppress(psutil.Error):
            return next((child for child in family(main) if child.cmdline()[3:4] == ["run"]), None)

    main = wait_for(lambda: processes().get("0"))
    (paused := wait_for(driver)).suspend()
    other = wait_for(lambda: processes().get("1"))
    [name] = [name for name, process in list(site.kubelet.processes.items()) if process is main]
    wait_for(lambda: site.kubelet.log(name).count("Register worker addr") >= 2)
    return main, other, paused


@pytest.mark.parametrize("fate", ["killed", pytest.param("evicted", marks=long_form)])
def test_a_job_outlives_its_first_node(site, fate):
    submission = site.submit("--nodes", 2)
    main, other, driver = running_nodes(site)
    assert submission.wait(60) == 0
    processes = family(main) + family(other)
    if fate == "killed":
        kill(family(main))
    else:
        driver.resume()
        [name] = [name_of(pod) for pod in site.pods() if index_of(pod) == "0"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        site.namespace.request("POST", f"pods/{name}/eviction", eviction)
    assert [main.wait(60), other.wait(60)] == [-signal.SIGKILL if fate == "killed" else 1, 75]
    wait_for(lambda: all(map(is_gone, processes)))

    main, other, driver = running_nodes(site, besides=(main, other))
    driver.resume()
    wait_for(lambda: site.has_job_ended("Complete"), 200)
    assert [main.wait(60), other.wait(60)] == [0, 0]
    assert site.namespace.items("jobs")[0]["status"].get("failed", 0) == (fate == "killed")
    summary = bovwdist.load(site.folder / "store").summary
    assert (len(summary["workers"]), summary["results"][0]["accuracy"]) == (2, 1)
    site.namespace.request("DELETE", f"jobs/{submission.stdout.read().strip()}?propagationPolicy=Background")
    site.assert_nothing_is_left()


@long_form
def test_a_mistake_fails_the_job_at_once(site):
    site.submit("--nodes", 2, images="s3://bucket/missing").wait(60)
    wait_for(lambda: site.has_job_ended("Failed"))
    assert len(site.kubelet.processes) == 2
