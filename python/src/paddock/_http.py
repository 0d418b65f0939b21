"""HTTP on a Unix socket, for asyncio and trio.

A general client costs more for each request than the command does. This one also
holds plain sockets, which belong to no event loop and so outlive one.
"""

import contextlib
import functools
import io
import json
import re
import resource
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
import httptools

from . import _socket
from ._errors import PaddockFault, ServerError
from ._memory import prefer_huge_pages
from ._multiplex import Multiplexer

Notify = Callable[[dict[str, Any]], Awaitable[None]]
OnData = Callable[[bytes], Awaitable[None]]

_LARGE = 1 << 20
_MAX_IDLE = 64
_MAX_CONNECTIONS = 256
_MAX_TRANSFERS = 32
_TARGET = re.compile(r"/[!-~]*")


class _Response:
    """What the parser has found so far."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0
        self.in_body = self.complete = self.closes = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"Content-Length":
            self.size = int(value)
        elif name == b"Connection":
            self.closes = value == b"close"

    def on_body(self, part: bytes) -> None:
        self.in_body = True
        self.parts.append(part)

    def on_message_complete(self) -> None:
        self.complete = True


class _Connection:
    """A connection that serves one request at a time."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected

    async def receive(self, on_data: OnData) -> tuple[int, bool]:
        """Return the status, and whether the connection can serve again."""
        response = _Response()
        parser = httptools.HttpResponseParser(response)
        while not response.complete:
            parser.feed_data(await _socket.receive(self.socket))
            if response.in_body and response.size > _LARGE:
                await on_data(await self._receive_large(b"".join(response.parts), response.size))
                break
            while response.parts:
                await on_data(response.parts.pop(0))
        return parser.get_status_code(), not response.closes

    async def _receive_large(self, start: bytes, size: int) -> bytes:
        """Read the rest of a body straight into place."""
        body = io.BytesIO(bytes(size))
        filled = body.write(start)
        with body.getbuffer() as view:
            prefer_huge_pages(view)
            while filled < size:
                await anyio.wait_readable(self.socket)
                with contextlib.suppress(BlockingIOError):
                    if not (count := self.socket.recv_into(view[filled:])):
                        raise ConnectionError("the connection closed")
                    filled += count
        return body.getvalue()

    async def cancel(self) -> None:
        """Tell the server to stop, and wait until it has ended what the request started."""
        with anyio.move_on_after(_socket.CANCEL_SECONDS, shield=True), contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while True:
                await anyio.wait_readable(self.socket)
                if not self.socket.recv(1 << 18):
                    return


class _Queue:
    """The transfers of one box."""

    def __init__(self) -> None:
        self.length = 0

    @functools.cached_property
    def slots(self) -> anyio.Semaphore:
        """For those that find another under way. A lone transfer is faster without them."""
        return anyio.Semaphore(_MAX_TRANSFERS - 1, fast_acquire=True)


def _connection_limit() -> int:
    """Leave most of the process's file descriptors to the program that uses this package."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MAX_CONNECTIONS if soft == resource.RLIM_INFINITY else min(soft // 16, _MAX_CONNECTIONS)


def _head(method: str, target: str, size: int, events: bool) -> bytes:
    if not _TARGET.fullmatch(target):
        raise PaddockFault(f"sandbox fault: {target!r} is not a route")
    accept = "Accept: application/x-ndjson\r\n" if events else ""
    return f"{method} {target} HTTP/1.1\r\nHost: paddock\r\nContent-Length: {size}\r\n{accept}\r\n".encode()


class Client:
    """Sends each request once. Any trouble on the way is a `PaddockFault`.

    A request has a connection to itself while there are few. Further ones share one, so that
    any number can be under way. Only file transfers ever wait, and only for those of the same box.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[_Connection] = []
        self._limit = _connection_limit()
        self._busy = 0
        # Multiplexers and queues are keyed by thread, since each thread has an event loop of its own.
        self._shared: dict[int, Multiplexer] = {}
        self._queues: dict[tuple[int, str], _Queue] = {}

    def close(self) -> None:
        while self._idle:
            self._idle.pop().socket.close()

    async def request(
        self, method: str, target: str, body: bytes = b"", notify: Notify | None = None
    ) -> bytes:
        """Return the response's body or, with `notify`, the last of its events."""
        chunks: list[bytes] = []

        async def on_data(data: bytes) -> None:
            chunks.append(data)
            if notify:
                *lines, rest = b"".join(chunks).split(b"\n")
                chunks[:] = [line for line in lines if not line.startswith(b'{"notice"')] + [rest]
                for line in lines:
                    if notice := json.loads(line).get("notice"):
                        await notify(notice)

        head = _head(method, target, len(body), events=notify is not None)
        box, is_transfer, _ = target.partition("/file?")
        async with self._transfer_slot(box) if is_transfer else contextlib.nullcontext():
            status = await self._exchange(head, body, on_data)
        content = b"".join(chunks)
        if status >= 400:
            raise ServerError(json.loads(content))
        return content

    async def follow(self, target: str, on_event: Callable[[dict[str, Any]], None]) -> None:
        """Pass on each line of a response as it comes, until the response ends."""
        unread = b""

        async def on_data(data: bytes) -> None:
            nonlocal unread
            *lines, unread = (unread + data).split(b"\n")
            for event in map(json.loads, lines):
                if "kind" in event:  # only an error has one
                    raise ServerError(event)
                on_event(event)

        await self._exchange(_head("GET", target, 0, events=True), b"", on_data)

    @contextlib.asynccontextmanager
    async def _transfer_slot(self, box: str) -> AsyncIterator[None]:
        """Bound the files that a box has open for us, and that the server holds in memory."""
        key = (threading.get_ident(), box)
        queue = self._queues.get(key) or self._queues.setdefault(key, _Queue())
        queue.length += 1
        try:
            async with queue.slots if queue.length > 1 else contextlib.nullcontext():
                yield
        finally:
            queue.length -= 1
            if queue.length == 0:
                del self._queues[key]

    async def _exchange(self, head: bytes, body: bytes, on_data: OnData) -> int:
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            if self._busy < self._limit:
                return await self._exchange_alone(head, body, on_data)
            return await self._exchange_shared(head, body, on_data)
        except (OSError, httptools.HttpParserError) as error:
            raise PaddockFault(f"sandbox fault: lost the Paddock server: {error}") from error

    async def _exchange_alone(self, head: bytes, body: bytes, on_data: OnData) -> int:
        connection = self._idle.pop() if self._idle else None
        reusable = False
        self._busy += 1
        try:
            if connection is None:
                connection = _Connection(await _socket.connect(self._path))
            await _socket.send(connection.socket, head, body)
            status, reusable = await connection.receive(on_data)
            return status
        except anyio.get_cancelled_exc_class():
            if connection:
                await connection.cancel()
            raise
        finally:
            self._busy -= 1
            if connection and reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
            elif connection:
                connection.socket.close()

    async def _exchange_shared(self, head: bytes, body: bytes, on_data: OnData) -> int:
        thread = threading.get_ident()
        shared = self._shared.get(thread) or self._shared.setdefault(thread, Multiplexer(self._path))
        try:
            return await shared.exchange(head, body, on_data)
        finally:
            if shared.idle():
                del self._shared[thread]
                shared.close()
