"""The shortcuts that install Inspect's sandbox tools leave what the ordinary path leaves."""

import dataclasses
import json
import re
from pathlib import Path

import anyio
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import transcript
from inspect_ai.solver import solver
from inspect_ai.tool._sandbox_tools_utils import sandbox as inspects_tools
from inspect_ai.util import ExecRemoteAwaitableOptions, SandboxEnvironmentSpec, sandbox, span

from inspect_paddock import PaddockConfig, trusted
from inspect_paddock._box import Box
from inspect_paddock._inspect_private import injection, tool_program
from inspect_paddock._inspect_private.injection import DIRECTORY, LAUNCHER
from inspect_paddock._shortcuts import tools_ahead, tools_archive, tools_server
from support import IMAGE, compose, evaluate

SHORTCUTS = [tools_ahead.SHORTCUT, tools_archive.SHORTCUT, tools_server.SHORTCUT]
NAMES = ",".join(shortcut.name for shortcut in SHORTCUTS)

slow = pytest.mark.runs_in(full=["docker", "embedded"])

# What an agent could notice of an install that was removed again.
TRACES = "ls -A /var/tmp; stat -c %y /var/tmp; cat /proc/[0-9]*/comm | grep -c inspect-sandbox"

INSTALL = f"""cd {DIRECTORY}
find . -path ./.server -prune -o -type f -printf '%p %m %u %g %s %T@\\n' -o -printf '%p %m %u %g %y\\n' | sort
find .server -printf '%p %m %u %y\\n' | sort
cksum inspect-sandbox-tools
pid=$(sed 's/{{"pid": //; s/,.*//' .server/server.pid)
tr '\\0' ' ' </proc/$pid/cmdline
readlink /proc/$pid/cwd /proc/$pid/fd/[012]
"""

INHERITED = """env | grep -v ^HOSTNAME= | sort; umask; pwd; id
grep -E '^(Sig(Ign|Blk)|Cap|NoNewPrivs)' /proc/self/status
grep -v resident /proc/self/limits
"""


@pytest.fixture
def sent(monkeypatch):
    """The commands that reach the server."""
    commands = []
    send = Box._send

    async def record(box, command):
        def note(reply):
            if command.on_reply:
                command.on_reply(reply)
            if reply.get("took_shortcut") and command.cmd[-1] == "start-server":
                commands.append(command.with_extra(started_by_guest=True))

        commands.append(command)
        return await send(box, dataclasses.replace(command, on_reply=note))

    monkeypatch.setattr(Box, "_send", record)
    return commands


def count(commands, field):
    return sum(field in command.extra for command in commands)


def play(config, *steps, **sample):
    """Run one sample after another, each with a function of its own, and return their results."""

    @solver
    def take_step():
        async def solve(state, generate):
            state.store.set("result", await steps[state.sample_id - 1]())
            return state

        return solve

    samples = [Sample(input="go", **sample) for _ in steps]
    log = evaluate(config, solver=take_step(), samples=samples, max_samples=1, fail_on_error=False)
    return [s.error.message if s.error else s.store["result"] for s in log.samples]


async def shell(script, **options):
    with trusted():
        result = await sandbox().exec(["sh", "-c", script], **options)
    return result.stdout + result.stderr


async def use_tools():
    """Ask for the tools as a tool call does, and say whether this sample's transcript shows an install."""
    async with span("editor", type="tool"):
        await inspects_tools.sandbox_with_injected_tools()
    return any("start-server" in (getattr(event, "cmd", "") or "") for event in transcript().events)


def expect_tools(step):
    """Have the samples after this one expect the tools, without the cost of installing them."""

    async def search_first():
        async with span("editor", type="tool"):
            await inspects_tools._sandbox_tools_installed(sandbox())
        tools_ahead._history(sandbox().as_type(Box)._paddock).can_install = True
        return await step()

    return search_first


async def traces():
    return await shell(TRACES)


async def install():
    installed_here = await use_tools()
    options = ExecRemoteAwaitableOptions(poll_interval=0.05)
    inherited = await sandbox().exec_remote(["sh", "-c", INHERITED], options, stream=False)
    return [installed_here, await shell(INSTALL, user=sandbox()._tools_user), inherited.stdout]


@pytest.mark.runs_in(gate=["docker"], full=["embedded"])
def test_an_install_made_ahead_is_used_or_else_removed(tmp_path, sent):
    async def use_and_ask_the_server():
        return [await use_tools(), await shell(f"cat {DIRECTORY}/.server/server.pid; {LAUNCHER} healthcheck")]

    first, used, removed, unexpected = play(
        compose(tmp_path), use_tools, use_and_ask_the_server, traces, traces
    )
    installed_here, answers = used
    assert first is True and not installed_here
    record, _, server = map(json.loads, answers.splitlines())
    assert server["result"] == f"Server: {LAUNCHER} ({record['pid']})"
    assert removed == unexpected
    # The third sample had an install too. The fourth follows one that did not want it.
    assert (count(sent, "stdin_id"), count(sent, "started_by_guest")) == (3, 3)


@slow
@pytest.mark.parametrize(
    "service",
    [
        {"environment": {"LD_LIBRARY_PATH": "/opt/lib", "odd.name": "kept"}},
        {"user": "nobody"},
        {"user": "nobody", "cap_drop": ["ALL"]},
        {"read_only": True, "tmpfs": ["/var/tmp:exec,mode=1777"]},
    ],
    ids=["root", "nobody", "no-capabilities", "read-only"],
)
def test_the_install_and_its_server_are_the_ordinary_ones(tmp_path, monkeypatch, sent, service):
    config = compose(tmp_path, **service)
    first, second = play(config, install, install)
    assert (count(sent, "stdin_id"), count(sent, "started_by_guest")) == (2, 2)
    sent.clear()
    monkeypatch.setenv("PADDOCK_NO_SHORTCUTS", NAMES)
    (ordinary,) = play(config, install)
    assert (count(sent, "stdin_id"), count(sent, "started_by_guest")) == (0, 0)
    assert "sandbox-tools.sock" in ordinary[1] and "PATH=" in ordinary[2]
    assert first == ordinary
    assert second[1:] == ordinary[1:]


@slow
def test_the_launcher_recognises_the_servers_process(tmp_path, sent):
    """With the socket gone, it waits for a server whose record is right, and clears any other at once."""

    async def hide_socket():
        await use_tools()
        return await shell(
            f"""cd {DIRECTORY}/.server
            mv sandbox-tools.sock hidden
            {LAUNCHER} healthcheck >/dev/null &
            while flock -n server-start.lock true; do sleep 0.01; done
            sleep 1
            mv hidden sandbox-tools.sock
            wait $! && grep -lx inspect-sandbox /proc/[0-9]*/comm | wc -l"""
        )

    assert play(compose(tmp_path), hide_socket) == ["1\n"]
    assert count(sent, "started_by_guest") == 1


def hiding(program):
    return f"rm -f /bin/{program} /usr/bin/{program}"


@slow
@pytest.mark.parametrize(
    ("service", "setup", "shows"),
    [
        ({}, hiding("tar"), "Failed to extract"),
        ({}, hiding("gzip"), "installed"),
        ({}, f"mkdir -m 777 {DIRECTORY}", "cannot be trusted"),
        ({}, f"mkdir -m 700 {DIRECTORY}; touch {DIRECTORY}/.server", "Failed to start"),
        ({"read_only": True}, None, "Cannot create"),
    ],
    ids=["no-tar", "no-gzip", "planted", "blocked-server", "read-only"],
)
def test_odd_boxes_get_the_ordinary_result(tmp_path, monkeypatch, service, setup, shows):
    async def attempt():
        try:
            await use_tools()
        except inspects_tools.SandboxInjectionError as error:
            return re.sub(r"\[PYI-\d+", "", str(error))
        return "installed"

    config = compose(tmp_path, **service)
    results = play(config, attempt, attempt, setup=setup)
    monkeypatch.setenv("PADDOCK_NO_SHORTCUTS", NAMES)
    (ordinary,) = play(config, attempt, setup=setup)
    assert shows in ordinary
    assert results == [ordinary] * 2


@slow
@pytest.mark.parametrize("setup", ["sh -c 'sleep 1000; true' >/dev/null 2>&1 &", f"mkdir {DIRECTORY}"])
def test_nothing_is_installed_ahead_where_it_could_be_seen_or_do_harm(tmp_path, sent, setup):
    play(compose(tmp_path), expect_tools(traces), traces, setup=setup)
    scripts = [command.cmd[2] for command in sent if len(command.cmd) > 2]
    assert scripts.count(tools_ahead._CHECK) == 1
    assert count(sent, "stdin_id") == scripts.count(tools_ahead._REMOVE) == 0


@pytest.fixture
def pretend_install(monkeypatch):
    """Make an install ahead a mere directory. Returns the boxes that got one."""
    boxes = []

    async def inject(box):
        assert (await box.exec(["mkdir", DIRECTORY])).success
        await box.write_file(LAUNCHER, "launcher")
        boxes.append(box)

    monkeypatch.setattr(injection, "inject", inject)
    return boxes


def test_a_file_call_at_t1_finds_no_install_and_the_log_has_its_commands(pretend_install):
    async def read_launcher():
        with pytest.raises(FileNotFoundError):
            await sandbox().read_file(LAUNCHER)
        with pytest.raises(PermissionError):
            await sandbox().exec(["true"])
        return sandbox().as_type(Box)._paddock.record["audit"]["path"]

    config = SandboxEnvironmentSpec("paddock", PaddockConfig(image=IMAGE, tools=["look"]))
    _, log = play(config, expect_tools(traces), read_launcher)
    assert len(pretend_install) == 1
    commands = [
        json.loads(line).get("exec", {}).get("args", []) for line in Path(log).read_text().splitlines()
    ]
    assert ["mkdir", DIRECTORY] in commands
    assert any(tools_ahead._REMOVE in args for args in commands)


@slow
def test_an_install_that_cannot_be_removed_is_a_fault(tmp_path, monkeypatch, pretend_install):
    monkeypatch.setattr(tools_ahead, "_REMOVE", "exit 1")
    _, error = play(compose(tmp_path), expect_tools(traces), traces)
    assert "cannot remove the tools" in error


def test_a_sample_may_end_during_an_install(tmp_path, monkeypatch):
    started = anyio.Event()

    async def inject(box):
        started.set()
        await box.exec(["sleep", "1000"])

    async def make_no_call():
        with anyio.fail_after(600):
            await started.wait()
        return "done"

    monkeypatch.setattr(injection, "inject", inject)
    assert play(compose(tmp_path), expect_tools(traces), make_no_call)[1] == "done"


@pytest.mark.anyio
async def test_the_self_tests_pass_and_notice_a_change(monkeypatch):
    for shortcut in SHORTCUTS:
        await shortcut.self_test()
    monkeypatch.setattr(injection, "UNPACK_PLAIN", "another script")
    monkeypatch.setattr(tool_program, "_KNOWN_BUILD", "another build")
    monkeypatch.setattr(injection, "_ROOT_PROBE", "another probe")
    for shortcut in SHORTCUTS:
        with pytest.raises(RuntimeError):
            await shortcut.self_test()
