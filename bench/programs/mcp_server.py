"""An MCP server for a box, over standard input and output. Its one tool runs a shell command."""

import json
import subprocess
import sys
from typing import Any

COMMAND = {"type": "string", "description": "The command."}
TOOL = {
    "name": "shell",
    "description": "Run a shell command.",
    "inputSchema": {"type": "object", "properties": {"command": COMMAND}, "required": ["command"]},
}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"serverInfo": {"name": "shell", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": about | {"protocolVersion": params["protocolVersion"]}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        status, output = subprocess.getstatusoutput("exec </dev/null; " + params["arguments"]["command"])
        return {"result": {"content": [{"type": "text", "text": output}], "isError": status != 0}}
    return {"error": {"code": -32601, "message": f"no method {method}"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
