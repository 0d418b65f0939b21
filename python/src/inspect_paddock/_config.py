"""Turns Inspect's sandbox config into a request for the server."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType
from pydantic import BaseModel, model_validator

from paddock._errors import PaddockConfigError

from ._inspect_private import sandbox_prebuilt
from ._proxmox_schema import ProxmoxSandboxEnvironmentConfig, is_proxmox, proxmox_text

CONFIG_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]
K8S_FILES = ["values.yaml", "helm-values.yaml", "compose.yaml", "docker-compose.yaml", "Dockerfile"]
K8S_DEFAULTS = os.path.join(os.path.dirname(__file__), "default-values.yaml")

DEFAULT_IMAGE = "python:3.12-bookworm"
"""What Inspect's Docker provider runs when there is no config."""

_METADATA = "SAMPLE_METADATA_"


class PaddockConfig(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """A file, an image or a Proxmox config, with settings that add to those under `x-paddock`."""

    version: Literal[1] = 1
    """The format of this object in Inspect's logs."""
    file: str | None = None
    """A config file or Dockerfile. Without it, `image` or `proxmox`, one is looked for in the current
    folder, which is the task's own while Inspect loads it."""
    image: str | None = None
    proxmox: ProxmoxSandboxEnvironmentConfig | None = None
    allow: Sequence[str] | None = None
    setup_allow: Sequence[str] | None = None
    profile: str | None = None
    tools: Sequence[str] | None = None
    commands: Sequence[Sequence[str]] | None = None
    warm: bool | None = None
    verify: bool | None = None
    """Probe the sandbox from inside before the first sample, and start none unless that passes."""
    targets: Sequence[str] | None = None
    """Further places that `verify` should find closed."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # Inspect groups samples by their config

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("image") or data.get("proxmox") is not None:
            return data
        file = data.get("file") or _discover(None)
        return data | ({"file": os.path.abspath(str(file))} if file else {"image": DEFAULT_IMAGE})


def _discover(config: SandboxEnvironmentConfigType | None) -> SandboxEnvironmentConfigType | None:
    """The config, or else a config file in the current directory, where Inspect's Docker provider also looks.

    Inspect has already looked in the task's directory.
    """
    return config if config is not None else next(filter(os.path.isfile, CONFIG_FILES), None)


def _text(config: SandboxEnvironmentConfigType | None) -> str:
    file = config.file if isinstance(config, PaddockConfig) else config
    try:
        return Path(file).read_text(errors="replace") if isinstance(file, str) else ""
    except OSError:
        return ""  # the server says what is wrong


def depends_on_sample(config: SandboxEnvironmentConfigType | None) -> bool:
    """Whether the config mentions a sample's metadata, so that it cannot be prepared for the whole task."""
    return _METADATA in _text(_discover(config))


def spec_request(config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]) -> dict[str, Any]:
    """The spec, with the folder and the environment as they are at this moment."""
    config = PaddockConfig.model_validate({"proxmox": config}) if is_proxmox(config) else _discover(config)
    env = dict(os.environ)
    text = _text(config)
    for key, value in metadata.items():
        if (name := _METADATA + key.replace(" ", "_").upper()) in text:
            env[name] = str(value)
    request: dict[str, Any] = {"dir": os.getcwd(), "env": env, "backend": env.get("PADDOCK_BACKEND", "")}
    request["prebuilt"] = sandbox_prebuilt()
    if config is None:
        request["image"] = DEFAULT_IMAGE
    elif isinstance(config, str):
        request["file"] = config
    elif isinstance(config, PaddockConfig):
        request |= config.model_dump(exclude={"version", "proxmox"}, exclude_none=True)
        if config.proxmox:
            request |= {"proxmox": proxmox_text(config.proxmox), "backend": request["backend"] or "proxmox"}
    elif isinstance(config, ComposeConfig):
        model = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        request["compose"] = json.dumps(model, indent=1, ensure_ascii=False)
    else:
        raise PaddockConfigError(
            "paddock takes a file, a PaddockConfig, a ComposeConfig or a ProxmoxSandboxEnvironmentConfig, "
            f"not a {type(config).__name__}"
        )
    return request


def backend_of_type(sandbox_type: str, backend: str) -> str:
    """The one backend that a sandbox type runs on, unless the user has named another."""
    if (named := os.environ.get("PADDOCK_BACKEND") or backend) != backend:
        advice = "unset it, or pass --sandbox paddock" if sandbox_type == "k8s" else "unset it"
        raise PaddockConfigError(
            f"the sandbox type is {sandbox_type}, but PADDOCK_BACKEND is {named}; {advice}"
        )
    return backend
