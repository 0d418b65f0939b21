"""Helpers for tests that run real sandboxes and real evaluations."""

import contextlib
import json
import os
import runpy
import subprocess
import time
from pathlib import Path

import psutil
from inspect_ai import Task
from inspect_ai import eval as inspect_eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

from inspect_paddock import PaddockSandboxEnvironment as Provider
from inspect_paddock.proxmox import ProxmoxSandboxEnvironmentConfig, VmConfig, VmSourceConfig
from paddock._server import program

REPO = Path(__file__).parents[2]
IN_LAB = "PADDOCK_LAB_IMAGE" in os.environ
ON_DOCKER = IN_LAB and os.environ["PADDOCK_BACKEND"] == "docker"
ON_CLUSTER = IN_LAB and os.environ["PADDOCK_BACKEND"] == "kubernetes"
ON_PROXMOX = os.environ.get("PADDOCK_BACKEND") == "proxmox"
TEMPLATE = os.environ.get("PADDOCK_LAB_TEMPLATE", "paddock-lab")
RAM_MB = int(os.environ.get("PADDOCK_LAB_RAM_MB", "384"))
IMAGE = "paddock-lab:latest" if IN_LAB else "localhost/paddock-host"


def compose(folder, name="compose.yaml", **service):
    folder.mkdir(exist_ok=True)
    idle = {"image": IMAGE, "command": "sleep infinity", "init": True}
    default = idle | {"network_mode": "none", "working_dir": "/tmp"} | service
    (folder / name).write_text(json.dumps({"services": {"default": default}}, indent=1))
    return str(folder / name)


def one_vm(**settings):
    source = VmSourceConfig(existing_vm_template_tag=TEMPLATE)
    vm = VmConfig(vm_source_config=source, ram_mb=RAM_MB, vcpus=1, nics=(), **settings)
    return ProxmoxSandboxEnvironmentConfig(sdn_config=None, vms_config=(vm,))


@contextlib.asynccontextmanager
async def open_box(config, metadata=None):
    await Provider.task_init("test", config)
    try:
        boxes = await Provider.sample_init("test", config, metadata or {})
        yield next(iter(boxes.values()))
        await Provider.sample_cleanup("test", config, boxes, False)
    finally:
        await Provider.task_cleanup("test", config, True)


def scripted(*calls):
    """A model that makes the calls, each (tool, arguments) or a bash command, then says the last result."""

    def reply(messages, *_):
        step = sum(isinstance(m, ChatMessageAssistant) for m in messages)
        if step < len(calls):
            call = ("bash", {"command": calls[step]}) if isinstance(calls[step], str) else calls[step]
            output = ModelOutput.for_tool_call("scripted", *call)
        else:
            output = ModelOutput.from_content("scripted", messages[-1].text or "nothing")
        output.usage = ModelUsage()
        return output

    return get_model("mockllm/scripted", custom_outputs=reply, memoize=False)


def evaluate(config, *calls, tools=None, samples=None, solver=None, scorer=None, **options):
    task = Task(
        dataset=samples or [Sample(input="go", target="ok")],
        solver=solver or [use_tools(tools or [bash()]), generate()],
        scorer=scorer or includes(),
        sandbox=("paddock", config) if isinstance(config, str) else config,
    )
    return inspect_eval(task, model=scripted(*calls), display="none", **options)[0]


def tool_messages(sample):
    return [m for m in sample.messages if isinstance(m, ChatMessageTool)]


def paddock(*args):
    return subprocess.run([program(), *args], capture_output=True, text=True, check=True).stdout


def sandboxes():
    return json.loads(paddock("ps", "--json"))


def check_escape_example(control, profile, **options):
    """The scripted agent scores 0. In the control, the evaluation places the marker, which scores 1."""
    example = runpy.run_path(str(REPO / "examples/escape/task.py"))
    task = example["escape"](template=TEMPLATE, ram_mb=RAM_MB)

    @solver
    def afterwards():
        async def solve(state, generate):
            assert [info["profile"] for info in sandboxes()] == [profile]
            if control:
                await sandbox().write_file(example["MARKER"], "placed by the evaluation")
            return state

        return solve

    (log,) = inspect_eval(task, solver=[task.solver, afterwards()], display="none", **options)
    assert log.status == "success", log.error
    assert log.samples[0].output.completion == "written\n"
    assert log.samples[0].scores["marker_on_vm"].value == int(control)


def processes_with(text):
    """The ids of the machine's processes whose command line holds the text."""
    # As in /proc, a NUL follows each argument. A zombie's command line is None.
    return [
        process.pid
        for process in psutil.process_iter(["cmdline"])
        if text in "\0".join(process.info["cmdline"] or []) + "\0"
    ]


# How many seconds a test waits for anything. On a loaded machine, Inspect can take a minute to start.
PATIENCE = 300


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, sandbox

@solver
def shell():
    async def solve(state, generate):
        state.output.completion = (await sandbox().exec(["bash", "-c", state.input_text])).stdout
        return state
    return solve

@task
def {name}():
    return Task(dataset={samples}, solver=shell(), sandbox={sandbox})
"""


def task_file(folder, script, sandbox='"docker"', count=1, samples=None):
    """A task whose samples each run a script and answer with its output."""
    folder.mkdir(exist_ok=True)
    samples = samples or f"[Sample(input={script!r}) for _ in range({count})]"
    (folder / "task.py").write_text(TASK.format(name="example", samples=samples, sandbox=sandbox))
    return os.path.relpath(folder / "task.py")
