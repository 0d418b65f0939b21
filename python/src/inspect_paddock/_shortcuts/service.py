"""Wakes a `sandbox_service` when a request arrives, and spares it looking while there is none.

The guest only says when to look. Inspect's own commands still list, read and answer every request.
"""

import contextlib
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlencode
from weakref import WeakSet

import anyio
from inspect_ai.util import ExecResult

from paddock._errors import PaddockFault, ServerError

from .._inspect_private.service import SERVICES_DIR, ServiceLoop, check_loop, on_service_start
from ._shortcut import Command, Send, Shortcut

if TYPE_CHECKING:
    from .._box import Box

_FIRST_RETRY_SECONDS = 1.0
_LAST_RETRY_SECONDS = 60.0


class _Watcher:
    """Times the rounds of one service by what the guest reports of its folder.

    Rounds still come at Inspect's interval, so `until` is asked as often as ever. Such a round looks
    unless the guest vouches that there is nothing to find. A new request adds an early round.
    """

    def __init__(self, box: "Box", loop: ServiceLoop) -> None:
        self._box = box
        self._loop = loop
        self._complete: set[str] = set()
        """The requests that are written to their end."""
        self._unread: set[str] = set()
        """Those of them that Inspect has not yet read."""
        self._vouched = False
        """Whether the folder is being watched, and has no other requests."""
        self._arrival = anyio.Event()
        self._due: float | None = None
        """When the next regular round starts. Early rounds do not put it off."""
        self._arrived = self._early = False
        self._retry_seconds = _FIRST_RETRY_SECONDS

    async def sleep(self, interval: float) -> None:
        if self._due is None:
            self._due = anyio.current_time() + interval
        with anyio.CancelScope(deadline=self._due):
            await self._arrival.wait()
        self._arrived = self._arrival.is_set()
        self._early = self._arrived and anyio.current_time() < self._due
        if self._arrived:
            self._arrival = anyio.Event()
        if not self._early:
            self._due = None

    def should_look(self) -> bool:
        return self._arrived or not self._vouched or not all(map(self._loop.is_answering, self._complete))

    def should_read(self, name: str) -> bool:
        # An early round may list a request that is half written or just answered, and Inspect would warn.
        is_new = name in self._unread
        self._unread.discard(name)
        return is_new or not self._early

    async def watch(self) -> None:
        """Follow the folder until cancelled. An error is left for Inspect's next look to meet and report."""
        sandbox = self._box._paddock
        query = urlencode({"path": self._loop.folder, "user": self._loop.user or sandbox.default_user or ""})
        route = f"/v1/sandboxes/{sandbox.id}{self._box._route}/queue?{query}"
        while True:
            try:
                with contextlib.suppress(PaddockFault):
                    await sandbox.server.client.follow(route, self._update)
            except ServerError as error:
                if error.body["kind"] == "invalid":
                    return  # this backend or system cannot watch
            self._vouched = False
            await anyio.sleep(self._retry_seconds)
            self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)

    def _update(self, queue: dict[str, Any]) -> None:
        complete = set(queue.get("complete", []))
        if new := complete - self._complete:
            self._arrival.set()
        self._unread = (self._unread & complete) | new
        self._complete = complete
        self._vouched = not queue["incomplete"]
        self._retry_seconds = _FIRST_RETRY_SECONDS


_boxes: "WeakSet[Box]" = WeakSet()
"""The boxes in which a service has been set up while the shortcut was on."""


def _start_watching(loop: ServiceLoop) -> None:
    if loop.sandbox in _boxes:
        watcher = _Watcher(cast("Box", loop.sandbox), loop)
        loop.pace(watcher)
        loop.tasks.start_soon(watcher.watch)


async def _on_exec(box: "Box", command: Command, send: Send) -> ExecResult[str]:
    if SERVICES_DIR in command.cmd and await SHORTCUT.usable():
        _boxes.add(box)
        on_service_start(_start_watching)
    return await send(command)


SHORTCUT = Shortcut("service", check_loop, _on_exec)
