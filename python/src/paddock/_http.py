"""HTTP on a Unix socket, for asyncio and trio.

A general client costs more for each request than the command does. This one also
holds plain sockets, which belong to no event loop and so outlive one.
"""

import contextlib
import io
import json
import os
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import httptools

from ._errors import PaddockFault, ServerError

Notify = Callable[[dict[str, Any]], Awaitable[None]]

_LARGE = 1 << 20
_MAX_IDLE = 64
_MAX_SOCKET_PATH = 100
_CANCEL_SECONDS = 25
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
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)

    async def connect(self, path: str) -> None:
        with contextlib.ExitStack() as stack:
            if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
                folder = os.open(os.path.dirname(path), os.O_RDONLY)
                stack.callback(os.close, folder)
                path = f"/proc/self/fd/{folder}/{os.path.basename(path)}"
            while True:
                try:
                    return self.socket.connect(path)
                except BlockingIOError:  # the server's backlog is full
                    await anyio.sleep(0.01)

    async def send(self, head: bytes, body: bytes) -> None:
        for part in [head + body] if len(body) < 1 << 16 else [head, body]:
            rest = memoryview(part)
            while rest:
                try:
                    rest = rest[self.socket.send(rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self.socket)

    async def receive(self, on_data: Callable[[bytes], Awaitable[None]]) -> tuple[int, bool]:
        """Return the status, and whether the connection can serve again."""
        response = _Response()
        parser = httptools.HttpResponseParser(response)
        while not response.complete:
            await anyio.wait_readable(self.socket)
            with contextlib.suppress(BlockingIOError):
                if not (data := self.socket.recv(1 << 18)):
                    raise ConnectionError("the connection closed")
                parser.feed_data(data)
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
            while filled < size:
                await anyio.wait_readable(self.socket)
                with contextlib.suppress(BlockingIOError):
                    if not (count := self.socket.recv_into(view[filled:])):
                        raise ConnectionError("the connection closed")
                    filled += count
        return body.getvalue()

    async def cancel(self) -> None:
        """Tell the server to stop, and wait until it has ended what the request started."""
        with anyio.move_on_after(_CANCEL_SECONDS, shield=True), contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while True:
                await anyio.wait_readable(self.socket)
                if not self.socket.recv(1 << 18):
                    return


class Client:
    """Sends each request once. Any trouble on the way is a `PaddockFault`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[_Connection] = []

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

        if not _TARGET.fullmatch(target):
            raise PaddockFault(f"sandbox fault: {target!r} is not a route")
        accept = "Accept: application/x-ndjson\r\n" if notify else ""
        head = f"{method} {target} HTTP/1.1\r\nHost: paddock\r\nContent-Length: {len(body)}\r\n{accept}\r\n"
        status = await self._exchange(head.encode(), body, on_data)
        content = b"".join(chunks)
        if status >= 400:
            raise ServerError(json.loads(content))
        return content

    async def _exchange(self, head: bytes, body: bytes, on_data: Callable[[bytes], Awaitable[None]]) -> int:
        await anyio.lowlevel.checkpoint_if_cancelled()
        connection = self._idle.pop() if self._idle else None
        reusable = False
        try:
            if connection is None:
                connection = _Connection()
                await connection.connect(self._path)
            await connection.send(head, body)
            status, reusable = await connection.receive(on_data)
            return status
        except (OSError, httptools.HttpParserError) as error:
            raise PaddockFault(f"sandbox fault: lost the Paddock server: {error}") from error
        except anyio.get_cancelled_exc_class():
            if connection:
                await connection.cancel()
            raise
        finally:
            if connection and reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
            elif connection:
                connection.socket.close()
