"""An agent for a box. It asks the model through Inspect's bridge, and runs the model's commands itself.

Its arguments are the bridge's port and the prompt.
"""

import http.client
import json
import subprocess
import sys
import time
from typing import Any

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "bash", "description": "Run it.", "parameters": PARAMETERS}}


def connect(port: int) -> http.client.HTTPConnection:
    """Inspect starts its proxy, but does not wait until that listens."""
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.02)


def ask(port: int, messages: list[Any]) -> Any:
    connection = connect(port)
    body = json.dumps({"model": "inspect", "messages": messages, "tools": [TOOL]})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    return json.load(connection.getresponse())["choices"][0]["message"]


def main(port: int, prompt: str) -> None:
    messages: list[Any] = [{"role": "user", "content": prompt}]
    while True:
        reply = ask(port, messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            return
        for call in reply["tool_calls"]:
            output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


main(int(sys.argv[1]), sys.argv[2])
