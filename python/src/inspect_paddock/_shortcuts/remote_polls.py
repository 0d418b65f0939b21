"""A poll of `exec_remote` is held until its job prints or ends, since Inspect sleeps after an empty one."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import anyio
from inspect_ai.util import ExecResult, SandboxUnavailableError

from .._inspect_private import tool_program
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

_ROUND = 5.0
"""The seconds for which Inspect's server holds one request, which is as long as Inspect would sleep.

Output that comes back with a write to the job's input waits for the end of the round, so it is never later.
"""

_MIN_PERIOD = 0.05
"""The seconds between polls of a job that prints all the time, which Inspect would poll without a pause."""

_NO_NEWS: dict[str, Any] = {"state": "running", "exit_code": None, "chunks": []}


@dataclass(eq=False)
class _Hold:
    """A poll that is being held."""

    box: "Box"
    pid: object
    interrupted: bool = False
    """Whether another request about the job has given Inspect something to act on."""


_holds: set[_Hold] = set()


def _result(reply: ExecResult[str]) -> dict[str, Any]:
    """The result in a JSON-RPC reply. It is empty if the request failed."""
    try:
        result = json.loads(reply.stdout)["result"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    return result if reply.success and isinstance(result, dict) else {}


def _waiting(command: Command, request: dict[str, Any], seconds: float) -> Command:
    """The same poll, which Inspect's server answers after this long at the latest."""
    return replace(command, input=json.dumps(request | {"params": request["params"] | {"wait": seconds}}))


async def _hold(hold: _Hold, command: Command, request: dict[str, Any], send: Send) -> ExecResult[str]:
    """Poll until there is news. The server keeps output until it is acknowledged, so none is lost."""
    forwarded = False

    def note(reply: Mapping[str, Any]) -> None:
        nonlocal forwarded
        forwarded = reply.get("took_shortcut", False)

    async def poll(command: Command) -> ExecResult[str]:
        earliest = anyio.current_time() + _MIN_PERIOD
        reply = await send(replace(command, on_reply=note))
        if _result(reply).get("state") == "running":
            await anyio.sleep_until(earliest)
        return reply

    seconds = min(_ROUND, command.timeout / 2) if command.timeout else _ROUND
    reply = await poll(command)
    # Holding a request that the guest does not pass on would keep Inspect's program in the box's memory.
    while forwarded and not hold.interrupted and _result(reply) == _NO_NEWS:
        with contextlib.suppress(SandboxUnavailableError):
            reply = await poll(_waiting(command, request, seconds))
            if _result(reply):
                continue
        # Inspect would have slept through whatever broke that request, and polled afterwards.
        reply = await poll(_waiting(command, request, 0))
    return reply


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    request = tool_program.request_in(command.cmd, command.input)
    if not request or not request["method"].startswith("exec_remote_") or not await SHORTCUT.usable():
        return await send(command)
    pid = request.get("params", {}).get("pid")
    if request["method"] == "exec_remote_poll" and pid:
        hold = _Hold(box, pid)
        _holds.add(hold)
        try:
            return await _hold(hold, command, request, send)
        finally:
            _holds.remove(hold)
    has_news = True
    try:
        reply = await send(command)
        has_news = request["method"] == "exec_remote_kill" or _result(reply) != {"chunks": []}
        return reply
    finally:
        for hold in _holds:
            hold.interrupted |= has_news and hold.box is box and hold.pid == pid


SHORTCUT = Shortcut("remote_polls", tool_program.require_known_build, _on_exec)
