"""Paddock's sandboxes for any async Python program. It runs on asyncio and trio, and imports no Inspect.

async with paddock.Run() as run, run.sandbox(image="localhost/paddock-host") as sandbox:
    result = await sandbox.default.exec(["uname", "-a"])
"""

from ._box import Box, Result
from ._errors import BoxUnavailableError, CommandTimeoutError, PaddockConfigError, PaddockFault
from ._run import Run, Sandbox

__all__ = [
    "Box",
    "BoxUnavailableError",
    "CommandTimeoutError",
    "PaddockConfigError",
    "PaddockFault",
    "Result",
    "Run",
    "Sandbox",
]
