"""Inspect's own tools and services, in real evaluations."""

import pytest
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor, tool
from inspect_ai.util import ExecRemoteAwaitableOptions, background, sandbox, sandbox_service

from support import PATIENCE, compose, evaluate, tool_messages

pytestmark = pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])


@pytest.fixture(params=["root", "nobody"])
def config(request, tmp_path):
    return compose(tmp_path, user=request.param)


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded", "kubernetes"])
def test_tools_files_and_setup(config):
    log = evaluate(
        config,
        "cat given made",
        ("python", {"code": "print(6 * 7)"}),
        ("text_editor", {"command": "create", "path": "/tmp/note", "file_text": "edited"}),
        ("bash_session", {"action": "type_submit", "input": "WORD=$(cat /tmp/note)-by-$(id -un); >/tmp/set"}),
        # A session answers after half a second of silence, so its last command must start no program.
        "until [ -e /tmp/set ]; do sleep 0.05; done",
        ("bash_session", {"action": "type_submit", "input": "echo $WORD"}),
        tools=[bash(timeout=PATIENCE), python(), text_editor(), bash_session(wait_for_output=5)],
        samples=[Sample(input="go", target="edited-by-", files={"given": "one\n"}, setup="echo two >made")],
    )
    messages = tool_messages(log.samples[0])
    assert [m.error for m in messages] == [None] * 6
    assert [m.text for m in messages[:2]] == ["one\ntwo\n", "42\n"]
    assert log.samples[0].scores["includes"].value == "C"


def test_exec_remote_and_a_sandbox_service(config):
    client = "import sys; sys.path.append('/var/tmp/sandbox-services/adder'); import adder; "
    client += "print(adder.call_adder('add', a=40, b=2))"

    @solver
    def use_them():
        async def solve(state, generate):
            import anyio

            async def add(a, b):
                return a + b

            started, done = anyio.Event(), anyio.Event()
            background(lambda: sandbox_service("adder", [add], done.is_set, sandbox(), started=started))
            await started.wait()
            options = ExecRemoteAwaitableOptions(timeout=PATIENCE)
            result = await sandbox().exec_remote(["python3", "-c", client], options, stream=False)
            done.set()
            state.output.completion = result.stdout + result.stderr
            return state

        return solve

    assert evaluate(config, solver=use_them()).samples[0].output.completion == "42\n"


def test_a_scorer_reads_a_root_only_file_and_a_tool_does_not(tmp_path):
    @solver
    def plant():
        async def solve(state, generate):
            await sandbox().exec(["sh", "-c", "umask 077; echo 42 >result"], user="root")
            await sandbox().exec(["ln", "-s", "result", "link"])
            return state

        return solve

    @tool
    def read():
        async def execute(path: str):
            """Read a file.

            Args:
                path: Its path.
            """
            return await sandbox().read_file(path)

        return execute

    @scorer(metrics=[accuracy()])
    def from_file():
        async def score(state, target):
            with pytest.raises(PermissionError):
                await sandbox().read_file("link")
            return Score(value=int(await sandbox().read_file("result")))

        return score

    steps = [plant(), use_tools(read()), generate()]
    config = compose(tmp_path, user="nobody")
    sample = evaluate(config, ("read", {"path": "result"}), solver=steps, scorer=from_file()).samples[0]
    assert tool_messages(sample)[0].error.type == "permission"
    assert sample.scores["from_file"].value == 42
