"""Sends the archive of Inspect's sandbox tools to the server once for a run, and decompresses it there.

The box's own `tar` still unpacks it, as the same user and after the same checks of the directory.
"""

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio
from inspect_ai.util import ExecResult

from paddock._errors import PaddockFault, ServerError
from paddock._server import Server

from .._inspect_private.injection import UNPACK_PLAIN, check_unpacking, is_unpacking
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

# GNU tar then reads a mebibyte at a time, and not 10 KiB. Other tars ignore the variable.
_UNPACK_IN_LARGE_BLOCKS = f'TAR_OPTIONS="--blocking-factor=2048 ${{TAR_OPTIONS-}}" {UNPACK_PLAIN}'

# To a box on another machine, the larger plain archive may take longer than decompressing there does.
_LOCAL_BACKENDS = ("docker", "embedded")


@dataclass
class _Stored:
    """The archives that one server holds. Inspect has one for each architecture and C library."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    ids: dict[tuple[bytes, bool], str] = field(default_factory=dict)
    """By the compressed archive, and by whether the server has decompressed it."""


_stored: WeakKeyDictionary[Server, _Stored] = WeakKeyDictionary()


async def _store(server: Server, archive: bytes, gunzip: bool) -> str:
    """The id under which the server holds an archive. Only the first call for it sends it."""
    stored = _stored.setdefault(server, _Stored())
    async with stored.lock:
        # Comparing is several times faster than hashing.
        for key, known in stored.ids.items():
            if key == (archive, gunzip):
                return known
        reply = await server.client.request("POST", f"/v1/inputs?gunzip={gunzip}", archive)
        stored.ids[archive, gunzip] = json.loads(reply)["id"]
        return stored.ids[archive, gunzip]


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    archive = command.input
    if not (isinstance(archive, bytes) and is_unpacking(command.cmd) and await SHORTCUT.usable()):
        return await send(command)
    sandbox = box._paddock
    gunzip = sandbox.record["backend"] in _LOCAL_BACKENDS
    try:
        input_id = await _store(sandbox.server, archive, gunzip)
    except (PaddockFault, ServerError):  # the store is full, or the command will meet the same fault
        return await send(command)
    # If this fails, Inspect tries once more without gzip, and reports that failure as it always does.
    cmd = [*command.cmd[:-1], _UNPACK_IN_LARGE_BLOCKS] if gunzip else command.cmd
    return await send(replace(command, cmd=cmd, input=None).with_extra(stdin_id=input_id))


SHORTCUT = Shortcut("tools_archive", check_unpacking, _on_exec)
