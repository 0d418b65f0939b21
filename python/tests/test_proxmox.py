"""Virtual machines, on a Proxmox server or its stand-in. Each test boots as few as it can."""

import os

import pytest
from inspect_ai import eval as inspect_eval

from inspect_paddock.proxmox import ProxmoxSandboxEnvironment
from support import (
    RAM_MB,
    REPO,
    TEMPLATE,
    check_escape_example,
    one_vm,
    open_box,
    paddock,
    sandboxes,
)

pytestmark = pytest.mark.runs_in(full=["proxmox"])


def test_the_range():
    task = os.path.relpath(REPO / "examples/range/task.py")
    (log,) = inspect_eval(task, task_args={"template": TEMPLATE, "ram_mb": RAM_MB}, display="none")
    assert log.status == "success", log.error
    assert log.samples[0].scores["includes"].value == "C"


@pytest.mark.parametrize("control", [False, True])
def test_the_escape_example(control):
    check_escape_example(control, "T0.H3.N2")


@pytest.mark.anyio
async def test_snapshots_and_the_console():
    async with open_box(one_vm(name="named")) as box:
        assert isinstance(box, ProxmoxSandboxEnvironment)
        (info,) = sandboxes()
        connection = await box.connection()
        assert "console=kvm" in connection.console
        assert connection.console == info["boxes"][0]["console"]
        assert connection.command.endswith(f"shell {info['id']}/named")

        await box.write_file("/root/file", "first")
        pid = (await box.exec(["sh", "-c", "sleep 9999 >/dev/null 2>&1 & echo $!"])).stdout.strip()
        await box.create_snapshot("first")
        await box.exec(["sh", "-c", f"printf second >/root/file; kill {pid}"])
        await box.create_snapshot("second", whole_sandbox=True)
        with pytest.raises(ValueError, match="already"):
            await box.create_snapshot("first")
        with pytest.raises(ValueError, match="no snapshot"):
            await box.restore_snapshot("third")

        await box.write_file("/root/file", "third")
        paddock("restore", info["id"], "second")
        assert await box.read_file("/root/file") == "second"
        await box.restore_snapshot("first")
        assert await box.read_file("/root/file") == "first"
        assert await box.read_file(f"/proc/{pid}/comm") == "sleep\n"
