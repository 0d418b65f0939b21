"""Finds the tools of a sample that no sandbox covers."""

from inspect_ai.event import ModelEvent, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.tool import ToolInfo

from ._phase import all_spans, lineage


def runs_at_provider(tool: ToolInfo) -> bool:
    """Whether a provider may run the tool itself, as with web search, code execution and remote MCP."""
    options = tool.options or {}
    marked = "__internal_tool_type__" in options or tool.name.startswith("mcp_server_")
    return bool(options) and (marked or tool.name in ("web_search", "code_execution"))


def outside_tools(calling_spans: set[str | None]) -> dict[str, str]:
    """Those offered for the provider to run, and those that ran and never called the sandbox."""
    spans = all_spans()
    callers = {span for start in calling_spans for span, _ in lineage(start, spans)}
    inside = {spans[span].name for span in callers if span in spans and spans[span].type == "tool"}
    outside: dict[str, str] = {}
    for event in transcript().events:
        if isinstance(event, ModelEvent):
            outside |= {tool.name: "provider" for tool in event.tools if runs_at_provider(tool)}
        elif isinstance(event, ToolEvent):
            stopped = event.error and event.error.type in ("approval", "parsing")
            if not stopped and event.function not in inside:
                outside.setdefault(event.function, "evaluation")
    return outside
