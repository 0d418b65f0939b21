"""Plain Unix sockets, which belong to no event loop and so outlive one."""

import contextlib
import os
import socket

import anyio

_MAX_SOCKET_PATH = 100

CANCEL_SECONDS = 25
"""How long a cancelled request waits for the server to end what it started."""


async def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as always:
        on_failure.callback(connection.close)
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
            folder = os.open(os.path.dirname(path), os.O_RDONLY)
            always.callback(os.close, folder)
            path = f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        while True:
            try:
                connection.connect(path)
                break
            except BlockingIOError:  # the server's backlog is full
                await anyio.sleep(0.01)
        on_failure.pop_all()
    return connection


async def send(connection: socket.socket, head: bytes, body: bytes) -> None:
    for part in [head + body] if len(body) < 1 << 16 else [head, body]:
        rest = memoryview(part)
        while rest:
            try:
                rest = rest[connection.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(connection)


async def receive(connection: socket.socket) -> bytes:
    """Return the next bytes. The end of the stream is an error."""
    while True:
        await anyio.wait_readable(connection)
        with contextlib.suppress(BlockingIOError):
            if data := connection.recv(1 << 18):
                return data
            raise ConnectionError("the connection closed")
