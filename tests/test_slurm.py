"""A real Slurm of one node, in a network namespace of its own."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import COMMAND, SMALL_FLAGS, lacking, started, tool, wait_for

import bovwdist

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=p Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def on_slurm():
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
        munge = [
            f"--{option}={folder}/{file}"
            for option, file in (
                ("key-file", "key"),
                ("socket", "munge.socket"),
                ("pid-file", "munge.pid"),
                ("seed-file", "seed"),
            )
        ]
        for daemon, *flags in (["munged", "-F", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.enter_context(
                started([*inside, tool(daemon), *flags], env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            )
            wait_for((folder / "munge.socket").exists)

        def run(*command):
            done = subprocess.run(
                [*inside, *map(str, command)], env=os.environ | env, cwd=folder, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        wait_for(lambda: "idle" in run("sinfo"))
        yield run


def test_a_run_starts_its_own_workers_over_tls(on_slurm, images, tmp_path):
    text = (
        'kind = "slurm"\nmin_workers = 0\nmax_workers = 2\n[options]\ncores = 1\nmemory = "2GB"\ninterface = "veth0"\n'
    )
    (tmp_path / "cluster.toml").write_text(text)
    flags = ["--out", tmp_path / "store", *SMALL_FLAGS, "--cluster", tmp_path / "cluster.toml", "--json"]
    summary = json.loads(on_slurm(*COMMAND, "run", images, *flags))
    assert summary["results"][0]["accuracy"] == 1
    assert summary["workers"][0]["address"].startswith("tls://10.99.0.1")
    wait_for(lambda: not on_slurm("squeue", "--noheader"))


def test_submit_detaches_and_the_job_finishes(on_slurm, images, tmp_path):
    store = tmp_path / "a store; with $odd 'name'"
    job = on_slurm(*COMMAND, "submit", "slurm", images, "--out", store, *SMALL_FLAGS, "--cpus", 2)
    assert job.strip().isdecimal()
    wait_for(lambda: not on_slurm("squeue", "--noheader"))
    assert bovwdist.load(store).summary["results"][0]["accuracy"] == 1
