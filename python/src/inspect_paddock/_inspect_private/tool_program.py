"""The program that Inspect installs in a box for its tools, and the commands with which Inspect uses it."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from . import optional

LAUNCHER: str | None = optional("util._sandbox._cli", "SANDBOX_CLI")

_FOLDER_MODULE = "util._sandbox._framework_directory"
_CHECK_SCRIPT: str | None = optional(_FOLDER_MODULE, "_SCRIPT")
_STAT_SCRIPT: str | None = optional(_FOLDER_MODULE, "_STAT_ENTRY")

_KNOWN_SCRIPTS = "5cd73c0a581c368aa4e91bf175a4d8f9c61e3534553a6cc6a79d3b51f51ed006"
"""The SHA-256 of the two scripts whose effect the guest knows."""

_KNOWN_BUILD = "9c2edc79c69a336944c6af05c2260e92e452cd5318d4018c6dddcc1aea7648cc"
"""The SHA-256 of the build for amd64 whose behaviour the guest knows. Its siblings have the same source."""


def request_in(cmd: Sequence[str], input: str | bytes | None) -> dict[str, Any] | None:
    """The JSON-RPC request that a command gives to the program, if it is written as Inspect writes one."""
    if list(cmd) != [LAUNCHER, "exec"] or not isinstance(input, str):
        return None
    try:
        request = json.loads(input)
    except (ValueError, RecursionError):
        return None
    is_plain = (
        isinstance(request, dict)
        and request.get("jsonrpc") == "2.0"
        and isinstance(request.get("method"), str)
        and isinstance(request.get("params", {}), dict)
        and json.dumps(request) == input
    )
    return request if is_plain else None


def is_installation_check(cmd: Sequence[str]) -> bool:
    """Whether a command is the one with which Inspect, before each use of the program, checks its folder."""
    if len(cmd) != 15 or not LAUNCHER or cmd[4] not in ("", "0"):
        return False
    parent, folder, launcher = LAUNCHER.rsplit("/", 2)
    check = ["/bin/sh", "-c", _CHECK_SCRIPT, "sh", cmd[4], "0", "0", "700", parent, folder]
    return list(cmd) == [*check, "sh", "-c", _STAT_SCRIPT, "sh", launcher]


async def require_known_scripts() -> None:
    """Raise an exception unless the scripts of that check are the ones that the guest knows."""
    if hashlib.sha256(f"{_CHECK_SCRIPT}\0{_STAT_SCRIPT}".encode()).hexdigest() != _KNOWN_SCRIPTS:
        raise RuntimeError("the script that checks its tools has changed")


async def require_known_build() -> None:
    """Raise an exception unless Inspect installs the build of the program that the guest knows."""
    module = "tool._sandbox_tools_utils.sandbox"
    is_edited = optional(module, "_get_install_state")() == "edited"
    name = optional(module, "_get_executable_name")("amd64", is_edited, False)
    # Inspect refuses to install a build that does not have this digest.
    if optional(module, "lookup_digest")(name) != _KNOWN_BUILD:
        raise RuntimeError(f"Paddock does not know {name}")
