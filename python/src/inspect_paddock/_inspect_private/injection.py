"""The steps with which Inspect installs its sandbox tools in a box, and starts their server."""

import gzip
from collections.abc import Sequence
from typing import Any

from inspect_ai.util import ExecResult, SandboxEnvironment

from . import _called_from, optional

_TOOLS = "tool._sandbox_tools_utils.sandbox"

DIRECTORY: str = optional("util._sandbox._cli", "SANDBOX_TOOLS_DIR") or ""
LAUNCHER: str = optional("util._sandbox._cli", "SANDBOX_CLI") or ""

UNPACK_GZIP = "tar xzf - || { cat >/dev/null; exit 1; }"
UNPACK_PLAIN = "tar xf - || { cat >/dev/null; exit 1; }"
"""The script that Inspect runs, with the archive decompressed, if `UNPACK_GZIP` fails."""

_inject = optional(_TOOLS, "_inject_container_tools_code")
_extract = optional(_TOOLS, "_extract_tools_tree")
_detect = optional(_TOOLS, "_sandbox_tools_installed")
_tools_user_for = optional(_TOOLS, "_tools_user_for")
_resolve_root_access = optional(_TOOLS, "resolve_root_access")
_ROOT_PROBE: str = optional(_TOOLS, "_ROOT_PROBE_CMD") or ""
_init_sample = optional("util._sandbox.context", "init_sandbox_environments_sample")
_sample_boxes = optional("util._sandbox.context", "sandbox_environments_context_var")
_Proxy = optional("util._sandbox.events", "SandboxEnvironmentProxy")


def is_unpacking(cmd: Sequence[str]) -> bool:
    """Whether a command is Inspect's first try at unpacking the tools."""
    return bool(cmd) and cmd[-1] == UNPACK_GZIP and (not _extract or _called_from(_extract))


def is_starting_server(cmd: Sequence[str]) -> bool:
    """Whether a command is the last step of an injection, whose output Inspect does not read."""
    return list(cmd) == [LAUNCHER, "start-server"] and bool(_inject) and _called_from(_inject)


def is_ending_init(cmd: Sequence[str]) -> bool:
    """Whether a command is the probe for root, which Inspect runs after a sample's files and setup."""
    if not (_ROOT_PROBE and _init_sample and len(cmd) > 2):
        return False
    return str(cmd[2]).endswith(_ROOT_PROBE) and _called_from(_init_sample)


def has_one_box() -> bool:
    """Whether Inspect has only one box of this sample to choose from."""
    return bool(_sample_boxes) and len(_sample_boxes.get({})) == 1


def in_detection() -> bool:
    """Whether Inspect is looking for its tools, which it installs next if they are absent."""
    return bool(_detect) and _called_from(_detect)


async def installs_as_root(box: SandboxEnvironment) -> bool:
    """Whether Inspect's probe has found that root can run the tools."""
    return bool(await _tools_user_for(box) == "root")


async def inject(box: SandboxEnvironment) -> None:
    """Install the tools as Inspect does, but leave no trace in the transcript or in Inspect's own objects."""
    proxy = _Proxy(box)
    with proxy.no_events():
        await _inject(proxy)


class _Trial:
    """A box that runs nothing. It notes each command, and answers as one in which the tools are installed."""

    _root_access = None

    def __init__(self, failing: str = "") -> None:
        self.commands: list[tuple[list[str], Any]] = []
        self.seen: set[str] = set()
        self._failing = failing

    async def exec(self, cmd: list[str], input: Any = None, **options: object) -> ExecResult[str]:
        self.commands.append((cmd, input))
        if is_unpacking(cmd):
            self.seen.add("unpacking")
        if in_detection():
            self.seen.add("detection")
        verified = f"{optional('util._sandbox._framework_directory', '_VERIFIED_MARKER')}\n"
        if cmd[-1] == self._failing:
            return ExecResult(False, 1, "", verified)
        if cmd[-1] == LAUNCHER.rpartition("/")[2]:
            return ExecResult(True, 0, "81ed\n", verified)  # the mode of a regular file
        identity = "Uid: 0\nGid: 0\nGroups:\nCapEff: ff\nsetgroups: allow\nHOME: /\nHOME_SET: 1\n"
        return ExecResult(True, 0, identity, verified)


def _require(holds: object, assumption: str) -> None:
    if not holds:
        raise RuntimeError(f"it is not true that {assumption}")


async def check_unpacking() -> None:
    """Raise an exception unless Inspect takes the plain archive as a substitute for the compressed one."""
    trial = _Trial(failing=UNPACK_GZIP)
    compressed = gzip.compress(b"archive")
    await _extract(trial, "name", compressed, "root")
    (first, first_input), (second, second_input) = trial.commands
    _require("unpacking" in trial.seen and first_input == compressed, "the tools are piped to tar xzf")
    is_substitute = second == [*first[:-1], UNPACK_PLAIN] and second_input == b"archive"
    _require(is_substitute, "Inspect falls back to tar xf")


async def check_adoption() -> None:
    """Raise an exception unless Inspect uses an install that it finds, and init ends with its probe."""
    trial = _Trial()
    proxy = _Proxy(trial)
    with proxy.no_events():
        adopted = await _detect(proxy) and proxy._tools_user == "root" and proxy._tools_default_user
    _require(adopted and "detection" in trial.seen, "Inspect adopts an install")
    _require(_ROOT_PROBE and trial.commands[0][0][2].endswith(_ROOT_PROBE), "Inspect probes for root")
    _require(_resolve_root_access.__name__ in _init_sample.__code__.co_names, "init probes for root")
    _require(_inject and await installs_as_root(proxy), "Inspect installs as root")
    _require(DIRECTORY.rpartition("/")[0] == "/var/tmp", "the tools are installed in /var/tmp")
