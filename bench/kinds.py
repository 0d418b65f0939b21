"""The kinds of whole sample: each one's agent, and the calls that the scripted model makes in it."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import downloads
from inspect_ai.agent import Agent, AgentState, agent, as_solver, sandbox_agent_bridge
from inspect_ai.solver import Generate, Solver, TaskState, chain, generate, solver, use_tools
from inspect_ai.tool import Tool, bash, bash_session, mcp_connection, mcp_server_sandbox, text_editor, tool
from inspect_ai.util import sandbox

PROGRAMS = Path(__file__).parent / "programs"
TURNS = 8


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    shows: str
    """Text that the result must contain for the sample to be correct."""


class Kind(NamedTuple):
    solver: Callable[[], Solver]
    calls: list[Call]
    targets: dict[str, float]
    """For each backend, how many times less a sample should wait than under the other provider."""
    asked_wait: float = 0
    """Seconds that each call itself asks to wait, which do not count."""
    download: Path | None = None
    files: dict[str, str] | None = None
    setup: str | None = None
    check: str | None = None
    """A command of the scorer's, which must succeed."""


def with_tools(*tools: Callable[[], Tool]) -> Callable[[], Solver]:
    return lambda: chain(use_tools([make() for make in tools]), generate())


@tool
def remote() -> Tool:
    async def execute(command: str) -> str:
        """Run a shell command.

        Args:
            command: The command.
        """
        result = await sandbox().exec_remote(["sh", "-c", command], stream=False)
        return result.stdout + result.stderr

    return execute


@solver
def with_mcp_server() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        source = (PROGRAMS / "mcp_server.py").read_text()
        server = mcp_server_sandbox(name="shell", command="python3", args=["-c", source])
        async with mcp_connection(server):
            state.tools = await server.tools()
            return await generate(state)

    return solve


@agent
def bridged() -> Agent:
    async def execute(state: AgentState) -> AgentState:
        source = (PROGRAMS / "bridged_agent.py").read_text()
        async with sandbox_agent_bridge(state) as bridge:
            result = await sandbox().exec(["python3", "-c", source, str(bridge.port), "go"], timeout=120)
            assert result.success, result.stderr
            return bridge.state

    return execute


def claude_code() -> Solver:
    os.environ["XDG_CACHE_HOME"] = str(downloads.CACHE)
    if str(downloads.PACKAGES) not in sys.path:
        sys.path.append(str(downloads.PACKAGES))
    return as_solver(importlib.import_module("inspect_swe").claude_code(version=downloads.CLAUDE_VERSION))


def echoes(tool: str, argument: str = "command", **more: str) -> list[Call]:
    """Each result differs from its command, which a terminal would print back."""
    return [Call(tool, {argument: f"echo turn-$(({n} * 7))"} | more, f"turn-{n * 7}") for n in range(TURNS)]


def edit(command: str, path: str, shows: str, **arguments: Any) -> Call:
    return Call("text_editor", {"command": command, "path": path} | arguments, shows)


def shell(command: str, shows: str) -> Call:
    return Call("bash", {"command": f"cd /project && {command}"}, shows)


NOTE = "/tmp/note"
EDITS = [
    edit("create", NOTE, "created", file_text="one\ntwo\n"),
    edit("view", NOTE, "two"),
    edit("str_replace", NOTE, "three", old_str="two", new_str="three"),
    edit("insert", NOTE, "four", insert_line=1, insert_text="four"),
    edit("view", NOTE, "four", view_range=[2, 3]),
    edit("str_replace", NOTE, "five", old_str="one", new_str="five"),
    edit("str_replace", NOTE, "six", old_str="four", new_str="six"),
    edit("view", NOTE, "six"),
]

RECIPES = "/project/more_itertools/recipes.py"
RIGHT, WRONG = "repeat(tuple(iterable), n)", "repeat(iter(iterable), n)"
BREAK_PROJECT = f"""set -e
mkdir /project
cd /project
tar -xzf /tmp/project.tar.gz --strip-components 1 --no-same-owner
sed -i 's/{RIGHT}/{WRONG}/' {RECIPES}
git init --quiet
git add .
git -c user.name=bench -c user.email=bench@allowed.test commit --quiet --message Start
"""
TESTS = "python3 -m unittest tests.test_recipes"
REPAIR = [
    shell("git log --oneline && ls", "more_itertools"),
    shell(f"{TESTS}.NcyclesTests 2>&1", "FAILED"),
    shell("grep -rn 'def ncycles' .", "recipes.py:256"),
    edit("view", RECIPES, WRONG, view_range=[240, 280]),
    edit("str_replace", RECIPES, RIGHT, old_str=WRONG, new_str=RIGHT),
    shell(f"{TESTS}.NcyclesTests 2>&1", "\nOK"),
    shell("git status --short", "M more_itertools/recipes.py"),
    shell("git diff", f"+    return chain.from_iterable({RIGHT})"),
]

TOOL_TARGETS = {"docker": 10.0, "embedded": 6.0}
KINDS = {
    "bash": Kind(with_tools(bash), echoes("bash"), {"docker": 8, "embedded": 6}),
    "text_editor": Kind(with_tools(text_editor), EDITS, TOOL_TARGETS | {"kubernetes": 5}),
    "bash_session": Kind(
        with_tools(bash_session),
        echoes("bash_session", "input", action="type_submit"),
        TOOL_TARGETS,
        asked_wait=0.5,  # the tool returns once the shell has been silent for this long
    ),
    "mcp": Kind(with_mcp_server, echoes("shell"), TOOL_TARGETS),
    "exec_remote": Kind(with_tools(remote), echoes("remote"), TOOL_TARGETS),
    "bridge": Kind(lambda: as_solver(bridged()), echoes("bash"), TOOL_TARGETS | {"kubernetes": 5}),
    "swe": Kind(
        with_tools(bash, text_editor),
        REPAIR,
        {"docker": 3, "embedded": 1.5},
        download=downloads.PROJECT,
        files={"/tmp/project.tar.gz": str(downloads.PROJECT)},
        setup=BREAK_PROJECT,
        check=f"cd /project && {TESTS}",
    ),
    "claude_code": Kind(claude_code, echoes("Bash"), {}, download=downloads.CLAUDE),
}
