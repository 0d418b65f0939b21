"""Has the guest start the server of Inspect's sandbox tools, without loading Inspect's launcher first."""

from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from .._inspect_private import injection, tool_program
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    if injection.is_starting_server(command.cmd) and await SHORTCUT.usable():
        command = command.with_extra(shortcut="start-server")
    return await send(command)


SHORTCUT = Shortcut("tools_server", tool_program.require_known_build, _on_exec)
