"""Faster ways to the results that Inspect's tools and agents get anyway. Each module here is one."""

from functools import partial
from typing import TYPE_CHECKING

from inspect_ai.util import ExecResult

from . import (
    editor,
    remote_polls,
    service,
    service_files,
    tool_requests,
    tools_ahead,
    tools_archive,
    tools_check,
    tools_server,
)
from ._shortcut import Command, OnExec, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

__all__ = ["ALL", "Command", "Send", "Shortcut", "run"]

ALL: list[Shortcut] = [
    tools_ahead.SHORTCUT,  # first, so that no command passes it unseen
    tools_archive.SHORTCUT,
    tools_server.SHORTCUT,
    service.SHORTCUT,
    service_files.SHORTCUT,
    tools_check.SHORTCUT,
    editor.SHORTCUT,
    remote_polls.SHORTCUT,
    tool_requests.SHORTCUT,
]
"""Every shortcut, in the order in which they see a command."""


async def run(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    """Show a command to each shortcut on its way to `send`."""
    for shortcut in reversed(ALL):
        if shortcut.on_exec:
            send = partial(_step, shortcut.on_exec, box, send)
    return await send(command)


async def _step(on_exec: OnExec, box: "Box", send: Send, command: Command) -> ExecResult[str]:
    return await on_exec(box, command, send)
