"""The client, against a server that says exactly what a test gives it."""

import socket
import threading

import pytest

from paddock._errors import PaddockFault
from paddock._http import Client

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\n"
LARGE = bytes(range(256)) * 8192


def sized(body, size=None, more=b""):
    return OK + more + b"Content-Length: %d\r\n\r\n" % (size or len(body)) + body


@pytest.fixture
def serve(tmp_path):
    """Takes the replies for each connection, which is closed after them."""
    listener = socket.create_server(str(tmp_path / "socket"), family=socket.AF_UNIX)
    client = Client(listener.getsockname())

    def answer(connections):
        for replies in connections:
            with listener.accept()[0] as connection:
                for reply in replies:
                    connection.recv(4096)
                    connection.sendall(reply)

    def start(*connections):
        threading.Thread(target=answer, args=[connections], daemon=True).start()
        return client

    with listener:
        yield start
    client.close()


async def test_a_connection_serves_until_the_server_says_otherwise(serve):
    chunked = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"
    last = sized(b"last", more=b"Connection: close\r\n")
    client = serve([chunked, sized(LARGE), b"HTTP/1.1 204 No Content\r\n\r\n", last], [sized(b"new")])
    assert [await client.request("GET", "/") for _ in range(5)] == [b"abc", LARGE, b"", b"last", b"new"]


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK,
        b"words\r\n",
        sized(b"a", 2),
        sized(LARGE, 1 << 22),
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
    ],
    ids=["nothing", "head", "garbage", "small", "large", "chunked"],
)
async def test_a_part_of_a_reply_is_a_fault(serve, reply):
    with pytest.raises(PaddockFault, match="lost the Paddock server"):
        await serve([reply]).request("GET", "/")


async def test_a_route_cannot_add_headers(serve):
    with pytest.raises(PaddockFault, match="is not a route"):
        await serve().request("GET", "/ HTTP/1.1\r\nHost: other")
