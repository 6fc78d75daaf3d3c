"""The `--cluster` file: which system starts the workers, how many, and that system's own options."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from bovwdist.errors import InputError
from bovwdist.inputs.toml_files import read_toml
from bovwdist.settings import Table, first_problem


class ClusterFile(Table):
    """A cluster file's settings. `options` go to dask-jobqueue, or describe Kubernetes' pods."""

    kind: Literal["slurm", "pbs", "sge", "lsf", "htcondor", "oar", "moab", "kubernetes"]
    min_workers: int = Field(1, ge=0)
    max_workers: int = Field(ge=1)
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_workers > self.max_workers:
            raise ValueError("min_workers is above max_workers")
        if fixed := sorted({"security", "protocol"} & self.options.keys()):
            raise ValueError(f"options.{fixed[0]} cannot be set: the cluster always uses mutual TLS")
        return self


def read_cluster_file(location: str) -> ClusterFile:
    """Read and check a cluster file. A mistake in it is an `InputError`."""
    with explaining(location):
        return ClusterFile.model_validate(read_toml(location))


@contextlib.contextmanager
def explaining(location: str) -> Iterator[None]:
    """Raise pydantic's first complaint as an `InputError` that names `location` and the setting."""
    try:
        yield
    except ValidationError as error:
        key, fault = first_problem(error)
        problem = f"{'.'.join(key)} {fault}" if key else fault
        raise InputError(f"{location}: {problem}") from None
