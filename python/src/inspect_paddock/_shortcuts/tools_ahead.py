"""Installs Inspect's sandbox tools during the model's first turn, if the task's last sample began with them.

Nothing can see the install before it is asked for. It is made only in a box in which no program is at work,
and every call waits for it. If the first call is not Inspect's search for its tools, it is removed again.
"""

import asyncio
import re
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from inspect_ai.util import ExecResult

from paddock._errors import PaddockFault
from paddock._server import Server

from .._inspect_private import injection
from .._phase import in_tool_call, trusted
from .._sandbox import Sandbox
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

_TIMEOUT_SECONDS = 600

# Fails unless an install in $1 would be unseen and could be removed. Prints when /var/tmp last changed.
_CHECK = """
[ -d /var/tmp ] && [ -w /var/tmp ] && [ ! -L /var ] && [ ! -L /var/tmp ] || exit
[ ! -e "$1" ] && [ ! -L "$1" ] && [ -z "${INSPECT_SANDBOX_TOOLS_DIR+set}" ] || exit
command -v rm >/dev/null && command -v sleep >/dev/null || exit
while read -r _ _ _ _ mount _; do
    case $mount in /var | /var/tmp) exit 1 ;; esac
done </proc/self/mountinfo || exit
for process in /proc/[0-9]*; do
    read -r name <"$process/comm" || exit
    case $name in pdck | .pdck | docker-init | sleep | tail) ;; *) [ "$process" = /proc/$$ ] || exit ;; esac
done
exec stat -c %y /var/tmp
"""

# Ends the tools' processes, removes the install in $1, and gives /var/tmp its time $2 again.
_REMOVE = """
for process in /proc/[0-9]*; do
    read -r name <"$process/comm" && [ "$name" = inspect-sandbox ] || continue
    kill -9 "${process#/proc/}"
    while [ -e "$process" ]; do sleep 0.01; done
done
rm -rf "$1" || exit
touch -m -d "$2" /var/tmp
exit 0
"""

_TIME = re.compile(r"[-+:. 0-9]{1,64}")

_installing: ContextVar[bool] = ContextVar("paddock_installing", default=False)


class _Install:
    """An install that no call has asked for yet."""

    def __init__(self, box: "Box") -> None:
        self._box = box
        self._wanted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run())

    async def settle(self, wanted: bool) -> None:
        """Wait until the install is complete or gone. The first caller decides which."""
        if not self._wanted.done():
            self._wanted.set_result(wanted)
        await asyncio.wait([self._task])  # a caller that is cancelled leaves the task running

    async def abandon(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        _installing.set(True)
        with trusted():
            if not (last_change := await self._check()):
                return
            if not (await self._install() and await self._wanted):
                await self._remove(last_change)

    async def _check(self) -> str | None:
        with suppress(Exception):  # the sample's own first call meets the same error
            if await injection.installs_as_root(self._box):
                result = await self._shell(_CHECK)
                if result.success and _TIME.fullmatch(last_change := result.stdout.strip()):
                    return last_change
        return None

    async def _install(self) -> bool:
        try:
            await injection.inject(self._box)
        except Exception:  # if the sample needs the tools, Inspect's own try reports the cause
            return False
        return True

    async def _remove(self, last_change: str) -> None:
        """A failure is a fault, since the agent has not acted yet and would find a changed box."""
        try:
            result = await self._shell(_REMOVE, last_change)
            if result.success:
                return
            problem = f"exit code {result.returncode}"
        except Exception as error:
            problem = str(error)
        self._box._paddock.fail(
            PaddockFault(
                f"sandbox fault: cannot remove the tools that were installed ahead of need ({problem}); "
                f"set PADDOCK_NO_SHORTCUTS={SHORTCUT.name}"
            )
        )

    async def _shell(self, script: str, *args: str) -> ExecResult[str]:
        cmd = ["/bin/sh", "-c", script, "sh", injection.DIRECTORY, *args]
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return await self._box.exec(cmd, cwd="/", env=env, user="root", timeout=_TIMEOUT_SECONDS)


@dataclass
class _History:
    """What a run has shown of the samples that have one task and one spec."""

    can_install: bool = False
    """Whether an install has succeeded, so that the box is known to have room for one."""
    needs_tools_first: bool = False
    """Whether the latest first call of a sample was a tool's search for Inspect's tools."""


_histories: WeakKeyDictionary[Server, dict[int, _History]] = WeakKeyDictionary()

_unused: WeakSet[Sandbox] = WeakSet()
"""The sandboxes that have had no call since their init."""

_installs: dict[Sandbox, _Install] = {}


def _history(sandbox: Sandbox) -> _History:
    return _histories.setdefault(sandbox.server, {}).setdefault(sandbox.kind, _History())


async def before_call(sandbox: Sandbox) -> None:
    """Wait until a sandbox is as the caller would find it on the ordinary path."""
    if _installing.get() or (sandbox not in _unused and sandbox not in _installs):
        return
    wanted = injection.in_detection()
    if sandbox in _unused:
        _unused.remove(sandbox)
        # Outside a tool call no turn of the model comes first, so there would be nothing to gain.
        _history(sandbox).needs_tools_first = wanted and in_tool_call() and await SHORTCUT.usable()
    if install := _installs.get(sandbox):
        await install.settle(wanted)
        _installs.pop(sandbox, None)


async def before_removal(sandbox: Sandbox) -> None:
    """Stop an install, which would otherwise take the sandbox's removal for a fault."""
    if sandbox in _unused:
        _unused.remove(sandbox)
        _history(sandbox).needs_tools_first = False
    if install := _installs.pop(sandbox, None):
        await install.abandon()


def _on_asyncio() -> bool:
    """Trio has no tasks that outlive their starter."""
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    sandbox = box._paddock
    await before_call(sandbox)
    result = await send(command)
    if result.success and injection.is_starting_server(command.cmd):
        _history(sandbox).can_install = True
    elif injection.is_ending_init(command.cmd) and injection.has_one_box() and _on_asyncio():
        history = _history(sandbox)
        if history.can_install and history.needs_tools_first:
            _installs[sandbox] = _Install(box)
        _unused.add(sandbox)
    return result


SHORTCUT = Shortcut("tools_ahead", injection.check_adoption, _on_exec)
