"""Turns Inspect's sandbox config into a request for the server."""

import json
import os
from pathlib import Path
from typing import Any

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType
from inspect_ai.util._sandbox.environment import sandbox_prebuilt

from ._errors import PaddockConfigError

CONFIG_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

DEFAULT_IMAGE = "python:3.12-bookworm"
"""What Inspect's Docker provider runs when there is no config."""

_METADATA = "SAMPLE_METADATA_"


def _discover(config: SandboxEnvironmentConfigType | None) -> SandboxEnvironmentConfigType | None:
    """Inspect has looked in the task's folder. Its Docker provider also looks in the current one."""
    return config if config is not None else next(filter(os.path.isfile, CONFIG_FILES), None)


def _text(config: SandboxEnvironmentConfigType | None) -> str:
    try:
        return Path(config).read_text(errors="replace") if isinstance(config, str) else ""
    except OSError:
        return ""  # the server says what is wrong


def depends_on_sample(config: SandboxEnvironmentConfigType | None) -> bool:
    return _METADATA in _text(_discover(config))


def spec_request(config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]) -> dict[str, Any]:
    """The spec, with the folder and the environment as they are at this moment."""
    config = _discover(config)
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
    elif isinstance(config, ComposeConfig):
        model = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        request["compose"] = json.dumps(model, indent=1, ensure_ascii=False)
    else:
        raise PaddockConfigError(
            f"the paddock sandbox takes a compose file or a ComposeConfig, not a {type(config).__name__}"
        )
    return request
