"""Keeps a task's own environment when Paddock stands in for the sandbox type that it names.

Under `--sandbox paddock`, Inspect prefers a file that it discovers to the one that the task
names, and drops a config whose name it does not recognise. Either would run the task, and
score it, in an environment that is not its own.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.util import ComposeConfig, SandboxEnvironment, SandboxEnvironmentConfigType
from rich.markup import escape

from paddock._errors import PaddockConfigError

from ._config import CONFIG_FILES, K8S_DEFAULTS, K8S_FILES
from ._inspect_private import (
    PrerequisiteError,
    inspect_data_dir,
    register_sandbox_type,
    task_run_dir,
    unsupported,
)
from ._proxmox_schema import is_proxmox, proxmox_text

_FILE_TYPES = ("docker", "paddock", "proxmox")
_VALUES_FILES = ("values.yaml", "values.yml")
_PROXMOX_KEY = re.compile(rb"""^[{\s]*["']?(vms|sdn)_config["']?\s*:""", re.MULTILINE)


def files_to_discover(task: Any) -> list[str]:
    """The files for Inspect to look for, so that it ends up with the task's own config."""
    own = task.sandbox if isinstance(task, Task) else None
    if own is not None and own.type == "k8s" and own.config is None:
        found = (name for name in K8S_FILES if os.path.isfile(os.path.join(task_run_dir(task), name)))
        return [next(found, K8S_DEFAULTS)]
    if own is not None and (is_proxmox(own.config) or (own.type == "proxmox" and own.config is None)):
        return [_as_file(own.config or {})]
    if own is None or own.config is None:
        return list(CONFIG_FILES)
    if isinstance(own.config, ComposeConfig):
        _keep_on_proxmox(task, b"")
        return []  # when it finds nothing, Inspect passes the object on
    if isinstance(own.config, str) and (own.type in _FILE_TYPES or own.config.endswith(_VALUES_FILES)):
        for path in (os.path.join(task_run_dir(task), own.config), own.config):
            if os.path.isfile(path):
                _keep_on_proxmox(task, Path(path).read_bytes())
                return [os.path.abspath(path)]
        problem = f"there is no file {own.config}; check the path in the task"
    else:
        problem = f"its config is for the {own.type} sandbox; name a compose file with --sandbox paddock:FILE"
    raise PrerequisiteError(escape(f"paddock: task {task.name}: {problem}"))


def _as_file(config: object) -> str:
    """Write a Proxmox config to a file, since Inspect passes on no object but a ComposeConfig.

    The file stays, since a retry reads it again.
    """
    text = proxmox_text(config).encode()
    path = inspect_data_dir("paddock") / f"{hashlib.sha256(text).hexdigest()[:32]}.proxmox.yaml"
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_bytes(text)
    return str(draft.replace(path))


def _keep_on_proxmox(task: Task, config: bytes) -> None:
    """Refuse a Proxmox task's compose file, which might end up in containers. A Proxmox config cannot."""
    named = os.environ.get("PADDOCK_BACKEND") == "proxmox"
    if task.sandbox and task.sandbox.type == "proxmox" and not named and not _PROXMOX_KEY.search(config):
        problem = "it is written for virtual machines; set PADDOCK_BACKEND=proxmox, or leave out --sandbox"
        raise PrerequisiteError(escape(f"paddock: task {task.name}: {problem}"))


def check_sample(sample: Sample, config: SandboxEnvironmentConfigType | None) -> None:
    """Refuse a sample that Inspect has handed the task's config in place of its own."""
    own = sample.sandbox.config if sample.sandbox else None
    if isinstance(own, str):
        # Inspect may have put the task's folder in front of it.
        kept = isinstance(config, str) and f"/{Path(config)}".endswith(f"/{Path(own)}")
    else:
        kept = own is None or type(own) is type(config)
    if not kept:
        fix = "set PADDOCK_REPLACE=docker in place of --sandbox, or rename the file to end in -compose.yaml"
        if sample.sandbox and sample.sandbox.type == "proxmox":
            fix = "leave out --sandbox, or give the sample the type paddock"
        raise PaddockConfigError(
            f"Inspect dropped the config of sample {sample.id} ({own}) when it overrode the sandbox type; "
            + fix
        )


def replace_docker(provider: type[SandboxEnvironment]) -> None:
    """With PADDOCK_REPLACE=docker, serve that type too, so that nothing needs overriding."""
    wanted = os.environ.get("PADDOCK_REPLACE")
    if not wanted:
        return
    # Inspect ignores an Exception from a plugin's import, and would use Docker after all. So a wrong
    # value is refused when a task starts, and a failure to register ends the process.
    members: dict[str, Any] = {}
    if wanted != "docker":

        async def refuse(*_: object) -> None:
            raise PrerequisiteError(escape(f"PADDOCK_REPLACE is {wanted!r}; set it to docker, or unset it"))

        members["task_init"] = classmethod(refuse)
    if not register_sandbox_type(type(provider.__name__, (provider,), members), "inspect_ai/docker"):
        raise SystemExit(unsupported("PADDOCK_REPLACE cannot replace its Docker provider"))
