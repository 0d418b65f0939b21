"""The names of `k8s_sandbox`, served by Paddock. Write `from inspect_paddock.k8s import ...` in its place."""

import importlib.util
import os
from pathlib import Path
from typing import Any, Literal

from inspect_ai.util import ComposeConfig, SandboxEnvironment, SandboxEnvironmentConfigType
from pydantic import AliasChoices, BaseModel, Field

from paddock._errors import PaddockConfigError, PaddockFault

from ._config import K8S_DEFAULTS, K8S_FILES, backend_of_type, depends_on_sample, spec_request
from ._errors import ContainerRestartedError, StoppedFromOutside
from ._inspect_private import register_sandbox_type, sample_active
from ._provider import PaddockSandboxEnvironment

__all__ = [
    "ContainerRestartedError",
    "GetReturncodeError",
    "K8sError",
    "K8sSandboxEnvironment",
    "K8sSandboxEnvironmentConfig",
    "PodError",
    "PodReplacedError",
]

K8sError = PodError = GetReturncodeError = PaddockFault
PodReplacedError = StoppedFromOutside


class K8sSandboxEnvironmentConfig(BaseModel, frozen=True):
    """A chart or values file, and where to run it."""

    chart: str | None = None
    """A chart's folder. Without it, `values` is for the built-in chart, or is a compose file."""
    values: Path | None = None
    context: str | None = None
    default_user: str | None = None
    """Who runs a command when the caller names nobody."""
    restarted_container_behavior: Literal["warn", "raise"] = Field(
        "warn", validation_alias=AliasChoices("restarted_container_behavior", "restarted_container_behaviour")
    )
    """When a box stops from within, `warn` tells the model and `raise` ends the sample in an error."""
    max_pod_ops: int | None = None
    """It has no effect: a command takes neither a thread nor a request to the API server."""


def _is_compose(file: str) -> bool:
    name = os.path.basename(file)
    dockerfile = name.partition(".")[0] == "Dockerfile" or name.endswith(".Dockerfile")
    return dockerfile or name.endswith(("compose.yaml", "compose.yml"))


class K8sSandboxEnvironment(PaddockSandboxEnvironment):
    """The sandbox type `k8s`: Paddock on its Kubernetes backend, with that plugin's configs."""

    @classmethod
    def config_files(cls) -> list[str]:
        return list(K8S_FILES)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return (ComposeConfig if "services" in config else K8sSandboxEnvironmentConfig).model_validate(config)

    @classmethod
    def _depends_on_sample(cls, config: SandboxEnvironmentConfigType | None) -> bool:
        if not isinstance(config, K8sSandboxEnvironmentConfig):
            return depends_on_sample(config or K8S_DEFAULTS)
        files = [*Path(config.chart).rglob("*"), config.values] if config.chart else []
        mentioned = any(file and file.is_file() and b"sampleMetadata" in file.read_bytes() for file in files)
        return mentioned or depends_on_sample(str(config.values))

    @classmethod
    def _request(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        backend = backend_of_type("k8s", "kubernetes")
        cluster: dict[str, Any] = {"annotations": {"inspectTaskName": task_name}}
        if sample := sample_active():
            cluster["labels"] = {"inspectSampleUUID": sample.sample_uuid}
        if isinstance(config, K8sSandboxEnvironmentConfig):
            cluster |= config.model_dump(include={"chart", "context"}, exclude_none=True)
            config = str(config.values or "")
        if "chart" in cluster:
            if _is_compose(str(config)):
                raise PaddockConfigError(f"{config} is a compose file, and a chart takes values; remove one")
            cluster["metadata"] = {str(key): str(value) for key, value in metadata.items()}
        else:
            config = config or K8S_DEFAULTS
            cluster["values"] = isinstance(config, str) and not _is_compose(config)
        return spec_request(config, metadata) | {"backend": backend, "cluster": cluster}

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        boxes = await super().sample_init(task_name, config, metadata)
        if isinstance(config, K8sSandboxEnvironmentConfig):
            sandbox = next(iter(boxes.values())).as_type(cls)._paddock
            sandbox.default_user = config.default_user
            sandbox.stop_is_fault = config.restarted_container_behavior == "raise"
        return boxes


if importlib.util.find_spec("k8s_sandbox") is None:
    register_sandbox_type(K8sSandboxEnvironment, "inspect_paddock/k8s")
