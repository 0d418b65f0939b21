"""The shortcuts for Inspect's tools give what Inspect's own program gives, and leave the rest to it."""

import contextlib
import dataclasses
import json
import re

import anyio
import pytest
from inspect_ai.tool._sandbox_tools_utils.sandbox import _tools_installed_as, sandbox_with_injected_tools
from inspect_ai.util import ExecCompleted, ExecRemoteStreamingOptions, ExecStdout, SandboxUnavailableError
from inspect_ai.util._sandbox import exec_remote
from inspect_ai.util._sandbox._cli import SANDBOX_CLI, SANDBOX_TOOLS_DIR
from inspect_ai.util._sandbox._json_rpc_transport import SandboxJSONRPCTransport
from inspect_ai.util._sandbox.events import SandboxEnvironmentProxy
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

from inspect_paddock import _shortcuts
from inspect_paddock._inspect_private import tool_program
from support import compose, open_box

pytestmark = pytest.mark.anyio
everywhere = pytest.mark.runs_in(gate=["docker"], full=["embedded"])
thorough = pytest.mark.runs_in(gate=[], full=["docker", "embedded"])

NOBODY = {"uid": 65534, "gid": 65534, "groups": [65534, 4], "home": "/"}
KILL_SERVER = f"kill -9 $(tr -dc '0-9,' <{SANDBOX_TOOLS_DIR}/.server/server.pid | cut -d, -f1)"


class Tools:
    """A box that has Inspect's program, and a record of the commands that were sent to it."""

    def __init__(self, box, monkeypatch):
        self.box = SandboxEnvironmentProxy(box)
        self.monkeypatch = monkeypatch
        self.took_shortcut = []
        self.polls_sent = 0
        spy = _shortcuts.Shortcut("spy", anyio.lowlevel.checkpoint, self.spy)
        monkeypatch.setattr(_shortcuts, "ALL", [*_shortcuts.ALL, spy])

    async def spy(self, box, command, send):
        def note(reply):
            self.took_shortcut.append(reply.get("took_shortcut", False))
            if command.on_reply:
                command.on_reply(reply)

        self.polls_sent += "exec_remote_poll" in str(command.input)
        return await send(dataclasses.replace(command, on_reply=note))

    @contextlib.contextmanager
    def ordinary(self):
        with self.monkeypatch.context() as patch:
            patch.setenv("PADDOCK_NO_SHORTCUTS", "all")
            yield

    async def shell(self, script):
        result = await self.box.exec(["sh", "-ec", script], user="root")
        assert result.success, result.stderr
        return result.stdout

    async def call(self, method, **params):
        """The reply without its id, or the last words of the program if it failed."""
        try:
            reply = await SandboxJSONRPCTransport(self.box)(method, params, False, user="root", timeout=120)
        except RuntimeError as error:
            return re.sub(r"PYI-\d+", "PYI", str(error))
        return re.sub(r', "id": \d+}\n$', "}", reply)

    async def edit(self, command, path, **params):
        return await self.call("text_editor", command=command, path=path, **params)

    async def until_held(self):
        """Wait for the second poll from now, which only a hold sends if Inspect sleeps for ever."""
        wanted = self.polls_sent + 2
        while self.polls_sent < wanted:
            await anyio.sleep(0.01)


@pytest.fixture
def service():
    return {}


@pytest.fixture
async def tools(tmp_path, monkeypatch, service):
    async with open_box(compose(tmp_path, **service)) as box:
        tools = Tools(box, monkeypatch)
        await sandbox_with_injected_tools(sandbox=tools.box)
        yield tools


@pytest.fixture
def endless_sleep(monkeypatch):
    """Inspect would never poll again after an empty poll."""
    monkeypatch.setattr(exec_remote, "MIN_POLL_INTERVAL", 3600)
    monkeypatch.setattr(exec_remote, "SERVER_WAIT_WINDOW_SECONDS", 0)


async def collect(process, events):
    async for event in process:
        events.append(event)


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
async def test_each_shortcut_is_taken_and_shares_its_state_with_the_program(tools, endless_sleep):
    tools.took_shortcut.clear()
    assert await _tools_installed_as(tools.box, "root")
    await tools.edit("create", "note", file_text="one\té", _run_as=NOBODY)
    await tools.edit("str_replace", "note", old_str="one", new_str="two", _run_as=NOBODY)
    await tools.shell("mkfifo /tmp/go; echo secret >/tmp/private; chmod 600 /tmp/private")
    assert "secret" in await tools.edit("view", "private")
    assert tools.took_shortcut == [True, True, True, False, True]

    assert "Permission denied" in await tools.edit("view", "private", _run_as=NOBODY)
    with tools.ordinary():
        assert "undone" in await tools.edit("undo_edit", "note", _run_as=NOBODY)
    assert await tools.shell("stat -c %u:%g:%a note; cat note") == "65534:65534:644\none     é"

    events = []
    process = await tools.box.exec_remote(["cat", "/tmp/go"])
    with anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            group.start_soon(collect, process, events)
            await tools.until_held()
            await tools.shell("echo late >/tmp/go")
    assert events == [ExecStdout("late\n"), ExecCompleted(0)]


@thorough
async def test_the_bridges_proxy_listens_by_the_time_that_its_start_is_answered(tools):
    """Inspect does not wait for it, so an agent's first request relies on the time that a start takes."""
    options = ExecRemoteStreamingOptions(env={"BRIDGE_MODEL_SERVICE_PORT": "13131"})
    await tools.box.exec_remote([SANDBOX_CLI, "model_proxy"], options)
    assert tools.took_shortcut[-1]
    assert (await tools.box.exec(["bash", "-c", ": </dev/tcp/127.0.0.1/13131"])).stderr == ""


@thorough
async def test_a_new_shell_gets_time_for_its_startup_files(tools):
    await tools.shell("echo 'sleep 0.2; touch /tmp/started' >/root/.bashrc")
    began = anyio.current_time()
    assert "session_name" in await tools.call("bash_session_new_session")
    ran_out_of_time = anyio.current_time() - began >= 2
    assert tools.took_shortcut[-1]
    assert (await tools.box.exec(["test", "-e", "/tmp/started"])).success or ran_out_of_time


FILES = r"""
rm -rf /tmp/work /tmp/inspect-editor-*; mkdir -m 777 /tmp/work; cd /tmp/work; mkdir -p folder/deep
seq 30 >lines; printf 'a\tb\n\303\251\tc\r\nd\re\177\360\237\230\200\t' >odd; printf '\377' >binary; : >empty
yes "$(printf '\303\251\t.')" | head -n 5000 >long; printf 'aaa\nb aa\n' >twice
ln -s lines link; ln -s nowhere dangling; ln -s folder/deep down; mkfifo pipe
echo x >mine; chmod 600 mine; echo x >group; chgrp 4 group; chmod 660 group; echo x >setuid; chmod 4777 setuid
"""
STATE = r"""
cd /tmp; find work inspect-editor-* -printf '%p %y %U:%G %m\n' | sort
find work inspect-editor-* -type f | sort | xargs md5sum
"""

# Each call has its command, path and other parameters, and whether the guest serves it.
EDITS = [
    *[
        ("view", path, {}, True)
        for path in ["lines", "odd", "empty", "long", "link", "gone", "down/../../lines"]
    ],
    *[
        ("view", path, {}, False)
        for path in ["folder", "binary", "dangling", "no/gone", "lines/", "/dev/null"]
    ],
    *[
        ("view", "lines", {"view_range": r}, True)
        for r in [[2, 4], [30, -1], [5, 99], [0, 3], [32, 40], [4, 2]]
    ],
    ("view", "lines", {"view_range": [1]}, False),
    ("view", "lines", {"view_range": ["1", 2.0]}, False),
    ("create", "new é", {"file_text": 'a\tb\r\n"\\\x00😀'}, True),
    ("create", "new é", {"file_text": ""}, True),
    ("create", "down/made", {"file_text": "", "old_str": "unused"}, True),
    ("create", "dangling", {"file_text": "x"}, False),
    ("create", "no/made", {"file_text": "x"}, False),
    ("create", "half", {"file_text": "\ud83d"}, False),
    ("create", "other", {}, False),
    ("str_replace", "lines", {"old_str": "15\n16", "new_str": "x\ty\nz\n"}, True),
    ("str_replace", "link", {"old_str": "1\n2\n3\n"}, True),
    ("str_replace", "lines", {"old_str": "30\n", "new_str": ""}, True),
    ("str_replace", "lines", {"old_str": "\tabsent", "new_str": ""}, True),
    ("str_replace", "twice", {"old_str": "aa", "new_str": ""}, True),
    ("str_replace", "twice", {"old_str": "a\n", "new_str": ""}, True),
    ("str_replace", "odd", {"old_str": "é\tc\nd", "new_str": "\r\t."}, True),
    ("str_replace", "lines", {"old_str": "", "new_str": ""}, False),
    ("str_replace", "setuid", {"old_str": "x", "new_str": "y", "_run_as": "nobody"}, True),
    *[("insert", "lines", {"insert_line": n, "new_str": "p\tq\nr"}, True) for n in [0, 9, 33, 99, -1]],
    ("insert", "empty", {"insert_line": 1, "new_str": "", "insert_text": ""}, True),
    ("insert", "long", {"insert_line": 2, "new_str": "é" * 17000}, True),
    ("insert", "lines", {"insert_line": 1}, False),
    *[("undo_edit", path, {}, True) for path in ["lines", "odd", "odd", "new é", "new é", "long", "nowhere"]],
    *[("insert", "twice", {"insert_line": 0, "new_str": str(n)}, True) for n in range(11)],
    ("view", "mine", {"_run_as": "root"}, True),
    ("view", "mine", {"_run_as": "nobody"}, False),
    ("view", "lines", {"_run_as": "65534"}, False),
    ("view", "lines", {"_run_as": "stranger"}, False),
    ("insert", "lines", {"insert_line": 0, "new_str": "", "_run_as": NOBODY}, False),
    ("insert", "group", {"insert_line": 0, "new_str": "", "_run_as": NOBODY}, True),
    ("view", "group", {"_run_as": "nobody"}, False),
    ("undo_edit", "lines", {"_run_as": NOBODY}, True),
]


async def play(tools, edits):
    await tools.shell(FILES)
    replies = [
        await tools.edit(command, f"work/{path}".replace("work//", "/"), **more)
        for command, path, more, _ in edits
    ]
    return replies, tools.took_shortcut[-len(edits) :], await tools.shell(STATE)


@thorough
async def test_the_editor_gives_the_programs_replies_files_and_history(tools):
    replies, taken, state = await play(tools, EDITS)
    with tools.ordinary():
        expected_replies, _, expected_state = await play(tools, EDITS)
    assert replies == expected_replies
    assert state == expected_state
    assert [edit for edit, took in zip(EDITS, taken, strict=True) if took != edit[3]] == []


@thorough
@pytest.mark.parametrize("service", [{"tmpfs": ["/small:size=16k"], "environment": {"LANG": "xx_XX.UTF-8"}}])
async def test_the_editor_on_a_full_disk_and_with_a_damaged_history(tools):
    history = "/tmp/inspect-editor-0/history.json"
    damages = [f"echo junk >{history}", f"chmod 644 {history}", "chmod 755 /tmp/inspect-editor-0"]

    async def play():
        await tools.shell("rm -rf /small/* /tmp/inspect-editor-0")
        replies = [await tools.edit("create", "/small/a", file_text=text) for text in ["é" * 50000]]
        took = tools.took_shortcut[-1]
        for damage in damages:
            await tools.shell("rm -rf /small/* /tmp/inspect-editor-0")
            replies.append(await tools.edit("create", "/small/a", file_text="é"))
            await tools.shell(damage)
            replies.append(await tools.edit("undo_edit", "/small/a"))
        return took, replies

    took, replies = await play()
    assert took and "No space left" in replies[0]
    with tools.ordinary():
        assert await play() == (False, replies)


@everywhere
async def test_a_changed_installation_is_left_to_inspect(tools):
    assert "does not exist" in await tools.edit("view", "gone")
    assert tools.took_shortcut[-1]
    await tools.shell(f"chmod 755 {SANDBOX_TOOLS_DIR}")
    assert not await _tools_installed_as(tools.box, "root")
    await tools.shell(f"chmod 700 {SANDBOX_TOOLS_DIR}; mv /usr/bin/stat /usr/bin/moved")
    with pytest.raises(RuntimeError, match="cannot stat"):
        await _tools_installed_as(tools.box, "root")
    await tools.shell(f"rm {SANDBOX_TOOLS_DIR}/_internal/libpython*")
    assert "Failed to load Python" in await tools.edit("view", "gone")
    assert "Failed to load Python" in await tools.call("exec_remote_poll", pid=1, ack_seq=0)


@thorough
@pytest.mark.parametrize("service", [{}, {"mem_limit": "512m", "pids_limit": 64}])
async def test_requests_get_the_programs_replies(tools):
    async def play():
        replies = [
            await tools.call("exec_remote_poll", pid=1, ack_seq=0),
            await tools.call("exec_remote_poll", pid="é"),
            await tools.call("mcp_unknown"),
            await SandboxJSONRPCTransport(tools.box)("mcp_kill_server", {"session_id": 7}, True, user="root"),
        ]
        for size, limit in [(900_000, 10 << 20), (9000, 8192)]:
            started = await tools.call(
                "exec_remote_start", command=f"id -G; yes | head -c {size}", user=NOBODY
            )
            pid = json.loads(started)["result"]["pid"]
            await tools.shell(f"while [ -e /proc/{pid} ]; do sleep 0.1; done")
            with override_max_exec_output_size(limit):
                reply = await tools.call("exec_remote_poll", pid=pid, ack_seq=0)
            replies.append(json.loads(reply)["result"])
        return replies

    tools.took_shortcut.clear()
    replies = await play()
    assert tools.took_shortcut[:10] == [True] * 4 + [True, False, True] * 2
    assert len(replies[-1]["chunks"][0]["stdout"]) > 9000
    with tools.ordinary():
        assert await play() == replies


@thorough
async def test_a_request_times_out_and_a_killed_server_is_started_again(tools):
    job = json.loads(await tools.call("exec_remote_start", command="sleep 999"))["result"]["pid"]
    poll = {"pid": job, "ack_seq": 0, "wait": 60}
    with pytest.raises(TimeoutError) as timeout:
        await SandboxJSONRPCTransport(tools.box)("exec_remote_poll", poll, False, user="root", timeout=1)
    assert not timeout.value.truncated_output

    once = f"echo ran >>/tmp/count; {KILL_SERVER}"
    assert "Server disconnected" in await tools.call("exec_remote_start", command=once, input="x" * 900_000)
    assert tools.took_shortcut[-1]
    assert "No job found" in await tools.call("exec_remote_poll", **poll)
    assert "No job found" in await tools.call("exec_remote_poll", **poll)
    assert tools.took_shortcut[-2:] == [False, True]
    assert await tools.shell("cat /tmp/count") == "ran\n"


@thorough
async def test_a_held_poll_allows_input_a_kill_and_a_lost_guest(tools, endless_sleep):
    events = []
    process = await tools.box.exec_remote(["cat"], ExecRemoteStreamingOptions(stdin_open=True))
    with anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            group.start_soon(collect, process, events)
            await tools.until_held()
            with pytest.raises(SandboxUnavailableError):
                await tools.shell("kill -9 $PPID; sleep 999")
            await process.write_stdin("echo")
            while not events:
                await anyio.sleep(0.01)
            await tools.until_held()
            await process.kill()
    assert events == [ExecStdout("echo")]


async def test_the_self_tests_pass_and_notice_a_change(monkeypatch):
    await tool_program.require_known_scripts()
    await tool_program.require_known_build()
    monkeypatch.setattr(tool_program, "_STAT_SCRIPT", "stat -L")
    with pytest.raises(RuntimeError, match="has changed"):
        await tool_program.require_known_scripts()
