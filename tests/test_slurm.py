"""A real Slurm of two nodes, in a network namespace of its own.

BOVWDIST_FULL_WAITS=1 runs these with Slurm's own walltimes, and with queues and tasks that last minutes.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from pictures import collection
from support import COMMAND, SMALL_FLAGS, lacking, started, tool, wait_for

import bovwdist

FULL_WAITS = bool(os.environ.get("BOVWDIST_FULL_WAITS"))
IMPATIENT = "from bovwdist.launch import autoscaler; autoscaler.IDLE_SECONDS = 2; from bovwdist.cli import main; main()"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=2 RealMemory=8000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=2 RealMemory=8000
PartitionName=p Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, inside, env, folder):
        self._inside, self._env, self._folder = inside, env, folder

    def start(self, *command, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return started([*self._inside, *command], self._env | env, cwd=self._folder, **pipes)

    def __call__(self, *command):
        with self.start(*command) as process:
            return output_of(process)

    def jobs(self, states="pending,running,completing"):
        return self("squeue", "--noheader", "--format=%A", f"--states={states}").split()

    @contextlib.contextmanager
    def held(self):
        self("scontrol", "update", "PartitionName=p", "State=DOWN")
        try:
            yield
        finally:
            self("scontrol", "update", "PartitionName=p", "State=UP")


def output_of(process):
    out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (0, False), err
    return out


@pytest.fixture(scope="module")
def slurm():
    ip, name = tool("ip"), f"bovwdist-{secrets.token_hex(3)}"
    if subprocess.run([ip, "netns", "add", name], capture_output=True).returncode:
        lacking("the right to make network namespaces")
    inside = [ip, "netns", "exec", name]
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, [ip, "netns", "delete", name])
        for step in (
            "link set lo up",
            "link add veth0 type veth peer name veth1",
            "addr add 10.99.0.1/24 dev veth0",
            "link set veth0 up",
            "link set veth1 up",
        ):
            subprocess.run([ip, "-n", name, *step.split()], check=True)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, since it holds sockets
        (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").write_bytes(secrets.token_bytes(64))
        env = {"SLURM_CONF": str(folder / "slurm.conf"), "HOME": str(folder)}
        env["PYTHONPATH"] = str(Path(__file__).parent)
        munge = [
            f"--{option}={folder}/{file}"
            for option, file in (
                ("key-file", "key"),
                ("socket", "munge.socket"),
                ("pid-file", "munge.pid"),
                ("seed-file", "seed"),
            )
        ]
        nodes = [["slurmd", "-D", "-N", node] for node in ("n1", "n2")]
        for daemon, *flags in (["munged", "-F", "--force", *munge], ["slurmctld", "-D"], *nodes):
            stack.enter_context(
                started([*inside, tool(daemon), *flags], env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            )
            wait_for((folder / "munge.socket").exists)
        slurm = Slurm(inside, env, folder)
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%D %t").split() == ["2", "idle"])
        yield slurm


def cluster_flags(folder, max_workers, **options):
    options = {"cores": 2, "memory": "2GB", "interface": "veth0"} | options
    lines = ['kind = "slurm"', "min_workers = 1", f"max_workers = {max_workers}", "[options]"]
    (folder / "cluster.toml").write_text("\n".join([*lines, *(f"{key} = {own!r}" for key, own in options.items())]))
    return ["--out", folder / "store", "--cluster", folder / "cluster.toml", "--json"]


def paced_flags(folder, seconds):
    features = f'kind = "paced:extractor"\noptions = {{ folder = "{folder}", seconds = {seconds} }}'
    (folder / "paced.toml").write_text(f"[features]\n{features}\n[vocabulary]\nwords = 4\npca = 0")
    return ["--config", folder / "paced.toml", "--labels", "none"]


def described(folder):
    """The job and the image of each call of the extractor."""
    return [line.split() for line in (folder / "described").read_text().splitlines()]


@pytest.mark.timeout(900)
def test_a_run_outlives_its_jobs_walltimes_and_repeats_no_task(slurm, tmp_path):
    walltime, per_class, seconds = ("00:01:00", 170, 0.75) if FULL_WAITS else ("00:00:04", 43, 0.2)
    flags = [*cluster_flags(tmp_path, 2, walltime=walltime), *paced_flags(tmp_path, seconds)]
    summary = json.loads(slurm(*COMMAND, "run", collection(tmp_path / "images", per_class), *flags))
    jobs, images = zip(*described(tmp_path), strict=True)
    print(f"{len(set(jobs))} jobs in {summary['seconds']} s")
    assert len(set(jobs)) >= 3
    assert len(images) == len(set(images)) == summary["images"]["ok"] == 3 * per_class
    assert slurm.jobs("timeout") == []
    wait_for(lambda: not slurm.jobs())


@pytest.mark.timeout(900)
def test_a_held_queue_a_cancelled_job_and_a_long_task(slurm, tmp_path):
    command = COMMAND if FULL_WAITS else [sys.executable, "-c", IMPATIENT]
    flags = [*cluster_flags(tmp_path, 5), *paced_flags(tmp_path, 0.2)]
    images, hold, held = collection(tmp_path / "images", 43), tmp_path / "hold", tmp_path / "held"
    with contextlib.ExitStack() as stack:
        with slurm.held():
            driver = stack.enter_context(slurm.start(*command, "run", images, *flags, BOVWDIST_WORKER_WAIT_SECONDS="6"))
            first = wait_for(slurm.jobs)[0]
            time.sleep(120 if FULL_WAITS else 8)
            assert first in slurm.jobs()
            slurm("scancel", first)
            wait_for(lambda: max(map(int, slurm.jobs()), default=0) > int(first))

        wait_for((tmp_path / "described").exists)
        slurm("scancel", *(cancelled := slurm.jobs()))
        wait_for(lambda: not set(cancelled) & set(slurm.jobs()))

        hold.touch()
        wait_for(lambda: len(slurm.jobs("running")) == 2)  # of two workers each, and never three
        long_job = wait_for(lambda: held.exists() and held.read_text())
        since = time.monotonic()
        wait_for(lambda: slurm.jobs() == [long_job], 200)  # the other is given up once it is idle
        time.sleep(max(0, 90 - (time.monotonic() - since)) * FULL_WAITS)
        calls = len(described(tmp_path))
        held.unlink()
        summary = json.loads(output_of(driver))

    assert len(described(tmp_path)) - calls < 9  # the rest of the long task, which did not start again
    assert [job for job, _ in described(tmp_path)[calls:] if job != long_job] == []
    assert summary["images"]["ok"] == 129
    assert all(worker["address"].startswith("tls://10.99.0.1") for worker in summary["workers"])
    assert "Some jobs ended while the run had their workers, and were replaced." in summary["notes"]
    wait_for(lambda: not slurm.jobs())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"python": "/no/python"}, "jobs keep ending before any"), ({"queue": "none"}, "Invalid partition name")],
)
def test_jobs_that_cannot_work_stop_the_run(slurm, images, tmp_path, options, message):
    with slurm.start(*COMMAND, "run", images, *cluster_flags(tmp_path, 2, **options)) as driver:
        assert (message in driver.communicate()[1], driver.returncode) == (True, 1)
    wait_for(lambda: not slurm.jobs())


def test_submit_detaches_and_the_job_finishes(slurm, images, tmp_path):
    store = tmp_path / "a store; with $odd 'name'"
    job = slurm(*COMMAND, "submit", "slurm", images, "--out", store, *SMALL_FLAGS, "--cpus", 2)
    assert job.strip().isdecimal()
    wait_for(lambda: not slurm.jobs())
    assert bovwdist.load(store).summary["results"][0]["accuracy"] == 1


def test_two_jobs_of_two_nodes_share_them(slurm, images, tmp_path):
    flags = [*SMALL_FLAGS, "--nodes", 2, "--cpus", 1, "--memory", 2]
    with slurm.held():
        jobs = [slurm(*COMMAND, "submit", "slurm", images, "--out", tmp_path / name, *flags).strip() for name in "ab"]
    wait_for(lambda: sorted(slurm.jobs("running")) == sorted(jobs))
    wait_for(lambda: not slurm.jobs(), 200)
    assert set(jobs) <= set(slurm.jobs("completed"))
    assert [bovwdist.load(tmp_path / name).summary["results"][0]["accuracy"] for name in "ab"] == [1, 1]
