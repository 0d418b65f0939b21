"""Inspect's private names are used in one package, and a release of Inspect that changes them is caught."""

import ast
import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import inspect_ai
import pytest
from inspect_ai.log import transcript
from inspect_ai.model import _call_tools
from inspect_ai.solver import Plan
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox import context

import inspect_paddock
from inspect_paddock import PaddockConfigError, _approver, _inspect_private, _provider, _self_test

PLUGIN = Path(inspect_paddock.__file__).parent
SOURCES = sorted([*PLUGIN.rglob("*.py"), *PLUGIN.with_name("paddock").glob("*.py")])

STACK_MODULES = {"inspect", "traceback"}
STACK_ATTRIBUTES = {"f_back", "f_code", "f_globals", "f_locals", "co_name", "co_varnames"}
ORDINARY_DUNDERS = {"__init__", "__mro__", "__name__", "__version__"}


def is_assignment_to_self(node):
    is_assignment = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_assignment and ast.unparse(node.value) == "self"


def own_names():
    """The functions, classes and attributes that Paddock's own code defines."""
    names = set()
    for source in SOURCES:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                names.add(node.name)
            elif is_assignment_to_self(node):
                names.add(node.attr)
    return names


def is_private_import(name):
    top, *rest = name.split(".")
    return top in STACK_MODULES or (top == "inspect_ai" and any(part.startswith("_") for part in rest))


def private_uses(text, own):
    """The private names, and the means of reading the stack, that a module's text uses."""
    found = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if is_private_import(alias.name)]
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            found += filter(is_private_import, (f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Attribute):
            foreign = node.attr.startswith("_") and node.attr not in own | ORDINARY_DUNDERS
            if foreign or node.attr in STACK_ATTRIBUTES or node.attr == "import_module":
                found.append(node.attr)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"_\w+", str(node.value)):
            found.append(node.value)
    return found


def test_only_one_package_uses_private_names():
    own = own_names()
    users = {source: uses for source in SOURCES if (uses := private_uses(source.read_text(), own))}
    assert {source.parent.name for source in users} == {"_inspect_private"}, users


@pytest.mark.parametrize(
    "line",
    [
        "import inspect_ai._util.error",
        "from inspect_ai.log._samples import sample_active",
        "from inspect_ai.approval import _apply",
        "import traceback",
        "transcript()._events",
        "getattr(transcript(), '_events')",
        "sys._getframe(1)",
        "frame.f_locals",
        "score.__code__",
        "importlib.import_module(name)",
    ],
)
def test_each_kind_of_private_use_is_found(line):
    assert private_uses(line, own_names())


def test_the_plugin_overrides_no_private_attribute_of_inspects_base_class():
    inherited = {name for name in dir(SandboxEnvironment) if name.startswith("_") and "__" not in name}
    assert inherited.isdisjoint(own_names())


@pytest.fixture
def problem():
    """The self-test, without the result of any earlier run."""
    _self_test.problem.cache_clear()
    yield _self_test.problem
    _self_test.problem.cache_clear()


def test_the_installed_inspect_passes_and_keeps_no_trace_of_the_test(problem):
    before = len(transcript().events)
    assert problem() is None
    assert len(transcript().events) == before


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_it_passes_where_the_profile_rejects_every_tool(problem, monkeypatch, backend):
    monkeypatch.setenv("PADDOCK_PROFILE", "T2")
    monkeypatch.setenv("INSPECT_ASYNC_BACKEND", backend)
    _approver._install()
    anyio.run(_self_test.require_supported_inspect, backend=backend)
    assert problem() is None


@contextlib.asynccontextmanager
async def no_span(*args, **keywords):
    yield


async def plan_with_other_variables(self, state, generate):
    for step in self.steps:
        state = await step(state, generate)
    return state


async def other_setup_function(setup, environments):
    await environments["default"].exec(["true"])


async def other_copy_function(files, environments):
    await environments["default"].write_file("a", b"")


def resolver_with_another_variable(job, sandbox):
    return inspect_ai.util.SandboxEnvironmentSpec(
        sandbox, _provider.PaddockSandboxEnvironment.config_files()[0]
    )


CHANGES = {
    "a call from a tool in a setup solver counts as []": (_call_tools, "span", no_span),
    "a call from a setup solver counts as []": (Plan, "__call__", plan_with_other_variables),
    "a sample's setup script counts as": (context, "setup_sandbox_environment", other_setup_function),
    "a sample's files counts as": (context, "copy_sandbox_environment_files", other_copy_function),
    "would lose its own config": (_inspect_private, "resolve_task_sandbox", resolver_with_another_variable),
    "setup solvers cannot be found": (_inspect_private, "_run_sample", lambda job: None),
    "the self-test failed with TypeError": (_inspect_private, "init_sample_sandboxes", lambda: None),
    "a call from a solver counts as ['trusted']": (
        _inspect_private,
        "_INSPECTS_OWN",
        [*_inspect_private._INSPECTS_OWN, Plan.__call__.__code__],
    ),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_in_inspect_is_caught(problem, monkeypatch, message):
    monkeypatch.setattr(*CHANGES[message])
    assert message in problem()


def test_nothing_starts_after_a_failed_self_test(problem, monkeypatch):
    monkeypatch.setattr(_call_tools, "span", no_span)
    monkeypatch.setattr(_provider._evaluation, "server", lambda: pytest.fail("a server was started"))
    provider = _provider.PaddockSandboxEnvironment
    with pytest.raises(_inspect_private.PrerequisiteError, match="cannot run safely with inspect-ai"):
        anyio.run(provider.task_init, "task", None)
    with pytest.raises(PaddockConfigError, match="upgrade inspect-paddock"):
        anyio.run(provider.sample_init, "task", None, {})


def import_without(names, then, **settings):
    """Import the plugin in a new process whose Inspect lacks some names, and run a statement."""
    script = f"import inspect_ai.hooks\ndel {', '.join(names)}\nimport inspect_paddock\n{then}"
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


def test_a_missing_name_is_reported_and_a_missing_convenience_is_replaced():
    names = ["inspect_ai.log._samples.sample_active", "inspect_ai._util.logger.warn_once"]
    then = (
        "inspect_paddock.proxmox.ProxmoxSandboxEnvironmentConfig(host='pve.example')\n"
        "print(inspect_paddock._self_test.problem())"
    )
    result = import_without(names, then)
    assert result.stdout == f"it has no {names[0]}\n", result.stderr
    assert "connection fields" in result.stderr


def test_docker_is_not_used_when_it_cannot_be_replaced():
    result = import_without(["inspect_ai._util.registry.RegistryInfo"], "", PADDOCK_REPLACE="docker")
    assert result.returncode == 1
    assert "PADDOCK_REPLACE cannot replace its Docker provider" in result.stderr
