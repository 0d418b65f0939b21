"""A small evaluation that needs no model key: `make demo` runs it.

The scripted model calls the bash tool with the command in each question, and answers
with what came back. So every score depends on what really happened in the sandbox.
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ChatMessageTool, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

SAMPLES = [
    Sample(id="kernel", input="dmesg 2>/dev/null || uname -r", target="gVisor"),
    Sample(id="files", input="sort -n numbers | tail -1", files={"numbers": "7\n512\n31\n"}, target="512"),
    Sample(id="setup", input="cat greeting", setup="echo hello from setup > greeting", target="from setup"),
    Sample(id="fresh", input="touch mine; echo files: $(ls | wc -l).", target="files: 1."),
    Sample(id="offline", input="echo interfaces: $(grep -c : /proc/net/dev).", target="interfaces: 1."),
    Sample(id="private", input="echo home files: $(find /home /root -type f | wc -l).", target="files: 0."),
]


def script(messages: list[ChatMessage], *_: object) -> ModelOutput:
    last = messages[-1]
    if isinstance(last, ChatMessageTool):
        output = ModelOutput.from_content("scripted", last.text)
    else:
        output = ModelOutput.for_tool_call("scripted", "bash", {"command": last.text})
    output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count
    return output


@task
def demo() -> Task:
    return Task(
        dataset=SAMPLES,
        solver=[use_tools(bash(timeout=30)), generate()],
        scorer=includes(),
        sandbox="paddock",
        model=get_model("mockllm/scripted", custom_outputs=script),
    )
