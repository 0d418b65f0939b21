"""HTTP on a Unix socket, for asyncio and trio.

A general client costs more for each request than the command does. This one also
holds plain sockets, which belong to no event loop and so outlive one.
"""

import contextlib
import io
import json
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import h11

from ._errors import PaddockFault, ServerError

Notify = Callable[[dict[str, Any]], Awaitable[None]]

_LARGE = 1 << 20
_MAX_IDLE = 64
_MAX_SOCKET_PATH = 100
_CANCEL_SECONDS = 25


class _Connection:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self.http = h11.Connection(h11.CLIENT)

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

    async def send(self, method: str, target: str, headers: list[tuple[str, str]], body: bytes) -> None:
        headers = [("Host", "paddock"), ("Content-Length", str(len(body))), *headers]
        parts = [self.http.send(h11.Request(method=method, target=target, headers=headers))]
        parts += self.http.send_with_data_passthrough(h11.Data(data=body)) or []
        self.http.send(h11.EndOfMessage())
        for part in [b"".join(parts)] if len(body) < 1 << 16 else parts:
            rest = memoryview(part)
            while rest:
                try:
                    rest = rest[self.socket.send(rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self.socket)

    async def receive(self, on_data: Callable[[bytes], Awaitable[None]]) -> int:
        status = 0
        while True:
            event = self.http.next_event()
            if event is h11.NEED_DATA:
                await anyio.wait_readable(self.socket)
                with contextlib.suppress(BlockingIOError):
                    self.http.receive_data(self.socket.recv(1 << 18))
            elif isinstance(event, h11.Response):
                status = event.status_code
                if (size := int(dict(event.headers).get(b"content-length", 0))) > _LARGE:
                    await on_data(await self._receive_large(size))
                    return status
            elif isinstance(event, h11.Data):
                await on_data(event.data)
            elif isinstance(event, h11.EndOfMessage):
                return status
            else:
                raise ConnectionError("the connection closed")

    async def _receive_large(self, size: int) -> bytes:
        """Read a body straight into place. This goes past h11, so the connection is not used again."""
        body = io.BytesIO(bytes(size))
        filled = body.write(self.http.trailing_data[0])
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

        headers = [("Accept", "application/x-ndjson")] if notify else []
        status = await self._exchange(method, target, headers, body, on_data)
        content = b"".join(chunks)
        if status >= 400:
            raise ServerError(json.loads(content))
        return content

    async def _exchange(
        self,
        method: str,
        target: str,
        headers: list[tuple[str, str]],
        body: bytes,
        on_data: Callable[[bytes], Awaitable[None]],
    ) -> int:
        await anyio.lowlevel.checkpoint_if_cancelled()
        connection = self._idle.pop() if self._idle else None
        reusable = False
        try:
            if connection is None:
                connection = _Connection()
                await connection.connect(self._path)
            await connection.send(method, target, headers, body)
            status = await connection.receive(on_data)
            reusable = connection.http.their_state is h11.DONE and len(self._idle) < _MAX_IDLE
            return status
        except (OSError, h11.ProtocolError) as error:
            raise PaddockFault(f"sandbox fault: lost the Paddock server: {error}") from error
        except anyio.get_cancelled_exc_class():
            if connection:
                await connection.cancel()
            raise
        finally:
            if connection and reusable:
                connection.http.start_next_cycle()
                self._idle.append(connection)
            elif connection:
                connection.socket.close()
