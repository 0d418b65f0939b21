"""Many requests on one connection, for when there are too many to have one each.

`POST /v1/multiplex` in the server's openapi.yaml describes the frames. There is no
background task: the callers take turns to read, and hand each other their frames.
"""

import contextlib
import itertools
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable

import anyio

from . import _socket

_UPGRADE = (
    b"POST /v1/multiplex HTTP/1.1\r\nHost: paddock\r\nContent-Length: 0\r\n"
    b"Connection: Upgrade\r\nUpgrade: paddock-multiplex\r\n\r\n"
)
_HEADER = struct.Struct(">IBQ")
_REQUEST, _CANCEL, _BODY, _END = range(1, 5)


class Multiplexer:
    """One shared connection, for the tasks of one event loop. Close it when it is `idle`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: socket.socket | None = None
        self._failure: OSError | None = None
        self._numbers = itertools.count()
        self._sending = anyio.Lock()
        self._unsent: deque[memoryview] = deque()
        self._reading = False
        self._received = bytearray()
        self._frames: dict[int, deque[tuple[int, bytes]]] = {}
        self._waiting: dict[int, anyio.Event] = {}

    def idle(self) -> bool:
        return not self._frames

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    async def exchange(self, head: bytes, body: bytes, on_data: Callable[[bytes], Awaitable[None]]) -> int:
        """Send one request, pass on its response's body, and return the status."""
        call = next(self._numbers) % (1 << 32)
        self._frames[call] = deque()
        running = False
        try:
            async with self._sending:
                await self._connect()
                running = True
                await self._send(call, _REQUEST, head, body)
            while True:
                kind, payload = await self._next_frame(call)
                if kind == _END:
                    running = False
                    if not payload:
                        raise ConnectionError("the response was cut short")
                    return int(payload)
                await on_data(payload)
        finally:
            try:
                if running:
                    await self._cancel(call)
            finally:
                del self._frames[call]
                self._pass_turn()

    async def _connect(self) -> None:
        if self._socket:
            return
        connection = await _socket.connect(self._path)
        try:
            await _socket.send(connection, _UPGRADE, b"")
            reply = b""
            while b"\r\n\r\n" not in reply:
                reply += await _socket.receive(connection)
            if not reply.startswith(b"HTTP/1.1 101"):
                raise ConnectionError("it does not multiplex; use the program of this package's version")
        except BaseException:
            connection.close()
            raise
        self._socket = connection

    async def _send(self, call: int, kind: int, head: bytes = b"", body: bytes = b"") -> None:
        """Send a frame. If this is cancelled, the next sender first sends the rest of it."""
        assert self._socket
        self._unsent.append(memoryview(_HEADER.pack(call, kind, len(head) + len(body)) + head))
        self._unsent.append(memoryview(body))
        while self._unsent:
            try:
                part = self._unsent[0]
                if rest := part[self._socket.send(part) :]:
                    self._unsent[0] = rest
                else:
                    self._unsent.popleft()
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def _cancel(self, call: int) -> None:
        """Tell the server to stop, and wait until it has ended what the request started."""
        with anyio.move_on_after(_socket.CANCEL_SECONDS, shield=True), contextlib.suppress(OSError):
            async with self._sending:
                await self._send(call, _CANCEL)
            while (await self._next_frame(call))[0] != _END:
                pass

    async def _next_frame(self, call: int) -> tuple[int, bytes]:
        frames = self._frames[call]
        try:
            while not frames:
                if self._failure:
                    raise ConnectionError(str(self._failure))
                if self._reading:
                    self._waiting[call] = anyio.Event()
                    await self._waiting[call].wait()
                else:
                    await self._read()
        finally:
            self._waiting.pop(call, None)
            self._pass_turn()
        return frames.popleft()

    def _pass_turn(self) -> None:
        """Wake a caller to read, if none does."""
        if self._waiting and not self._reading:
            self._waiting.popitem()[1].set()

    async def _read(self) -> None:
        assert self._socket
        self._reading = True
        try:
            self._received += await _socket.receive(self._socket)
        except OSError as error:
            self._failure = error
        finally:
            self._reading = False
        while len(self._received) >= _HEADER.size:
            call, kind, length = _HEADER.unpack_from(self._received)
            end = _HEADER.size + length
            if len(self._received) < end:
                return
            if call in self._frames:
                self._frames[call].append((kind, bytes(self._received[_HEADER.size : end])))
            del self._received[:end]
            if waiter := self._waiting.pop(call, None):
                waiter.set()
