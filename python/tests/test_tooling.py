"""The tooling levels T1 and T2, in real evaluations."""

import json
import subprocess
import sys

import anyio
import pytest
from inspect_ai import Task
from inspect_ai import eval as inspect_eval
from inspect_ai.agent import react
from inspect_ai.approval import Approval, ApprovalPolicy, approver, auto_approver
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.scorer import Score, accuracy, score, scorer
from inspect_ai.solver import solver, use_tools
from inspect_ai.tool import ToolDef, bash, text_editor, web_search
from inspect_ai.util import SandboxEnvironmentSpec, sandbox, span

from inspect_paddock import PaddockConfig, _approver, _inspect_private, trusted
from support import IMAGE, compose, evaluate, paddock, scripted, tool_messages


def limited(**settings):
    return SandboxEnvironmentSpec("paddock", PaddockConfig(image=IMAGE, **settings))


def runs(name, *command):
    async def execute():
        return (await sandbox().exec(list(command))).stdout

    return ToolDef(execute, name=name, description=name, parameters={})


def local(name, calls):
    async def execute():
        calls.append(name)
        return "ok"

    return ToolDef(execute, name=name, description=name, parameters={})


def errors(log):
    assert log.status == "success", log.error
    return [message.error and message.error.type for message in tool_messages(log.samples[0])]


async def shell_runs():
    try:
        return (await sandbox().exec(["sh", "-c", "true"])).success
    except PermissionError:
        return False


@pytest.mark.parametrize(
    ("profile", "outcomes"), [("T0", [None, None, None]), ("T1", ["approval", None, "approval"])]
)
def test_a_forbidden_call_is_rejected_by_inspect_eval(tmp_path, profile, outcomes):
    lists = "tools: [look], commands: [[echo, '*']]" if profile == "T1" else ""
    service = f"{{image: '{IMAGE}', network_mode: none, command: sleep infinity}}"
    (tmp_path / "compose.yaml").write_text(
        f"services: {{default: {service}}}\nx-paddock: {{profile: {profile}, {lists}}}"
    )
    (tmp_path / "task.py").write_text(f"""
import sys
sys.path[:0] = {sys.path!r}
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from support import scripted
from test_tooling import runs

@task
def example():
    tools = [bash(), runs("look", "echo", "seen"), runs("look_more", "echo", "seen")]
    model = scripted("echo ran", ("look", {{}}), ("look_more", {{}}))
    return Task([Sample("go")], solver=[use_tools(tools), generate()], model=model, sandbox="paddock")
""")
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval", "task.py", "--display", "none"]
    subprocess.run(command, check=True)
    log = read_eval_log(next((tmp_path / "logs").iterdir()))
    assert errors(log) == outcomes
    record, rejected = log.samples[0].store["paddock"], ["bash", "look_more"] * (profile == "T1")
    assert (record["profile"], record["rejected_tools"]) == (f"{profile}.H1.N2", rejected)
    lines = paddock("audit", "--json", "--kind", "tool", record["audit"]["path"]).splitlines()
    assert [json.loads(line)["tool"]["name"] for line in lines] == rejected


@pytest.mark.parametrize("placed", ["eval", "agent"])
def test_the_users_approver_comes_second(placed):
    asked, ran = [], []

    @approver
    def own():
        async def approve(message, call, view, history):
            asked.append(call.function)
            return Approval(decision="reject" if call.function == "vetoed" else "approve")

        return approve

    names, policy = ["unlisted", "listed", "vetoed"], [ApprovalPolicy(own(), "*")]
    tools = [local(name, ran) for name in names]
    agent = react(tools=tools, submit=False, approval=policy if placed == "agent" else None)
    calls = [(name, {}) for name in names]
    log = evaluate(
        limited(tools=names[1:]), *calls, solver=agent, approval=policy if placed == "eval" else None
    )
    assert errors(log) == ["approval", None, "approval"]
    assert (asked, ran) == (["listed", "vetoed"], ["listed"])


def test_a_listed_tool_runs_only_listed_commands():
    config = limited(tools=["bash", "look"], commands=[["echo", "*"]])
    log = evaluate(config, "echo ran", ("look", {}), tools=[bash(), runs("look", "echo", "seen")])
    assert errors(log) == ["permission", None]
    assert "T1 permits only the listed commands" in tool_messages(log.samples[0])[0].error.message
    assert "was denied a command" in log.samples[0].store["paddock"]["denials"][0]


@pytest.mark.parametrize("config", [limited(profile="T2", tools=["listed"]), None])
def test_t2_permits_no_tool_with_or_without_a_sandbox(config, monkeypatch):
    ran = []
    if config is None:
        assert errors(evaluate(None, ("listed", {}), tools=[local("listed", [])])) == [None]
        monkeypatch.setenv("PADDOCK_PROFILE", "T2")
    everything = [ApprovalPolicy(auto_approver(), "*")]
    log = evaluate(config, ("listed", {}), tools=[local("listed", ran)], approval=everything)
    assert (errors(log), ran) == (["approval"], [])


def test_what_is_exempt():
    seen = {}

    def note(name):
        async def execute():
            seen[name] = await shell_runs()
            return "ok"

        return execute

    @solver
    def prepare():
        async def solve(state, generate):
            await note("task setup")()
            return state

        return solve

    @solver
    def work():
        async def solve(state, generate):
            assert await sandbox().read_file("/tmp/made") == "by setup\n"
            await note("solver")()
            async with span("init"):
                await note("a span named init")()
            with trusted():
                async with anyio.create_task_group() as group:
                    group.start_soon(note("trusted block"))
                state = await generate(state)
            await note("after the block")()
            await score(state)
            return state

        return solve

    @scorer(metrics=[accuracy()])
    def judge():
        async def mark(state, target):
            await note("final scorer" if "scorer" in seen else "scorer")()
            return Score(value=1)

        return mark

    async def vouched():
        with trusted():
            return await note("trusted block in a tool")()

    tools = [
        ToolDef(note("tool in a trusted block"), name="plain", description="plain", parameters={}),
        ToolDef(vouched, name="vouched", description="vouched", parameters={}),
    ]
    task = Task(
        [Sample("go", setup="echo by setup > /tmp/made")],
        setup=prepare(),
        solver=[use_tools(tools), work()],
        scorer=judge(),
        sandbox=limited(tools=["plain", "vouched"]),
    )
    (log,) = inspect_eval(task, model=scripted(("plain", {}), ("vouched", {})), display="none")
    assert errors(log) == [None, None]
    exempt = ["task setup", "trusted block", "trusted block in a tool", "scorer", "final scorer"]
    others = ["solver", "a span named init", "tool in a trusted block", "after the block"]
    assert seen == dict.fromkeys(exempt, True) | dict.fromkeys(others, False)


def test_tools_are_injected_but_their_launcher_must_be_listed():
    view = ("text_editor", {"command": "view", "path": "/etc/passwd"})
    log = evaluate(limited(tools=["text_editor"]), view, tools=[text_editor()])
    assert errors(log) == ["permission"]
    launcher = log.samples[0].store["paddock"]["denials"][0].split(", and ")[1].split()[0]
    log = evaluate(limited(tools=["text_editor"], commands=[[launcher, "exec"]]), view, tools=[text_editor()])
    assert errors(log) == [None]


@pytest.mark.parametrize("listed", [None, ["web_search", "think", "look"], ["think", "look"]])
def test_tools_outside_the_sandbox(listed):
    config = limited(tools=listed, commands=listed and [["true"]])
    tools = [web_search("openai"), local("think", []), runs("look", "true")]
    log = evaluate(config, ("think", {}), ("look", {}), tools=tools)
    assert errors(log) == [None, None]
    (sample,) = log.samples
    offered = {tool.name for event in sample.events if event.event == "model" for tool in event.tools}
    searches = listed is None or "web_search" in listed
    assert ("web_search" in offered) == searches
    at_provider = {"web_search": "provider"} if searches else {}
    assert sample.store["paddock"]["outside_tools"] == {"think": "evaluation"} | at_provider


def test_nothing_starts_if_inspect_passes_by_the_approver(tmp_path, monkeypatch):
    async def anything(*args, **where):
        return True, None

    _approver._install()
    monkeypatch.setattr(_inspect_private.approval_module, "apply_tool_approval", anything)
    _approver._holds.cache_clear()
    try:
        log = evaluate(limited(profile="T1"), "echo ran")
        assert errors(evaluate(compose(tmp_path), "echo ran")) == [None]
    finally:
        _approver._holds.cache_clear()
    assert "would pass by Paddock's approver" in log.error.message
    assert tool_messages(log.samples[0]) == []
