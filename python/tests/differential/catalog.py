"""Reads the differential suite's cases, and the list of known differences in docs/differences.md."""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict

HERE = Path(__file__).parent
DIFFERENCES_PAGE = HERE.parents[2] / "docs/differences.md"
BACKENDS = ("docker", "embedded", "kubernetes")

# What Inspect writes for a task without a config, but for the image.
SERVICE = {"command": "tail -f /dev/null", "init": True, "stop_grace_period": "1s", "x-local": True}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Step(Strict):
    """One tool call of the scripted model: a `bash` command, or another `tool` with its `arguments`."""

    bash: str = ""
    tool: str = "bash"
    arguments: dict[str, Any] = {}
    shows: str | None
    """Text that the reference's result must contain, to prove that the step did its work.

    It is None for a last step that gives no result.
    """


class Check(Strict):
    """The scorer's command. The sample is correct if every copy of it prints `shows`."""

    bash: str = "echo alive"
    shows: str = "alive"
    user: str | None = None
    copies: int = 1
    """How many run at once."""


class Case(Strict):
    """One sample."""

    image: str = "paddock-lab:latest"
    slow: bool = False
    box: dict[str, Any] = {}
    """Compose keys of the default service."""
    services: dict[str, dict[str, Any]] = {}
    """Further services. With any, all are on one internal network unless they say otherwise."""
    compose: dict[str, Any] = {}
    """Keys for the top of the compose file."""
    dockerfile: str = ""
    files: dict[str, str] = {}
    timeout: int | None = 120
    """Seconds for each tool call."""
    agent: Literal["plain", "mcp", "bridged"] = "plain"
    """With "mcp", a server in the box adds the tool `shell`. A "bridged" agent has only `bash`."""
    user: str | None = None
    """The user of the editor, the shell session and a bridged agent."""
    survives: bool = False
    """Whether a tool's error that would end the sample is the call's result instead."""
    ends_box: bool = False
    """Whether a step ends the box. The reference then waits until Docker lists the container as dead."""
    varies: list[str] = []
    """Patterns for text that differs from run to run under any provider, and so is not compared."""
    steps: list[Step]
    scorer: Check = Check()
    reference_ends: str = "score: C"
    """Text that the end of the reference's transcript must contain."""

    @property
    def quick(self) -> bool:
        return self.image == "paddock-lab:latest" and not self.slow

    def compose_file(self) -> dict[str, Any]:
        services = {}
        for name, keys in ({"default": self.box} | self.services).items():
            service = SERVICE | {"image": self.image} | keys
            if "network_mode" not in keys and "networks" not in keys:
                service |= {"networks": ["inner"]} if self.services else {"network_mode": "none"}
            services[name] = service
        if self.dockerfile:
            del services["default"]["image"], services["default"]["x-local"]
            services["default"]["build"] = "."
        networks = {"networks": {"inner": {"internal": True}}} if self.services else {}
        return {"services": services} | networks | self.compose


def load_cases() -> dict[str, Case]:
    """Every case, by a name such as shell/pipes: its file's name, then its own."""
    cases = {}
    for path in sorted(HERE.glob("cases/*.yaml")):
        for name, fields in yaml.safe_load(path.read_text()).items():
            cases[f"{path.stem}/{name}"] = Case(**fields)
    return cases


class Difference(NamedTuple):
    case: str
    backend: str
    signs: list[str]
    """Texts that Paddock's transcript contains and the reference's does not."""


def load_differences() -> list[Difference]:
    """Reads each row that starts with a case's name: the case, the backends, and the signs."""
    differences = []
    for row in re.finditer(
        r"^\| `([\w-]+/[\w-]+)` \|(.*?)\|(.*?)\|", DIFFERENCES_PAGE.read_text(), re.MULTILINE
    ):
        case, backends, signs = row.groups()
        for backend in backends.lower().replace(",", " ").split():
            differences.append(Difference(case, backend, re.findall(r"`(.+?)`", signs)))
    return differences
