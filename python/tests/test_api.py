"""The package `paddock`, which needs no Inspect."""

import errno
import json
import subprocess
import sys

import anyio
import pytest

import paddock
from support import IMAGE, REPO, eventually, sandboxes

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def test_the_example_runs_without_inspect():
    command = [sys.executable, "-X", "importtime", REPO / "examples/python/main.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == "apple\npear\n"
    assert "paddock" in result.stderr and "inspect_ai" not in result.stderr


async def test_commands_files_and_their_errors():
    async with paddock.Run() as run, run.sandbox(image=IMAGE) as sandbox:
        box = sandbox.default
        assert (sandbox.backend, sandbox.profile) == ("embedded", "T0.H1.N2")
        script = ["sh", "-c", "cat; echo $A $PWD $(id -u) >&2; exit 3"]
        result = await box.exec(script, input="in", env={"A": "b"}, cwd="/tmp", user="nobody")
        assert result == paddock.Result(3, "in", "b /tmp 65534\n")
        await box.write_file("/tmp/a b/raw", bytes(range(256)))
        assert await box.read_file("/tmp/a b/raw") == bytes(range(256))

        with pytest.raises(FileNotFoundError):
            await box.read_file("/none")
        with pytest.raises(PermissionError):
            await box.write_file("/etc/mine", "", user="nobody")
        await box.exec(["truncate", "-s", "101M", "/tmp/big"])
        with pytest.raises(OSError) as large:
            await box.read_file("/tmp/big")
        assert large.value.errno == errno.EFBIG
        with pytest.raises(paddock.CommandTimeoutError) as late:
            await box.exec(["sh", "-c", "echo so far; sleep 600"], timeout=3)
        assert late.value.output == "so far\n"
        with pytest.raises(ValueError, match="as a list"):
            await box.exec("ls -l")
    with pytest.raises(paddock.PaddockFault):
        await box.exec(["true"])


async def test_a_file_with_two_boxes_under_t1(tmp_path):
    idle = {"image": IMAGE, "command": "sleep infinity", "network_mode": "none"}
    services = {name: idle | {"hostname": name} for name in ("attacker", "victim")}
    own = {"tools": ["look"], "commands": [["uname", "-n"]]}
    (tmp_path / "compose.yaml").write_text(json.dumps({"services": services, "x-paddock": own}))
    async with paddock.Run() as run, run.sandbox("compose.yaml") as sandbox:
        assert sandbox.tools == ["look"] and sandbox.default is sandbox.boxes["attacker"]
        assert (await sandbox.boxes["victim"].exec(["uname", "-n"])).stdout == "victim\n"
        with pytest.raises(PermissionError, match="T1"):
            await sandbox.default.exec(["true"])
        assert (await sandbox.default.exec(["true"], trusted=True)).exit_code == 0


async def test_cancelling_removes_the_sandbox():
    async with paddock.Run() as run:
        with anyio.CancelScope() as scope:
            async with run.sandbox(image=IMAGE) as sandbox:
                assert [info["id"] for info in sandboxes()] == [sandbox.id]
                scope.deadline = anyio.current_time() + 0.5
                await sandbox.default.exec(["sleep", "600"])
        assert scope.cancelled_caught
        eventually(lambda: sandboxes() == [])


async def test_bad_requests_start_nothing():
    async with paddock.Run() as run:
        for request, message in [
            ({}, "either a file or an image"),
            ({"file": "none.yaml"}, "none.yaml"),
            ({"image": IMAGE, "profile": "H3"}, "H3"),
            ({"image": IMAGE, "allow": "allowed.test"}, "as a list"),
            ({"image": IMAGE, "backend": "other"}, "unknown backend"),
        ]:
            with pytest.raises(paddock.PaddockConfigError, match=message):
                async with run.sandbox(**request):
                    pass
