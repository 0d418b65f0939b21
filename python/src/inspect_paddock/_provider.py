"""The lifecycle that Inspect drives."""

from typing import Any

import anyio
from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    Store,
    sandboxenv,
    store,
)
from pydantic import BaseModel
from rich.markup import escape

from paddock._errors import PaddockConfigError, PaddockFault
from paddock._server import run_command

from ._approver import limit_tools
from ._box import Box
from ._config import PaddockConfig, backend_of_type, depends_on_sample, spec_request
from ._evaluation import Evaluation
from ._inspect_private import PrerequisiteError, sample_active, setup_solvers, task_being_resolved
from ._override import check_sample, files_to_discover, replace_docker
from ._proxmox_schema import ProxmoxSandboxEnvironmentConfig, is_proxmox
from ._sandbox import Sandbox
from ._self_test import require_supported_inspect
from ._shortcuts import tools_ahead

_evaluation = Evaluation()


@sandboxenv(name="paddock")
class PaddockSandboxEnvironment(Box):
    """A box of a Paddock sandbox.

    It declares no default concurrency, since Inspect would then sleep before each sample.
    The server paces starts and bounds live sandboxes by memory.
    """

    @classmethod
    def config_files(cls) -> list[str]:
        # Inspect asks this while it resolves a task's sandbox, but does not pass the task.
        return files_to_discover(task_being_resolved())

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        if config.keys() & ProxmoxSandboxEnvironmentConfig.model_fields:
            return ProxmoxSandboxEnvironmentConfig.model_validate(config)
        return (ComposeConfig if "services" in config else PaddockConfig).model_validate(config)

    @classmethod
    def _depends_on_sample(cls, config: SandboxEnvironmentConfigType | None) -> bool:
        return depends_on_sample(config)

    @classmethod
    def _request(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        return spec_request(config, metadata)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        _evaluation.tasks += 1
        try:
            await require_supported_inspect()
            server = _evaluation.server()
            if not cls._depends_on_sample(config):
                await server.start("/v1/prepare", cls._request(task_name, config, {}), _evaluation.notify)
        except BaseException as error:
            # Inspect calls no task_cleanup after a failure here.
            _evaluation.tasks -= 1
            await _evaluation.finish(keep=False)
            if isinstance(error, PaddockConfigError | PaddockFault):
                raise PrerequisiteError(escape(f"paddock: {error}")) from None
            raise

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        _evaluation.tasks = max(_evaluation.tasks - 1, 0)
        await _evaluation.finish(keep=not cleanup)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        await require_supported_inspect()
        sample = sample_active()
        labels = {"task": task_name}
        provider: type[PaddockSandboxEnvironment] = cls
        if sample:
            if (own := sample.sample.sandbox) and own.type == "proxmox":
                # Under --sandbox paddock, Inspect drops the sample's type and its object.
                provider = ProxmoxSandboxEnvironment
                if is_proxmox(own.config):
                    config = own.config
            check_sample(sample.sample, config)
            labels |= {"sample": str(sample.sample.id), "epoch": str(sample.epoch)}
        server = _evaluation.server()
        request = provider._request(task_name, config, metadata)
        info = await server.start("/v1/sandboxes", request | {"labels": labels}, _evaluation.notify)
        server.unremoved[info["id"]] = lambda: sample is not None and sample.completed is not None
        sandbox = Sandbox(server, info, store() if sample else Store(), setup_solvers(), _evaluation.gaps)
        sandbox.kind = hash((task_name, repr(request)))
        try:
            await sandbox.publish()
            await limit_tools(info, sandbox)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await sandbox.remove()
            raise
        return cls._boxes(sandbox, info)

    @classmethod
    def _boxes(cls, sandbox: Sandbox, info: dict[str, Any]) -> dict[str, SandboxEnvironment]:
        # A service that did its job at start-up and exited is no place to run commands.
        running = info["boxes"][:1] + [box for box in info["boxes"][1:] if "ended" not in box]
        if info["backend"] != "proxmox":
            return {box["name"]: cls(sandbox, box["name"]) for box in running}
        vms: dict[str, SandboxEnvironment] = {
            box["name"]: ProxmoxSandboxEnvironment(sandbox, box["name"]) for box in running
        }
        # As under the proxmoxsandbox plugin, the first VM is "default", whatever other name it has.
        return vms if "default" in vms else {"default": vms[running[0]["name"]]} | vms

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        sandbox = next(iter(environments.values())).as_type(cls)._paddock
        with anyio.CancelScope(shield=True):
            await tools_ahead.before_removal(sandbox)
            await sandbox.remove()
        if sandbox.fault and not interrupted:
            raise sandbox.fault  # in case a solver or tool caught it

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        try:
            removed = await (run_command("down", "--", id) if id else run_command("cleanup", "--kept"))
        except (PaddockConfigError, PaddockFault) as error:
            raise PrerequisiteError(escape(str(error))) from None
        print(f"Removed: {' '.join(removed.split()) or 'nothing; there was no sandbox to clean up'}")


class ProxmoxSandboxEnvironment(PaddockSandboxEnvironment):
    """The sandbox type `proxmox`, and the class of every box on that backend."""

    @classmethod
    def config_files(cls) -> list[str]:
        return []

    @classmethod
    def _depends_on_sample(cls, config: SandboxEnvironmentConfigType | None) -> bool:
        return config is not None and depends_on_sample(config)

    @classmethod
    def _request(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        backend = backend_of_type("proxmox", "proxmox")
        return spec_request(config or ProxmoxSandboxEnvironmentConfig(), metadata) | {"backend": backend}


replace_docker(PaddockSandboxEnvironment)
