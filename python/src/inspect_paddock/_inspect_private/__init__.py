"""Every use of Inspect's private names, and all inspection of its stack frames.

Inspect may change any of this in any release, so `_self_test` tries it before a sandbox starts.
A missing name does not fail the import: Inspect ignores an error from a plugin's import, and with
PADDOCK_REPLACE it would then run the task on Docker. The name is listed in `missing` instead.

Each shortcut keeps its own names in a submodule, and looks them up with `optional`.
"""

import importlib
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from logging import Logger
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, cast

import inspect_ai.util
from inspect_ai import Task
from inspect_ai.approval import Approval
from inspect_ai.scorer import Scorer, Target, score
from inspect_ai.solver import Plan, Solver
from inspect_ai.tool import ToolCall, ToolInfo
from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentSpec

from paddock._errors import PaddockConfigError

missing: list[str] = []
"""The required names that the installed Inspect lacks. No sandbox starts unless this is empty."""


def optional(module: str, name: str) -> Any:
    """A name in a module of Inspect, or None."""
    try:
        return getattr(importlib.import_module(f"inspect_ai.{module}"), name)
    except (ImportError, AttributeError):
        return None


def _required(module: str, name: str) -> Any:
    """A name in a module of Inspect, or a function that raises an error about its absence."""
    if (found := optional(module, name)) is not None:
        return found
    full_name = f"inspect_ai.{module}.{name}"
    missing.append(full_name)

    def absent(*args: object, **keywords: object) -> NoReturn:
        raise PaddockConfigError(unsupported(f"it has no {full_name}"))

    return absent


def unsupported(problem: str) -> str:
    """The message for a release of Inspect that Paddock cannot rely on."""
    return (
        f"Paddock cannot run safely with inspect-ai {inspect_ai.__version__}: {problem}; "
        "upgrade inspect-paddock, or install an earlier inspect-ai"
    )


# Conveniences. Each has an ordinary substitute.

PrerequisiteError: type[Exception] = optional("_util.error", "PrerequisiteError") or PaddockConfigError
"""The exception that Inspect prints without a traceback."""

warn_once: Callable[[Logger, str], None] = optional("_util.logger", "warn_once") or Logger.warning


# What a sample's environment and score depend on.

sample_active: Callable[[], Any] = _required("log._samples", "sample_active")
sandbox_prebuilt: Callable[[], bool] = _required("util._sandbox.environment", "sandbox_prebuilt")
task_run_dir: Callable[[Task], str] = _required("_eval.task.util", "task_run_dir")
inspect_data_dir: Callable[[str], Path] = _required("_util.appdirs", "inspect_data_dir")

# The last release of Inspect for Python 3.10 does not export this class.
_timeout_class = optional("util", "SandboxTimeoutError") or _required(
    "util._sandbox.events", "SandboxTimeoutError"
)


def timeout_error(message: str, output: str | None) -> Exception:
    """Inspect's exception for a command that outran its timeout."""
    error = _timeout_class(message, output)
    error.reason = "command"
    return cast(Exception, error)


_registry_add = _required("_util.registry", "registry_add")
_registry_info = _required("_util.registry", "RegistryInfo")


def register_sandbox_type(provider: type[SandboxEnvironment], name: str) -> bool:
    """Register a class under a qualified name, even one of Inspect's own, and say whether that worked."""
    try:
        _registry_add(provider, _registry_info(type="sandboxenv", name=name))
    except Exception:
        return False
    return True


def is_providers_tool(tool: ToolInfo) -> bool:
    """Whether Inspect has marked a tool as one that a model's provider implements."""
    return "__internal_tool_type__" in (tool.options or {})


# Tool approval. Only T1 and T2 need it, and `_approver` tests it before such a sample starts.

approval_module: Any = optional("approval", "_apply")
_record_approval = optional("approval._call", "record_approval")


def wrap_tool_approval(
    is_limited: Callable[[], bool],
    reject: Callable[[ToolCall], Approval | None],
    on_rejected: Callable[[ToolCall], Awaitable[None]],
) -> None:
    """Patch `approval_module`, so that `reject` sees each call before a sample's own approvers do.

    `reject` returns None to pass a call on to them.
    """
    inspects_apply = approval_module.apply_tool_approval
    has_approvers = approval_module.have_tool_approval

    async def apply(message: str, call: ToolCall, *rest: Any, **where: Any) -> Any:
        rejection = reject(call)
        if rejection is None:
            return await inspects_apply(message, call, *rest, **where)
        _record_approval("paddock", message, call, None, rejection, **where)
        await on_rejected(call)
        return False, rejection

    approval_module.apply_tool_approval = apply
    approval_module.have_tool_approval = lambda: is_limited() or has_approvers()


# Who is calling. Inspect gives a provider no way to ask, so these functions read the stack.

init_sample_sandboxes: Callable[..., Awaitable[object]] = _required(
    "util._sandbox.context", "init_sandbox_environments_sample"
)
_sandbox_with_injection = _required("util._sandbox.context", "sandbox_with_injection")
_run_setup_script = _required("util._sandbox.context", "setup_sandbox_environment")
_copy_sample_files = _required("util._sandbox.context", "copy_sandbox_environment_files")
_unroll = _required("solver._chain", "unroll")

_INSPECTS_OWN = [
    getattr(function, "__code__", None)
    for function in (init_sample_sandboxes, _sandbox_with_injection, inspect_ai.util.sandbox_with, score)
]


def _frames() -> Iterator[FrameType]:
    """The stack, innermost frame first."""
    # traceback.walk_stack would also work out each line number, which every write would wait for.
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _called_from(function: Any) -> bool:
    code = function.__code__
    return any(frame.f_code is code for frame in _frames())


def in_setup_script() -> bool:
    """Whether Inspect is running a sample's `setup`."""
    return _called_from(_run_setup_script)


def in_sample_files() -> bool:
    """Whether Inspect is writing a sample's `files`, which it does before the agent starts."""
    return _called_from(_copy_sample_files)


def task_being_resolved() -> object:
    """The task whose sandbox Inspect is resolving. Only `config_files` itself may call this."""
    return sys._getframe(2).f_locals.get("task")


def setup_solvers() -> Sequence[object]:
    """The steps of `Task(setup=...)`, if called while a sample starts."""
    tasks = (frame.f_locals.get("task") for frame in _frames() if "task" in frame.f_code.co_varnames)
    task = next((task for task in tasks if isinstance(task, Task)), None)
    return _unroll(task.setup) if task and task.setup else []


def has_trusted_caller(setup: Sequence[object]) -> bool:
    """Whether Inspect's own code or a step in `setup` is on the stack, with no tool call inside it.

    Inspect's own code is the start of a sample, the search for a tool's program, its injection, and `score`.
    """
    for frame in _frames():
        if frame.f_code.co_name == "call_tool":
            return False
        if frame.f_code in _INSPECTS_OWN:
            return True
        if frame.f_code is Plan.__call__.__code__:
            index = frame.f_locals.get("index", len(setup))
            if index < len(setup) and frame.f_locals["solver"] is setup[index]:
                return True
    return False


# The parts of Inspect's task runner that the self-test drives.

resolve_task_sandbox: Callable[[Task, str], SandboxEnvironmentSpec | None] = _required(
    "_eval.loader", "resolve_task_sandbox"
)
resolve_plan: Callable[[Task, Solver | None], Plan] = _required("_eval.task.run", "resolve_plan")
init_scoring_context: Callable[[list[Scorer], Target], None] = _required(
    "scorer._score", "init_scoring_context"
)
_run_sample = _required("_eval.task.run", "task_run_sample")
_injectable = _required("util._sandbox.context", "SandboxInjectable")


async def inject_unless(is_injected: Callable[[SandboxEnvironment], Awaitable[bool]]) -> None:
    """Go through the steps with which Inspect's tools inject their program, with nothing to inject."""
    await _sandbox_with_injection(_injectable(detector=is_injected, injector=is_injected))


def runner_names_its_task() -> bool:
    """Whether the function that runs a sample has the variable that `setup_solvers` looks for."""
    return "task" in _run_sample.__code__.co_varnames
