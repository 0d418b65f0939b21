"""`paddock mcp`, with the protocol's official Python client."""

import base64
import contextlib
import json
import os
import signal
import subprocess

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from paddock._server import program
from support import IMAGE, compose, eventually, paddock, processes_with, sandboxes

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    """The client kills a server a few seconds after it leaves, even if that is still removing its sandbox."""
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 60)


@contextlib.asynccontextmanager
async def connect(*flags):
    server = StdioServerParameters(command=program(), args=["mcp", *flags], env=dict(os.environ))
    with open("stderr", "w") as errors:
        async with Client(stdio_client(server, errors)) as client:
            yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def limited(folder, **own):
    path = compose(folder)
    with open(path) as file:
        model = json.load(file)
    with open(path, "w") as file:
        json.dump(model | {"x-paddock": own}, file)
    return path


async def test_commands_and_files():
    async with connect("--image", IMAGE) as client:
        assert {t.name for t in (await client.list_tools()).tools} == {"exec", "read_file", "write_file"}
        await call(client, "write_file", path="/tmp/a/words", content="pear\napple\n")
        result = await call(client, "exec", command="sort words; cat >&2; exit 3", cwd="/tmp/a", stdin="in")
        assert result == {"exit_code": 3, "stdout": "apple\npear\n", "stderr": "in"}

        raw = {"content": base64.b64encode(bytes(range(256))).decode(), "base64": True}
        assert await call(client, "write_file", path="/tmp/raw", **raw) == {"bytes": 256}
        assert await call(client, "read_file", path="/tmp/raw") == raw

        flood = (await call(client, "exec", command="seq 400000 | tee /tmp/big"))["stdout"]
        assert flood.startswith("[output truncated") and flood.endswith("400000\n") and len(flood) <= 1 << 16
        assert "read a part of it" in await refusal(client, "read_file", path="/tmp/big")
        assert "no such file" in await refusal(client, "read_file", path="/none")
        assert "either command or args" in await refusal(client, "exec")
        assert "base64" in await refusal(client, "write_file", path="/tmp/x", content="!", base64=True)
        assert (await call(client, "exec", args=["echo", "$HOME"]))["stdout"] == "$HOME\n"
    assert sandboxes() == []


async def test_the_client_cannot_loosen_anything():
    async with connect("--image", IMAGE) as client:
        assert (await call(client, "exec", command="id -u; touch /etc/mine"))["exit_code"] == 0
    async with connect("--image", IMAGE, "--user", "nobody", "--timeout", "5s") as client:
        assert (await call(client, "exec", args=["id", "-u"]))["stdout"] == "65534\n"
        assert "permission denied" in await refusal(client, "write_file", path="/etc/mine", content="")
        for name, value in {"user": "root", "trusted": True, "box": "b", "allow": ["allowed.test"]}.items():
            assert name in await refusal(client, "exec", command="true", **{name: value})
        said = await refusal(client, "exec", command="echo so far; sleep 600", timeout=1e18)
        assert "timed out after 5s" in said and "so far" in said


async def test_the_tooling_level_holds(tmp_path):
    async with connect("-f", limited(tmp_path, tools=["exec"], commands=[["echo", "*"]])) as client:
        assert [t.name for t in (await client.list_tools()).tools] == ["exec"]
        assert (await call(client, "exec", args=["echo", "listed"]))["stdout"] == "listed\n"
        assert "T1 permits only" in await refusal(client, "exec", command="echo unlisted")
        with pytest.raises(MCPError, match="write_file"):
            await client.call_tool("write_file", {"path": "/tmp/a", "content": ""})
    assert "write_file" in paddock("audit", "--denied")

    async with connect("--image", IMAGE, "--profile", "T2") as client:
        assert (await client.list_tools()).tools == []
        with pytest.raises(MCPError, match="exec"):
            await client.call_tool("exec", {"args": ["true"]})


async def test_a_fault_is_not_a_result():
    async with connect("--image", IMAGE) as client:
        await call(client, "exec", command="true")
        for pid in processes_with(f"--pass-fd=4:3\0{sandboxes()[0]['id']}-0"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(MCPError, match="sandbox fault"):
                await client.call_tool("exec", {"command": "sleep 60"})


@pytest.mark.parametrize("leave", [lambda p: p.stdin.close(), lambda p: p.terminate()], ids=["eof", "term"])
def test_leaving_in_the_middle_of_a_command_removes_the_sandbox(leave):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": {"command": "sleep 500"}}},
    ]
    command = [program(), "mcp", "--image", IMAGE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(*(json.dumps(m | {"jsonrpc": "2.0"}) for m in messages), sep="\n", file=server.stdin)
            server.stdin.flush()
            assert "no access to the internet" in server.stdout.readline()
            eventually(lambda: "sleep 500" in paddock("audit"))
            leave(server)
            assert server.wait(60) in (0, 130)
        finally:
            server.kill()
    assert sandboxes() == []


def test_bad_settings_are_refused(tmp_path):
    for flags, code, message in [
        (["--image", IMAGE, "--box", "other"], 125, "the sandbox has default"),
        (["--image", IMAGE, "--timeout", "0s"], 2, "more than zero"),
        (["--image", IMAGE, "--profile", "H3"], 125, "H3"),
        (["-f", limited(tmp_path, tools=["bash"])], 125, "lists none of exec"),
    ]:
        result = subprocess.run([program(), "mcp", *flags], input="", capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (code, "") and message in result.stderr
