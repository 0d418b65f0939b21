"""The provider's methods, called directly."""

import errno
import os
import subprocess

import anyio
import pytest
from inspect_ai.util import (
    ComposeConfig,
    ComposeService,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

from inspect_paddock import PaddockFault
from support import IMAGE, ON_DOCKER, Provider, compose, open_box, paddock, sandboxes

pytestmark = [pytest.mark.anyio, pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def box(tmp_path):
    async with open_box(compose(tmp_path)) as box:
        yield box


async def test_cancelling_ends_the_command_before_it_returns(box):
    started = "until [ -s pid ] && head -c5 /proc/$(<pid)/cmdline | grep -q sleep; do sleep 0.02; done"
    async with anyio.create_task_group() as group:
        group.start_soon(box.exec, ["bash", "-c", "trap '' TERM; setsid sleep 987 & echo $! >pid; wait"])
        await box.exec(["bash", "-c", started], timeout=60)
        probe = ["bash", "-c", "grep -c sleep /proc/$(cat pid)/cmdline"]
        assert (await box.exec(probe)).success
        group.cancel_scope.cancel()
    assert not (await box.exec(probe)).success


async def test_a_cancelled_start_leaves_nothing(tmp_path):
    config = compose(tmp_path, healthcheck={"test": ["CMD", "false"], "start_period": "10m"})
    await Provider.task_init("test", config)
    try:
        with anyio.move_on_after(1) as scope:
            await Provider.sample_init("test", config, {})
        assert scope.cancelled_caught
        assert list(tmp_path.glob("state/*/*/backends/embedded/*")) == []
        if ON_DOCKER:
            (run,) = tmp_path.glob("state/runs-v1/*")
            ours = ["--filter=label=paddock.sandbox", f"--filter=label=paddock.run={run.name}"]
            assert subprocess.check_output(["docker", "ps", "-aq", *ours]) == b""
    finally:
        await Provider.task_cleanup("test", config, True)


async def test_a_timeout_carries_the_output_so_far(box):
    with pytest.raises(TimeoutError) as caught:
        await box.exec(["sh", "-c", "echo step-one; sleep 600"], timeout=3)
    assert (caught.value.truncated_output, caught.value.reason) == ("step-one\n", "command")


async def test_output_stays_within_inspects_limit(box):
    with override_max_exec_output_size(1000):
        result = await box.exec(["bash", "-c", "seq 100000; printf '\\xff%.0s' {1..900} >&2; exit 3"])
    assert result.returncode == 3
    assert result.stdout.startswith("[output truncated") and result.stdout.endswith("\n100000\n")
    assert result.stderr.endswith("\ufffd") and len(result.stderr.encode()) <= 1000


async def test_odd_text(box):
    name = os.fsdecode(b"a\xff &?#%+b")
    await box.write_file(name, "one\r\ntwo")
    assert await box.read_file(name) == "one\r\ntwo"
    assert (await box.exec(["cat", name])).stdout == "one\r\ntwo"
    assert (await box.exec(["echo", "half \ud83d"])).success
    with pytest.raises(ValueError, match="embedded null byte"):
        await box.exec(["echo", "a\0b"])


async def test_file_errors(box):
    await box.write_file("binary", b"\xff")
    await box.exec(["mkfifo", "pipe"])
    with pytest.raises(UnicodeDecodeError):
        await box.read_file("binary")
    with pytest.raises(IsADirectoryError):
        await box.read_file("/usr/bin/..")
    with pytest.raises(IsADirectoryError):
        await box.write_file("/usr", b"x" * 30_000_000)
    with pytest.raises(SandboxUserUnsupportedError):
        await box.read_file("binary", user="stranger")
    with pytest.raises(OSError, match="regular") as caught:
        await box.read_file("pipe")
    assert caught.value.errno == errno.EINVAL


async def test_many_calls_at_once(box):
    async def round_trip(n):
        await box.write_file(f"f{n}", str(n) * 1000)
        assert (await box.exec(["cat", f"f{n}"])).stdout == str(n) * 1000

    async with anyio.create_task_group() as group:
        for n in range(100):
            group.start_soon(round_trip, n)


async def test_connection(tmp_path):
    async with open_box(compose(tmp_path, command="sh -c 'until [ -e stop ]; do sleep 0.05; done'")) as box:
        assert box.default_polling_interval() <= 0.2
        command = (await box.connection(user="nobody")).command
        env = {name: value for name, value in os.environ.items() if not name.startswith("PADDOCK")}
        shell = subprocess.run(command, shell=True, input=b"id -un", capture_output=True, env=env, cwd="/")
        assert shell.stdout == b"nobody\n"
        with pytest.raises(SandboxUnavailableError):
            await box.exec(["sh", "-c", "touch stop; sleep 60"])
        with pytest.raises(ConnectionError):
            await box.connection()


async def test_a_sandbox_removed_from_outside_is_a_fault(tmp_path):
    with pytest.raises(PaddockFault, match="removed"):
        async with open_box(compose(tmp_path)) as box:
            paddock("down", sandboxes()[0]["id"])
            await box.exec(["true"])


async def test_a_compose_config_object_also_from_a_log():
    service = ComposeService(
        image=IMAGE, command="sleep infinity", network_mode="none", environment={"WORD": "é😀"}
    )
    config = ComposeConfig(services={"default": service})
    stored = SandboxEnvironmentSpec("paddock", config).model_dump_json()
    for config_to_use in (config, SandboxEnvironmentSpec.model_validate_json(stored).config):
        async with open_box(config_to_use) as box:
            assert (await box.exec(["printenv", "WORD"])).stdout == "é😀\n"
