"""The guest serves the ordinary calls of `text_editor`, for each of which Inspect would start its program."""

from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from .._inspect_private import tool_program
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    request = tool_program.request_in(command.cmd, command.input)
    if request and request["method"] == "text_editor" and await SHORTCUT.usable():
        command = command.with_extra(shortcut="edit")
    return await send(command)


SHORTCUT = Shortcut("editor", tool_program.require_known_build, _on_exec)
