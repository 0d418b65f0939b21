"""Finds the tools of a sample that no sandbox covers."""

from inspect_ai.event import ModelEvent, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.tool import ToolInfo

from ._inspect_private import is_providers_tool
from ._phase import all_spans, lineage


def runs_at_provider(tool: ToolInfo) -> bool:
    """Whether a provider may run the tool itself, as with web search, code execution and remote MCP."""
    known_name = tool.name.startswith("mcp_server_") or tool.name in ("web_search", "code_execution")
    return bool(tool.options) and (known_name or is_providers_tool(tool))


def outside_tools(calling_spans: set[str | None]) -> dict[str, str]:
    """Where each tool ran that was offered for the provider to run, or that never called the sandbox."""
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
