"""Inspect's `sandbox_service`: its folders, and its loop of sleeping, looking and asking `until`."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import PurePosixPath
from types import FrameType
from typing import Any, Protocol, cast

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup
from inspect_ai.util import ExecResult, SandboxEnvironment, sandbox_service

from . import optional

SERVICES_DIR: str = optional("util._sandbox.service", "SERVICES_DIR") or "/var/tmp/sandbox-services"

_FOLDER_SCRIPT: str | None = optional("util._sandbox._framework_directory", "_SCRIPT")

_LAST_LOOK = "/"
"""An id that no request's file can have."""


def is_folder_script(cmd: Sequence[str]) -> bool:
    """Whether a command is the script with which Inspect checks, makes or writes to a folder of a service."""
    if len(cmd) < 10 or list(cmd[:4]) != ["/bin/sh", "-c", _FOLDER_SCRIPT, "sh"]:
        return False
    return PurePosixPath(cmd[8], cmd[9]).is_relative_to(SERVICES_DIR)


class Pacer(Protocol):
    """Decides when a service looks for requests."""

    async def sleep(self, interval: float) -> None:
        """Wait until the next round of the loop, for at most the polling interval."""

    def should_look(self) -> bool:
        """Whether this round lists the requests."""

    def should_read(self, name: str) -> bool:
        """Whether a request that was just listed is read now. If not, it stays in the folder."""


class ServiceLoop:
    """One running `sandbox_service`."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._service = service = variables["service"]
        self._look_and_log_errors = variables["safe_handle_requests"]
        self.tasks: TaskGroup = variables["tg"]
        """The tasks that are cancelled when the service ends."""
        sandbox = service._sandbox
        is_proxy = type(sandbox) is optional("util._sandbox.events", "SandboxEnvironmentProxy")
        self.sandbox: SandboxEnvironment = sandbox._sandbox if is_proxy else sandbox
        self.user: str | None = service._user
        self.folder: str = service._requests_dir
        self._pacer: Pacer | None = None

    def is_answering(self, name: str) -> bool:
        """Whether the request in a file has a handler running."""
        return name.removesuffix(".json") in self._service._in_flight

    def pace(self, pacer: Pacer) -> None:
        """Let `pacer` time this service's rounds from now on."""
        service = self._service
        look, read = service.handle_requests, service._handle_request

        async def look_if_needed(tasks: TaskGroup) -> None:
            if self._pacer is None or self._pacer.should_look():
                await look(tasks)

        async def read_if_ready(file: str) -> None:
            if self._pacer is None or self._pacer.should_read(PurePosixPath(file).name):
                await read(file)

        service.handle_requests = look_if_needed
        service._handle_request = read_if_ready
        self._pacer = pacer

    def _end(self) -> None:
        """Arrange for a last look, since Inspect always looks just before it finds that `until` holds."""
        if self._pacer:
            self._pacer = None
            self._service._in_flight.add(_LAST_LOOK)  # Inspect now sleeps while anything is in flight

    async def _sleep(self, interval: float) -> None:
        if self._pacer:
            await self._pacer.sleep(interval)
        elif _LAST_LOOK in self._service._in_flight:
            self._service._in_flight.remove(_LAST_LOOK)
            await self._look_and_log_errors(self.tasks)
        else:
            await anyio.sleep(interval)


class _Anyio:
    """Stands in for `anyio` in the module of `sandbox_service`. Only that function's own calls differ."""

    def __init__(self, on_start: Callable[[ServiceLoop], None]) -> None:
        self._on_start = on_start

    def __getattr__(self, name: str) -> Any:
        return getattr(anyio, name)

    def sleep(self, delay: float) -> Awaitable[None]:
        variables = _variables_of_service(sys._getframe(1))
        loop = _loop_of(variables) or self._start(variables)
        return loop._sleep(delay) if loop else anyio.sleep(delay)

    def move_on_after(self, *args: Any, **keywords: Any) -> anyio.CancelScope:
        """`sandbox_service` calls this when `until` holds, to bound its wait for the handlers."""
        if loop := _loop_of(_variables_of_service(sys._getframe(1))):
            loop._end()
        return anyio.move_on_after(*args, **keywords)

    def _start(self, variables: Mapping[str, Any]) -> ServiceLoop | None:
        try:
            loop = ServiceLoop(variables)
        except (KeyError, AttributeError):
            return None  # the caller is another function, or `check_loop` is about to fail
        variables["service"]._paddock_loop = loop
        self._on_start(loop)
        return loop


def _variables_of_service(frame: FrameType) -> Mapping[str, Any]:
    return frame.f_locals if frame.f_code is sandbox_service.__code__ else {}


def _loop_of(variables: Mapping[str, Any]) -> ServiceLoop | None:
    return getattr(variables.get("service"), "_paddock_loop", None)


def on_service_start(callback: Callable[[ServiceLoop], None]) -> None:
    """Show each service to `callback` before its first sleep."""
    sandbox_service.__globals__["anyio"] = _Anyio(callback)


class _Trial:
    """A sandbox with one request in it, and a pacer that skips a look, skips the request, and reads it."""

    def __init__(self) -> None:
        self.loop: ServiceLoop | None = None
        self.rounds = 0
        self.steps: list[str] = []

    def attach(self, loop: ServiceLoop) -> None:
        if cast(object, loop.sandbox) is self:
            self.loop = loop
            loop.pace(self)

    def until(self) -> bool:
        self.rounds += 1
        return self.rounds > 3

    async def sleep(self, interval: float) -> None:
        self.steps.append("sleep")
        await self._let_handler_end()

    async def _let_handler_end(self) -> None:
        while self.loop and self.loop.is_answering("a.json"):
            await anyio.lowlevel.checkpoint()

    def should_look(self) -> bool:
        return self.rounds > 1

    def should_read(self, name: str) -> bool:
        return name == "a.json" and self.steps.count("find") > 1

    def default_polling_interval(self) -> float:
        return 0

    async def exec(self, cmd: list[str], **options: object) -> ExecResult[str]:
        folder = self.loop.folder if self.loop else ""
        output = ""
        if cmd[-9:] == ["find", folder, "-maxdepth", "1", "-name", "*.json", "-type", "f", "-print0"]:
            if self.rounds > 3:
                await self._let_handler_end()
            output = "" if "method" in self.steps else f"{folder}/a.json\0"
            self.steps.append("find")
        elif cmd[-3:] == ["cat", "--", f"{folder}/a.json"]:
            output = '{"id": "a", "method": "method", "params": {}}'
        verified = optional("util._sandbox._framework_directory", "_VERIFIED_MARKER")
        return ExecResult(True, 0, output, f"{verified}\n")

    async def method(self) -> None:
        self.steps.append("method")


async def check_loop() -> None:
    """Raise an exception unless a pacer governs the installed Inspect's loop as `ServiceLoop` assumes."""
    module = sandbox_service.__globals__
    before = module["anyio"]
    trial = _Trial()
    on_service_start(trial.attach)
    try:
        sandbox = cast(SandboxEnvironment, trial)
        await sandbox_service("trial", [trial.method], trial.until, sandbox, requires_python=False)
    finally:
        module["anyio"] = before
    if trial.steps != ["sleep", "sleep", "find", "sleep", "find", "method", "find"]:
        raise RuntimeError(f"a service took the steps {trial.steps}")
