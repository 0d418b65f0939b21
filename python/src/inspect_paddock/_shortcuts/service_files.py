"""The guest makes the folders of a `sandbox_service` and writes its responses, in place of a shell script."""

from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from .._inspect_private import tool_program
from .._inspect_private.service import is_folder_script
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    if is_folder_script(command.cmd) and await SHORTCUT.usable():
        command = command.with_extra(shortcut="folder")
    return await send(command)


SHORTCUT = Shortcut("service_files", tool_program.require_known_scripts, _on_exec)
