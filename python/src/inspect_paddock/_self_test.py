"""Checks that the installed Inspect behaves as `_inspect_private` and `_phase` assume.

The test plays a small sample through Inspect's own functions, with a sandbox that only records how each
call was classified. The classification decides which commands bypass T1 and T2, which get the setup
allowlist, and which reach a box that was revived for scoring.

The loop in which Inspect calls a task's scorers cannot run apart from an evaluation. So the test opens a
span of the type "scorer" itself, as that loop does. The type is part of Inspect's log format.
"""

import contextvars
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from inspect_ai import Task
from inspect_ai.model import ChatMessageAssistant, ModelName, execute_tools
from inspect_ai.scorer import Score, Scorer, Target, score, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolCall, ToolDef
from inspect_ai.util import ExecResult, SandboxEnvironment, sandbox, sandbox_with, span

from paddock._errors import PaddockConfigError

from . import _inspect_private as private
from ._approver import limit_to_tool
from ._config import K8S_DEFAULTS
from ._phase import in_scorer, in_tool_call, is_trusted, trusted

_NAME = "paddock_self_test"

_EXPECTED = {
    "a sample's files": {"trusted", "sample files"},
    "a sample's setup script": {"trusted", "setup script"},
    "a setup solver": {"trusted"},
    "a tool in a setup solver": {"tool"},
    "a solver": set(),
    "a tool": {"tool"},
    "a trusted block": {"trusted"},
    "a tool in a trusted block": {"tool"},
    "a tool's search for a program": {"trusted", "tool"},
    "a tool's injection": {"trusted", "tool"},
    "an intermediate score": {"trusted"},
    "a scorer": {"trusted", "scorer"},
    "a tool in a scorer": {"scorer", "tool"},
}
"""How the first call that each caller makes on a sandbox must be classified."""


class _Recorder(SandboxEnvironment):
    """A sandbox that runs nothing, and records the classification of each caller's first call."""

    def __init__(self) -> None:
        super().__init__()
        self.setup = private.setup_solvers()
        self.caller = ""
        self.seen: dict[str, set[str]] = {}

    def record(self, caller: str) -> None:
        answers = {
            "trusted": is_trusted(self.setup),
            "tool": in_tool_call(),
            "scorer": in_scorer(),
            "setup script": private.in_setup_script(),
            "sample files": private.in_sample_files(),
        }
        self.seen.setdefault(caller, {name for name, answer in answers.items() if answer})

    async def exec(self, *args: Any, **keywords: Any) -> ExecResult[str]:
        self.record(self.caller or "a sample's setup script")
        return ExecResult(True, 0, "", "")

    async def write_file(self, *args: Any, **keywords: Any) -> None:
        self.record("a sample's files")

    async def read_file(self, *args: Any, **keywords: Any) -> Any:
        return b""

    @classmethod
    async def sample_init(cls, *args: Any, **keywords: Any) -> dict[str, SandboxEnvironment]:
        return {"default": cls()}

    @classmethod
    async def sample_cleanup(cls, *args: Any, **keywords: Any) -> None:
        pass


def _recorder() -> _Recorder:
    return sandbox().as_type(_Recorder)


async def _command() -> None:
    await sandbox().exec(["true"])


async def _call(caller: str, action: Callable[[], Awaitable[object]] = _command) -> None:
    _recorder().caller = caller
    await action()


async def _call_in_tool(caller: str, action: Callable[[], Awaitable[object]] = _command) -> None:
    async def execute() -> str:
        await _call(caller, action)
        return ""

    message = ChatMessageAssistant(content="", tool_calls=[ToolCall(id=_NAME, function=_NAME, arguments={})])
    await execute_tools([message], [ToolDef(execute, name=_NAME, description=_NAME, parameters={})])


async def _is_injected(box: SandboxEnvironment) -> bool:
    return (await box.exec(["true"])).success


async def _setup_step(state: TaskState) -> None:
    await _call("a setup solver")
    await _call_in_tool("a tool in a setup solver")


async def _agent_step(state: TaskState) -> None:
    await _call("a solver")
    await _call_in_tool("a tool")
    with trusted():
        await _call("a trusted block")
        await _call_in_tool("a tool in a trusted block")
    await _call_in_tool("a tool's search for a program", lambda: sandbox_with("true", on_path=True))
    await _call_in_tool("a tool's injection", lambda: private.inject_unless(_is_injected))
    await _call("an intermediate score", lambda: score(state))


@solver(name=_NAME)
def _solver(step: Callable[[TaskState], Awaitable[None]]) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        await step(state)
        return state

    return solve


@scorer(metrics=[], name=_NAME)
def _scorer() -> Scorer:
    async def judge(state: TaskState, target: Target) -> Score:
        await _command()
        return Score(value=0)

    return judge


async def _no_model(state: TaskState, *args: Any, **keywords: Any) -> TaskState:
    return state


async def _play_sample(task: Task) -> dict[str, set[str]]:
    """Run the phases of a sample in the order of Inspect's runner, and return what the sandbox saw."""
    limit_to_tool(_NAME)  # PADDOCK_PROFILE would otherwise reject the test's tool
    await private.init_sample_sandboxes(
        sandboxenv_type=_Recorder, task_name=_NAME, config=None, files={"a": b""}, setup=b"true", metadata={}
    )
    private.init_scoring_context([_scorer()], Target(""))
    state = TaskState(model=ModelName("none/none"), sample_id=0, epoch=1, input="", messages=[])
    await private.resolve_plan(task, None)(state, _no_model)
    async with span(_NAME, type="scorer"):
        await _call("a scorer")
        await _call_in_tool("a tool in a scorer")
    return _recorder().seen


def _find_problem() -> str | None:
    if private.missing:
        return f"it has no {', '.join(private.missing)}"
    if not private.runner_names_its_task():
        return "a task's setup solvers cannot be found"
    # Any file will do as the config, if Inspect would neither discover it nor pass it on by itself.
    task = Task(setup=_solver(_setup_step), solver=_solver(_agent_step), sandbox=("docker", K8S_DEFAULTS))
    resolved = private.resolve_task_sandbox(task, "paddock")
    if resolved is None or resolved.config != K8S_DEFAULTS:
        return "a task would lose its own config under --sandbox paddock"
    seen = anyio.run(_play_sample, task)
    for caller, expected in _EXPECTED.items():
        if caller not in seen:
            return f"a call from {caller} did not reach the sandbox"
        if seen[caller] != expected:
            return f"a call from {caller} counts as {sorted(seen[caller])}, and not as {sorted(expected)}"
    return None


@functools.cache
def problem() -> str | None:
    """What is wrong with the installed Inspect, if anything. This needs a thread without an event loop."""
    try:
        # The empty context keeps the test out of the transcript and limits of any real sample.
        return contextvars.Context().run(_find_problem)
    except Exception as error:
        return f"the self-test failed with {error!r}"


async def require_supported_inspect() -> None:
    """Raise unless the self-test passes. It runs once in a process."""
    has_run = problem.cache_info().currsize > 0
    if found := problem() if has_run else await anyio.to_thread.run_sync(problem):
        raise PaddockConfigError(private.unsupported(found))
