"""The `paddock serve` process that owns a run's sandboxes."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from logging import getLogger
from typing import Any

import anyio

from ._errors import PaddockConfigError, PaddockFault, ServerError
from ._http import Client, Notify

logger = getLogger(__name__)


def program() -> str:
    """The path of the `paddock` command."""
    named = os.environ.get("PADDOCK_BIN")
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    found = shutil.which(named) if named else shutil.which("paddock", path=search)
    if found is None:
        raise PaddockConfigError(
            f"cannot find the program {named or 'paddock'}; install this package again with pip, "
            "or put the program on PATH or its path in PADDOCK_BIN"
        )
    return os.path.abspath(found)


def command_line(*args: str) -> str:
    """A shell command that reaches this run's sandboxes from any other shell."""
    names = ("PADDOCK_STATE_DIR", "XDG_STATE_HOME")
    settings = [f"{name}={os.path.abspath(os.environ[name])}" for name in names if os.environ.get(name)]
    return shlex.join([*(["env", *settings] if settings else []), program(), *args])


async def run_command(*args: str) -> str:
    """Run a `paddock` subcommand and return what it printed."""
    result = await anyio.run_process([program(), *args], check=False, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        raise PaddockFault(result.stderr.decode(errors="replace").strip())
    return result.stdout.decode()


class Server:
    """A child process that removes its sandboxes when this one ends, however it ends."""

    def __init__(self, pin_builds: bool = True) -> None:
        """With `pin_builds`, as an evaluation needs, editing a Dockerfile changes no later sandbox."""
        # The server's errors go to a file. A server that holds kept sandboxes outlives this process,
        # so with our own stderr it would keep the reader of that stream waiting.
        with tempfile.TemporaryFile() as errors:
            try:
                self.process = subprocess.Popen(
                    [program(), "serve", "--attached", *(["--pin-builds"] if pin_builds else [])],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,  # Ctrl-C is for Inspect, which then cleans up in order
                )
            except OSError as error:
                raise PaddockFault(f"cannot start {program()}: {error}") from error
            assert self.process.stdout
            with self.process.stdout:
                hello = self.process.stdout.readline()
            if not hello:
                self._close_stdin()
                self.process.wait()
                errors.seek(0)
                raise PaddockFault(f"the server did not start: {errors.read().decode(errors='replace')}")
        self.client = Client(json.loads(hello)["socket"])
        self.unremoved: dict[str, Callable[[], bool]] = {}
        """The sandboxes that Inspect has not cleaned up, each with a test of whether its sample is over."""

    def alive(self) -> bool:
        return self.process.poll() is None

    async def start(self, route: str, request: dict[str, Any], notify: Notify) -> Any:
        """Send a request that names a spec, and return its result."""
        try:
            body = json.dumps(request).encode()
            event = json.loads(await self.client.request("POST", route, body, notify))
            if "error" in event:
                raise ServerError(event["error"])
        except ServerError as error:
            raise error.starting() from None
        return event["result"]

    async def keep(self, sandbox: str) -> None:
        with contextlib.suppress(ServerError):  # it was removed by hand
            await self.client.request("POST", f"/v1/sandboxes/{sandbox}/keep")

    async def stop(self, keep: bool) -> list[dict[str, Any]]:
        """Remove the sandboxes, or keep them and return them."""
        try:
            for sandbox in list(self.unremoved):
                if keep:
                    await self.keep(sandbox)
                else:
                    await self.remove(sandbox)
            kept: list[dict[str, Any]] = json.loads(await self.client.request("POST", "/v1/release"))
        except (PaddockFault, ServerError):
            # The sandboxes died with the server, or it will try once more as it exits.
            kept = []
        finally:
            self.client.close()
            self._close_stdin()
        if not kept and await self._exit_code() != 0:
            await run_command("cleanup")
        return kept

    async def remove(self, sandbox: str) -> None:
        """Remove one sandbox. A failure does not undo a sample's work, and `stop` tries again."""
        self.unremoved.pop(sandbox, None)
        try:
            await self.client.request("DELETE", f"/v1/sandboxes/{sandbox}?wait=false")
        except (PaddockFault, ServerError) as error:
            logger.warning(f"paddock: removing sandbox {sandbox}: {error}")

    def _close_stdin(self) -> None:
        """Close the server's standard input, which tells it to exit unless it holds kept sandboxes."""
        assert self.process.stdin
        self.process.stdin.close()

    async def _exit_code(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return await anyio.to_thread.run_sync(self.process.wait, 150)
        return None
