"""The lifetimes of a run and its sandboxes."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from logging import INFO, WARNING, getLogger
from typing import Any

import anyio

from ._box import Box
from ._errors import PaddockConfigError
from ._server import Server

logger = getLogger("paddock")


@dataclass(frozen=True)
class Sandbox:
    """One running copy of a spec."""

    id: str
    backend: str
    profile: str
    """The isolation that holds, such as T0.H1.N2."""
    tools: Sequence[str]
    """At T1, the tools that a model may call. Rejecting the others is the caller's job."""
    default: Box
    boxes: Mapping[str, Box]


async def _log(notice: dict[str, Any]) -> None:
    if notice["kind"] != "progress":
        logger.log(INFO if notice["kind"] == "info" else WARNING, "paddock: %s", notice["text"])


class Run:
    """Owns sandboxes, and one audit log. They are removed when it ends, even if this process is killed."""

    def __init__(self) -> None:
        self._server: Server | None = None

    async def __aenter__(self) -> "Run":
        if self._server:
            raise RuntimeError("this run is already open")
        self._server = await anyio.to_thread.run_sync(lambda: Server(pin_builds=False))
        return self

    async def __aexit__(self, *_: object) -> None:
        server, self._server = self._server, None
        if server:
            with anyio.CancelScope(shield=True):
                await server.stop(keep=False)

    @asynccontextmanager
    async def sandbox(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        image: str | None = None,
        profile: str | None = None,
        allow: Sequence[str] | None = None,
        backend: str | None = None,
    ) -> AsyncIterator[Sandbox]:
        """Start a sandbox from a compose, values or Proxmox file, a Dockerfile, or an image.

        An image has no network but for `allow`. The rest are as the flags of `paddock run`.
        """
        if (server := self._server) is None:
            raise RuntimeError('the run is not open; use "async with paddock.Run() as run"')
        if (file is None) == (image is None):
            raise PaddockConfigError("give either a file or an image")
        if isinstance(allow, str):
            raise PaddockConfigError('give allow as a list, such as ["packages.example"]')
        request = {
            "file": file and os.fspath(file),
            "image": image,
            "profile": profile,
            "allow": None if allow is None else list(allow),
            "backend": backend or os.environ.get("PADDOCK_BACKEND"),
            "dir": os.getcwd(),
            "env": dict(os.environ),
        }
        info = await server.start("/v1/sandboxes", request, _log)
        boxes = {box["name"]: Box(server.client, info["id"], box["name"]) for box in info["boxes"]}
        default = next(iter(boxes.values()))
        try:
            yield Sandbox(info["id"], info["backend"], info["profile"], info.get("tools", []), default, boxes)
        finally:
            with anyio.CancelScope(shield=True):
                await server.remove(info["id"])
