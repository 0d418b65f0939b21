"""Inspect's own checks of a sandbox provider."""

import shutil

import anyio
import pytest
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from support import IN_LAB, compose, one_vm, open_box
from tiers import LOCAL

pytestmark = [pytest.mark.anyio, pytest.mark.runs_in(gate=["quick"], full=LOCAL)]

EXPECT_A_PERMISSION_ERROR = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}
ADD_A_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
# Each of these waits 7 s, and looks only at its own processes.
MOSTLY_WAIT = {"test_exec_timeout_kills_process", "test_exec_timeout_kills_child_processes"}
EXPECTED_FAILURES = {"root": EXPECT_A_PERMISSION_ERROR, "user": set(), "hardened": ADD_A_USER}

BOXES = {
    "root": {"user": "root"},
    "user": {"user": "1234:1234"},
    "hardened": {"user": "1234:1234", "cap_drop": ["ALL"], "read_only": True, "tmpfs": ["/tmp:mode=1777"]},
}


@pytest.fixture(params=list(BOXES) if IN_LAB else ["root"])
async def sandbox_env(request, tmp_path):
    """A box for each check. The tests below run all checks in one box, which is faster."""
    name = request.node.originalname
    if request.param == "root" and name in EXPECT_A_PERMISSION_ERROR:
        request.applymarker(pytest.mark.xfail(reason="root is refused nothing", strict=True))
    if request.param == "hardened" and name in ADD_A_USER:
        request.applymarker(pytest.mark.xfail(reason="no user can be added to a read-only root", strict=True))
    if name in ADD_A_USER and not IN_LAB and not shutil.which("deluser", path="/usr/sbin"):
        pytest.skip("not applicable: this machine lacks Debian's adduser; 'make test-lab' runs the check")
    async with open_box(compose(tmp_path, **BOXES[request.param])) as box:
        yield box


@pytest.mark.runs_in(gate=LOCAL)
@pytest.mark.parametrize("kind", list(BOXES))
async def test_all_in_one_box(tmp_path, kind):
    await check_all(compose(tmp_path, **BOXES[kind]), EXPECTED_FAILURES[kind])


@pytest.mark.runs_in(full=["kubernetes"])
@pytest.mark.parametrize("runtime", ["runc", "gvisor"])
@pytest.mark.parametrize("kind", list(BOXES))
async def test_all_in_one_pod(tmp_path, kind, runtime):
    # With an entrypoint, a pod of another user can still act as root.
    config = compose(tmp_path, runtime=runtime, entrypoint=[], mem_limit="2g", **BOXES[kind])
    await check_all(config, EXPECTED_FAILURES[kind])


@pytest.mark.runs_in(full=["proxmox"])
async def test_all_in_one_vm():
    await check_all(one_vm(), EXPECT_A_PERMISSION_ERROR)


async def check_all(config, expected):
    failed = {}

    async def check(name, box):
        try:
            await getattr(self_check, name)(box)
        except Exception as error:
            failed[name] = repr(error)

    async with open_box(config) as box, anyio.create_task_group() as group:
        for name in MOSTLY_WAIT:
            group.start_soon(check, name, box)
        for name in self_check.__all__:
            if name not in MOSTLY_WAIT:
                await check(name, box)
    assert set(failed) == expected, failed
