"""The guest passes requests to the server of Inspect's tools, in place of Inspect's own program."""

from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from .._inspect_private import tool_program
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

_SERVERS_METHODS = ("bash_session", "exec_remote_", "mcp_")
"""How the methods start that the program passes on unchanged."""


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    request = tool_program.request_in(command.cmd, command.input)
    if request and request["method"].startswith(_SERVERS_METHODS) and await SHORTCUT.usable():
        command = command.with_extra(shortcut="forward")
    return await send(command)


SHORTCUT = Shortcut("tool_requests", tool_program.require_known_build, _on_exec)
