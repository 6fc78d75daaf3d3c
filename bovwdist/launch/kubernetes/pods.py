"""What every pod has in common: the options of a cluster file, and of `submit`."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from bovwdist.launch.kubernetes.api import SECRET, Resource
from bovwdist.launch.security import SECRET_VARIABLE
from bovwdist.settings import Table

_TLS_KEY = "secret"


class Toleration(Table):
    """Kubernetes' fields, or a taint as kubectl writes it: KEY[=VALUE][:EFFECT]."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_taint(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if not (taint := re.fullmatch(r"(?P<key>[^=:]+)(=(?P<value>[^=:]*))?(:(?P<effect>.+))?", given)):
            raise ValueError("A toleration is KEY[=VALUE][:EFFECT]")
        return taint.groupdict() | {"operator": "Exists" if taint["value"] is None else "Equal"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("The operator Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("The operator Equal needs a key")
        return self

    def spec(self) -> Resource:
        """Return the toleration as a pod's spec has it."""
        return {to_camel(name): value for name, value in self.model_dump(exclude_none=True).items()}


class SecretReference(Table):
    """A Secret whose keys become environment variables. Given as a bare name, it must exist."""

    name: str
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Pods(Table):
    """The settings that all of a run's pods share."""

    image: str
    namespace: str = Field("default", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    cpus: int = Field(1, ge=1)
    memory: str = Field("4Gi", pattern=r"^\d+(\.\d+)?([KMGTPE]i|[kMGTPE]|[eE]\d+)?$")
    service_account: str = "default"
    env_from_secrets: list[SecretReference] = Field(default_factory=list)
    image_pull_secrets: list[str] = Field(default_factory=list)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)

    def spec(self, name: str, arguments: Sequence[str], tls_secret: str | None, **container: Any) -> Resource:
        """The spec of a pod without privileges, on a read-only file system.

        Parameters
        ----------
        name, arguments
            The container's name, and the bovwdist command that it runs.
        tls_secret
            The name of the Secret that holds the cluster's secret, if the pod joins a cluster.
        **container
            More fields of the container, such as `ports`.
        """
        reference = {"secretKeyRef": {"name": tls_secret, "key": _TLS_KEY}}
        defaults = {
            "name": name,
            "image": self.image,
            "args": [argument.replace("$", "$$") for argument in arguments],  # Kubernetes would expand $(NAME)
            "env": [{"name": SECRET_VARIABLE, "valueFrom": reference}] if tls_secret else [],
            "envFrom": [{"secretRef": secret.model_dump()} for secret in self.env_from_secrets],
            "resources": {
                "requests": {"cpu": str(self.cpus), "memory": self.memory},
                "limits": {"memory": self.memory},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",  # so that a pod's status says why it crashed
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        return {
            "serviceAccountName": self.service_account,
            "imagePullSecrets": [{"name": secret} for secret in self.image_pull_secrets],
            "nodeSelector": self.node_selector,
            "tolerations": [toleration.spec() for toleration in self.tolerations],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [defaults | container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }


def tls_secret_resource(name: str, namespace: str, secret: str) -> Resource:
    """Return the Secret from which a cluster's pods derive their TLS keys."""
    return SECRET.resource(name, namespace, stringData={_TLS_KEY: secret})
