"""Inspect's agent bridge, human agent, retries and eval sets."""

import contextlib
import os
import pty
import re
import select
import shlex
import subprocess
import sys
import time

import pytest
from inspect_ai import Task, eval_retry, eval_set
from inspect_ai import eval as inspect_eval
from inspect_ai.agent import agent, sandbox_agent_bridge
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.scorer import includes
from inspect_ai.util import sandbox

from support import IMAGE, PATIENCE, compose, eventually, paddock, sandboxes, scripted

# An agent that lives in the box, speaks OpenAI's API, and runs the model's commands itself.
BRIDGED_AGENT = """
import json, socket, subprocess, sys, time, urllib.request

# Inspect starts its proxy, but does not wait until that listens.
while socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))):
    time.sleep(0.1)
parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
tool = {"type": "function", "function": {"name": "bash", "description": "Run it", "parameters": parameters}}
messages = [{"role": "user", "content": "What is the word?"}]
while True:
    body = json.dumps({"model": "inspect", "messages": messages, "tools": [tool]}).encode()
    url = f"http://127.0.0.1:{sys.argv[1]}/v1/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    for call in messages[-1]["tool_calls"]:
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""


@agent
def bridged():
    async def execute(state):
        async with sandbox_agent_bridge(state) as bridge:
            result = await sandbox().exec(
                ["python3", "-c", BRIDGED_AGENT, str(bridge.port)], timeout=PATIENCE
            )
            assert result.success, result.stderr
            return bridge.state

    return execute


def test_an_agent_in_a_box_without_a_network_calls_the_model(tmp_path):
    def sample(word, user):
        config = ("paddock", compose(tmp_path / user, user=user))
        return Sample(input="go", target="heron", files={"word": word}, sandbox=config)

    samples = [sample("heron", "root"), sample("stoat", "nobody")]
    task = Task(dataset=samples, solver=bridged(), scorer=includes())
    (log,) = inspect_eval(task, model=scripted("echo $(cat word) $(id -un)"), display="none")
    assert log.status == "success", log.error
    assert [s.output.completion for s in log.samples] == ["heron root", "stoat nobody"]
    assert [s.scores["includes"].value for s in log.samples] == ["C", "I"]
    assert [sum(e.event == "model" for e in s.events) for s in log.samples] == [2, 2]


HUMAN_TASK = """
from inspect_ai import Task, task
from inspect_ai.agent import agent, human_cli
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes

from inspect_paddock import trusted

@agent
def trusted_human(user):
    async def execute(state):
        with trusted():
            return await human_cli(user=user)(state)
    return execute

@task
def by_hand():
    sample = Sample(input="Find the hidden word.", target="heron", files={{"/tmp/word": "heron"}})
    return Task(dataset=[sample], solver={human}, scorer=includes(), sandbox="paddock")
"""


class Terminal:
    def __init__(self, fd):
        self.fd, self.unread = fd, ""

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.unread:
            ready, _, _ = select.select([self.fd], [], [], max(deadline - time.monotonic(), 0))
            assert ready, f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096).decode(errors="replace")
        self.unread = self.unread.partition(text)[2]

    def type(self, line):
        os.write(self.fd, f"{line}\r".encode())


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def log_in(command):
    """Paste a command into a new terminal, which has none of the evaluation's settings."""
    ours, theirs = pty.openpty()
    env = {"PATH": os.defpath, "TERM": "xterm", "HOME": os.getcwd()}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    try:
        with running(shlex.split(command), env=env, cwd="/", start_new_session=True, **streams) as shell:
            yield Terminal(ours), shell
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("human", "user", "profile"),
    [("human_cli()", "root", "T0"), ("trusted_human('visitor')", "visitor", "T1")],
)
def test_a_person_logs_in_and_submits(tmp_path, human, user, profile):
    account = "echo visitor:x:1500:1500::/home/visitor:/bin/bash >>/etc/passwd"
    account += "; install -d -o 1500 /home/visitor"
    # Inspect puts its commands in .bashrc, which a login shell reads only through .profile.
    account += "; echo '. ~/.bashrc' | tee /root/.profile /home/visitor/.profile; exec sleep infinity"
    ready = {"test": "test -s /home/visitor/.profile", "start_period": "1m"}
    compose(tmp_path, command=["sh", "-c", account], healthcheck=ready)
    (tmp_path / "task.py").write_text(HUMAN_TASK.format(human=human))
    command = [sys.executable, "-u", "-m", "inspect_ai._cli.main", "eval", "task.py", "--display", "plain"]
    command += ["--model", "mockllm/model"]
    printed = tmp_path / "printed"
    env = os.environ | {"PADDOCK_PROFILE": profile}
    with printed.open("w") as out, running(command, stdout=out, stderr=out, env=env) as evaluation:
        login = eventually(lambda: re.search(r"following command:\s+(.+)\n", printed.read_text()))[1]
        # Inspect prints the command a moment before it serves `task`.
        served = "until [ -s /var/tmp/sandbox-services/human_agent/human_agent.py ]; do sleep 0.1; done"
        paddock("exec", "--trusted", sandboxes()[0]["id"], "--", "timeout", str(PATIENCE), "sh", "-c", served)
        with log_in(login) as (terminal, shell):
            terminal.expect("Find the hidden word.")
            terminal.type("echo I am $(id -un)")
            terminal.expect(f"I am {user}")
            terminal.type("task submit $(cat /tmp/word)")
            terminal.expect("submit 'heron'")
            terminal.type("y")
            assert evaluation.wait(PATIENCE) == 0
            shell.wait(PATIENCE)  # the end of the sample logs the person out
    log = read_eval_log(list_eval_logs("logs")[0])
    assert log.status == "success", log.error
    assert (log.samples[0].output.completion, log.samples[0].scores["includes"].value) == ("heron", "C")
    recorded = log.samples[0].store["HumanAgentState:logs"]
    assert any(name.endswith(".input") and "task submit" in text for name, text in recorded.items())


# Each attempt at a sample adds a line to `attempts`. While `outage` exists, the second loses its server.
FLAKY_TASK = """
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, sandbox

from inspect_paddock import PaddockConfig
from inspect_paddock._provider import _evaluation

HERE = Path(__file__).parent

@solver
def which():
    async def solve(state, generate):
        with (HERE / "attempts").open("a") as attempts:
            print(state.sample_id, file=attempts)
        if state.sample_id == 2 and (HERE / "outage").exists():
            (HERE / "outage").unlink()
            server = _evaluation.server().process
            server.kill()
            server.wait()
        state.output.completion = (await sandbox().exec(["printenv", "WHICH"])).stdout
        return state
    return solve

@task
def {name}():
    samples = [Sample(id=n, input="go", target="named") for n in (1, 2)]
    return Task(dataset=samples, solver=which(), scorer=includes(), sandbox={sandbox})
"""

SERVICE = {"image": IMAGE, "command": "sleep infinity", "network_mode": "none"}
SERVICE["environment"] = {"WHICH": "named"}
OBJECT = f"ComposeConfig(services={{'default': {SERVICE}}})"


def flaky(folder, config, outage=True):
    """A task beside a compose.yaml that scores 0, in case a second attempt forgets the task's config."""
    compose(folder, environment={"WHICH": "discovered"})
    compose(folder, "hard.yaml", environment={"WHICH": "named"})
    (folder / "task.py").write_text(FLAKY_TASK.format(name=folder.name, sandbox=config))
    if outage:
        (folder / "outage").touch()
    return os.path.relpath(folder / "task.py")


def attempts(folder):
    return (folder / "attempts").read_text().split()


def scores(log):
    return [sample.scores["includes"].value for sample in read_eval_log(log.location).samples]


@pytest.mark.parametrize(
    ("config", "override"),
    [
        pytest.param("('paddock', 'hard.yaml')", None, id="file"),
        pytest.param("('docker', 'hard.yaml')", "paddock", id="overridden-file"),
        pytest.param(f"SandboxEnvironmentSpec('docker', {OBJECT})", "paddock", id="overridden-object"),
        pytest.param(
            "SandboxEnvironmentSpec('paddock', PaddockConfig(file='hard.yaml', profile='H1.N2'))",
            None,
            id="paddock-config",
        ),
    ],
)
def test_a_retry_runs_only_what_failed_in_the_same_config(tmp_path, config, override):
    task = flaky(tmp_path / "task", config)
    (failed,) = inspect_eval(task, model="mockllm/model", sandbox=override, max_samples=1, display="none")
    assert failed.status == "error" and "sandbox fault" in failed.error.message

    (log,) = eval_retry(failed.location, display="none")
    assert log.status == "success", log.error
    assert scores(log) == ["C", "C"]
    assert attempts(tmp_path / "task") == ["1", "2", "2"]


def test_an_eval_set_retries_and_then_has_nothing_left(tmp_path):
    tasks = [
        flaky(tmp_path / "shaky", "('docker', 'hard.yaml')"),
        flaky(tmp_path / "steady", f"SandboxEnvironmentSpec('docker', {OBJECT})", outage=False),
    ]
    options = {"model": "mockllm/model", "sandbox": "paddock", "max_tasks": 1, "max_samples": 1}
    for _ in range(2):
        success, logs = eval_set(tasks, "set", retry_wait=0.01, retry_attempts=2, display="none", **options)
        assert success
        assert [scores(log) for log in logs] == [["C", "C"]] * 2
        assert attempts(tmp_path / "shaky") == ["1", "2", "2"]
        assert attempts(tmp_path / "steady") == ["1", "2"]
