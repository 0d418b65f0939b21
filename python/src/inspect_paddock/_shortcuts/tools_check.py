"""The guest checks the folder of Inspect's program, in place of a shell before each use of a tool."""

from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from .._inspect_private import tool_program
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    if tool_program.is_installation_check(command.cmd) and await SHORTCUT.usable():
        command = command.with_extra(shortcut="verify")
    return await send(command)


SHORTCUT = Shortcut("tools_check", tool_program.require_known_scripts, _on_exec)
