"""A shortcut sees commands only while it is on and its self-test has passed."""

import dataclasses

import anyio
import pytest

from inspect_paddock import _shortcuts
from support import compose, open_box

pytestmark = pytest.mark.anyio


def example(problem=None):
    """A shortcut that adds a word to each command, and the list of its self-test's runs."""
    runs = []

    async def self_test():
        runs.append("run")
        await anyio.lowlevel.checkpoint()
        if problem:
            raise problem

    async def on_exec(box, command, send):
        if await shortcut.usable():
            command = dataclasses.replace(command, cmd=[*command.cmd, "shortcut"])
        return await send(command)

    shortcut = _shortcuts.Shortcut("example", self_test, on_exec)
    return shortcut, runs


async def test_a_failed_self_test_gives_one_notice_and_the_ordinary_path(tmp_path, monkeypatch):
    notices = []
    monkeypatch.setattr(_shortcuts._shortcut.logger, "warning", notices.append)
    async with open_box(compose(tmp_path)) as box:
        for problem, output in [(None, "a shortcut\n"), (KeyError("gone"), "a\n")]:
            shortcut, runs = example(problem)
            monkeypatch.setattr(_shortcuts, "ALL", [shortcut])
            assert [(await box.exec(["echo", "a"])).stdout for _ in range(2)] == [output] * 2
            assert runs == ["run"]
    (notice,) = notices
    assert "the shortcut example is off" in notice and "KeyError: 'gone'" in notice


async def test_callers_share_one_self_test_and_a_cancelled_one_does_not_count():
    shortcut, runs = example()
    with anyio.CancelScope() as scope:
        scope.cancel()
        await shortcut.usable()
    assert shortcut.passed is None
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(shortcut.usable)
    assert shortcut.passed and len(runs) == 2


@pytest.mark.parametrize(("setting", "usable"), [("all", False), ("other, example", False), ("other", True)])
async def test_the_setting_turns_shortcuts_off(monkeypatch, setting, usable):
    monkeypatch.setenv("PADDOCK_NO_SHORTCUTS", setting)
    shortcut, runs = example()
    assert await shortcut.usable() == usable
    assert len(runs) == usable
