"""Holds a model's tool calls to a profile's tooling level."""

import contextvars
import functools
import os
from dataclasses import dataclass
from logging import getLogger
from typing import Any

import anyio
from inspect_ai.approval import Approval
from inspect_ai.hooks import Hooks, hooks
from inspect_ai.model import ChatMessageAssistant, execute_tools
from inspect_ai.tool import ToolCall, ToolDef

from paddock._errors import PaddockConfigError

from ._inspect_private import wrap_tool_approval
from ._outside import runs_at_provider
from ._sandbox import Sandbox

logger = getLogger(__name__)


@dataclass
class _Limit:
    """The tooling level of a sample, and the tools that it permits."""

    level: str
    tools: frozenset[str] = frozenset()
    sandbox: Sandbox | None = None

    async def reject(self, tool: str) -> None:
        if self.sandbox:
            await self.sandbox.note_tool(tool, "rejected")


_sample_limit: contextvars.ContextVar[_Limit | None] = contextvars.ContextVar("paddock_limit", default=None)


def _limit() -> _Limit | None:
    """The current sample's limit, or None at T0.

    A sample without a Paddock sandbox has nowhere to list tools, so PADDOCK_PROFILE leaves it none.
    """
    level = os.environ.get("PADDOCK_PROFILE", "")[:2].upper()
    return _sample_limit.get() or (_Limit(level) if level in ("T1", "T2") else None)


def limit_to_tool(name: str) -> None:
    """Permit only one tool in the current context, which belongs to a self-test."""
    _sample_limit.set(_Limit("T1", frozenset([name])))


async def _note_rejection(call: ToolCall) -> None:
    if limit := _limit():
        await limit.reject(call.function)


def _reject_unlisted(call: ToolCall) -> Approval | None:
    limit = _limit()
    if limit is None or call.function in limit.tools:
        return None
    why = f"The tool {call.function} is not permitted: the profile is {limit.level}."
    return Approval(decision="reject", explanation=why)


@functools.cache
def _install() -> None:
    """A task or an agent can replace Inspect's list of approvers, so ours goes around the list."""
    wrap_tool_approval(lambda: _limit() is not None, _reject_unlisted, _note_rejection)


async def _calls_that_pass() -> list[str]:
    ran = []

    def canary(name: str) -> ToolDef:
        async def execute() -> str:
            ran.append(name)
            return name

        return ToolDef(execute, name=name, description=name, parameters={})

    names = ["listed", "unlisted"]
    limit_to_tool("listed")
    calls = [ToolCall(id=name, function=name, arguments={}) for name in names]
    await execute_tools([ChatMessageAssistant(content="", tool_calls=calls)], list(map(canary, names)))
    return ran


@functools.cache
def _holds() -> bool:
    """Whether this release of Inspect asks our approver. It tries two calls, apart from any sample."""
    try:
        _install()
        passed = contextvars.Context().run(anyio.run, _calls_that_pass)
    except Exception as error:
        logger.warning(f"paddock: the approver could not be tried: {error!r}")
        return False
    return passed == ["listed"] and hasattr(Hooks, "on_before_model_generate")


async def require_approver(level: str) -> None:
    """Raise if the tooling level needs the approver, and Inspect would not ask it."""
    if level != "T0" and not await anyio.to_thread.run_sync(_holds):
        raise PaddockConfigError(
            f"{level} is required, but this release of Inspect would pass by Paddock's approver; "
            "upgrade inspect-ai and inspect-paddock"
        )


async def limit_tools(info: dict[str, Any], sandbox: Sandbox) -> None:
    """Apply a sandbox's tooling level to the rest of the sample."""
    level = info["profile"][:2]
    await require_approver(level)
    _sample_limit.set(_Limit(level, frozenset(info.get("tools", [])), sandbox) if level != "T0" else None)


@hooks(name="paddock_tooling", description="Holds tools to the profile T1 or T2")
class _Tooling(Hooks):
    def enabled(self) -> bool:
        return _limit() is not None

    async def on_sample_init(self, data: Any) -> None:
        if limit := _limit():
            await require_approver(limit.level)

    async def on_before_model_generate(self, data: Any) -> None:
        """No approver sees a call that the model's provider runs, so such a tool is not offered."""
        if not (limit := _limit()):
            return
        unlisted = [
            tool.name for tool in data.tools if runs_at_provider(tool) and tool.name not in limit.tools
        ]
        data.tools[:] = [tool for tool in data.tools if tool.name not in unlisted]
        for name in unlisted:
            if not limit.sandbox or name not in limit.sandbox.record["rejected_tools"]:
                logger.warning(f"paddock: {name} is not offered to the model: the profile is {limit.level}")
                await limit.reject(name)
