"""Commands that start the parts of a cluster, or hand a run to a batch system."""

import enum
import shlex
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from bovwdist.cli import options as o
from bovwdist.errors import InputError

commands = typer.Typer()
Port = Annotated[int, Option(metavar="N", min=0, max=65535)]


class Target(enum.StrEnum):
    """The batch systems that `submit` knows."""

    SLURM = "slurm"
    KUBERNETES = "kubernetes"
    AWS_BATCH = "aws-batch"


@commands.command()
def submit(
    target: Annotated[Target, Argument()],
    images: o.Images,
    out: o.Out,
    config: o.ConfigOption = None,
    settings: o.Settings = None,
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    group_column: o.GroupColumn = None,
    group_pattern: o.GroupPattern = None,
    nodes: Annotated[int, Option(min=1)] = 1,
    cpus: Annotated[int, Option(min=1, help="For each node; each is a worker.")] = 8,
    memory: Annotated[
        int | None, Option(metavar="GB", min=1, help="For each node. By default 2 per CPU, and 2 more.")
    ] = None,
    hours: Annotated[int, Option(min=1, help="The job's time limit. Submitting again resumes.")] = 24,
    queue: Annotated[str | None, Option(help="Slurm's partition, or the job queue of AWS Batch.")] = None,
    job_definition: Annotated[
        str | None, Option(help="AWS Batch: a stack's output from deploy/aws-batch.yaml.")
    ] = None,
    image: Annotated[str | None, Option(help="Kubernetes: the container image.")] = None,
    namespace: Annotated[str, Option(help="Kubernetes.")] = "default",
    env_from: Annotated[list[str] | None, Option(metavar="SECRET", help="Kubernetes: a Secret of variables.")] = None,
    pull_secret: Annotated[
        list[str] | None, Option(metavar="SECRET", help="Kubernetes: a Secret for the image's registry.")
    ] = None,
    node_selector: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Kubernetes: a label that the nodes must have.")
    ] = None,
    toleration: Annotated[
        list[str] | None, Option(metavar="KEY[=VALUE][:EFFECT]", help="Kubernetes: a taint that the nodes may have.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the job, and submit nothing.")] = False,
) -> None:
    """Send a run to Slurm, Kubernetes or AWS Batch, and detach."""
    from bovwdist.cli.terminal import say, tell
    from bovwdist.config.loading import load_config, presets
    from bovwdist.inputs.labels.schemes import is_scheme
    from bovwdist.launch import submission
    from bovwdist.launch.cluster_file import explaining
    from bovwdist.launch.kubernetes.pods import Pods
    from bovwdist.storage import files

    def job_url(location: str) -> str:
        """Return the URL at which the job will find a location. Only the store need not exist yet."""
        url = files.absolute(location)
        if files.is_local(url):
            if target != Target.SLURM:
                raise InputError(f"a job in a container cannot see {url}; give a URL in object storage")
            if location != out and not files.exists(url):
                raise InputError(f"{url} does not exist")
        return url

    arguments = [*map(job_url, images), "--out", job_url(out)]
    if config:
        arguments += ["--config", config if config in presets() else job_url(config)]
    if labels:
        arguments += ["--labels", labels if is_scheme(labels) else job_url(labels)]
    named = {
        "--label-column": label_column,
        "--path-column": path_column,
        "--group-column": group_column,
        "--group-pattern": group_pattern,
    }
    arguments += [f"{option}={value}" for option, value in named.items() if value]
    for setting in settings or ():
        arguments += ["--set", setting]

    # Find mistakes before the job waits in a queue. Plug-ins are not imported, since only the job may have them.
    load_config(config, settings or (), allowed=())

    memory = memory or 2 * cpus + 2
    pods = None
    if image:
        options = {
            "image": image,
            "namespace": namespace,
            "cpus": cpus,
            "memory": f"{memory}Gi",
            "service_account": "bovwdist",
            "env_from_secrets": env_from or [],
            "image_pull_secrets": pull_secret or [],
            "node_selector": dict(map(_node_label, node_selector or ())),
            "tolerations": toleration or [],
        }
        with explaining("the pods' options"):
            pods = Pods.model_validate(options)
    job = submission.Submission(arguments, nodes, cpus, memory, hours, queue, job_definition, pods)
    if dry_run:
        rendered = submission.render(target, job, tell)
        sys.stdout.buffer.write(rendered.encode(errors="surrogateescape"))  # a path may not be UTF-8
        return
    say(submission.submit(target, job, tell))
    tell(f"Once it has started, follow it with: bovwdist status {shlex.quote(files.absolute(out))}")


def _node_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"--node-selector takes KEY=VALUE, not {text!r}")
    return key, value


@commands.command()
def scheduler(
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback requires TLS.")] = "127.0.0.1",
    port: Port = 8786,
) -> None:
    """Start a Dask scheduler. It uses mutual TLS if BOVWDIST_CLUSTER_SECRET is set."""
    from bovwdist.launch.services import serve_scheduler

    serve_scheduler(host, port)


@commands.command()
def worker(
    address: Annotated[str, Argument(metavar="ADDRESS", help="The scheduler's.")],
    workers: o.Workers = None,
    name: Annotated[str | None, Option(help="As the dashboard shows it.")] = None,
) -> None:
    """Join this machine's cores to a scheduler."""
    from bovwdist.launch.services import serve_workers

    serve_workers(address, workers, name)


@commands.command(hidden=True)
def node(
    arguments: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where the scheduler listens.")] = "0.0.0.0",
    port: Annotated[int | None, Option(metavar="N", min=1, max=65535, help="By default, the job's own.")] = None,
    workers: o.Workers = None,
) -> None:
    """Be one node of a job from `submit`."""
    from bovwdist.cli.terminal import tell
    from bovwdist.launch.node import MAIN_NODE_LOST, MainNodeLost, run_node

    try:
        status = run_node(arguments, host, port, workers)
    except MainNodeLost as error:
        tell(f"Error: {error}")
        status = MAIN_NODE_LOST
    raise typer.Exit(status)
