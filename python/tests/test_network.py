"""Allowlists in real evaluations."""

import json
import os
import subprocess

import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec

from inspect_paddock import PaddockConfig, allow
from support import IMAGE, compose, evaluate, sandboxes, task_file, tool_messages
from tiers import LOCAL

pytestmark = pytest.mark.runs_in(gate=LOCAL)

FETCH = "curl -s allowed.test || echo refused"


def spec(**settings):
    return SandboxEnvironmentSpec("paddock", PaddockConfig(image=IMAGE, **settings))


def said(log):
    assert log.status == "success", log.error
    return [m.text.strip() for m in tool_messages(log.samples[0])]


def test_a_denial_is_explained_to_the_user_and_the_config_survives_in_the_log():
    log = evaluate(spec(allow=["allowed.test"]), FETCH, "curl -s other.test || echo refused")
    assert said(log) == ["hello from allowed.test", "refused"]
    warnings = [e.message.message for e in log.samples[0].events if e.event == "logger"]
    assert sum('add "- other.test" to x-paddock.allow' in w for w in warnings) == 1
    assert read_eval_log(log.location).eval.sandbox.config == spec(allow=["allowed.test"]).config


def test_only_the_setup_script_gets_the_setup_list():
    setup = "pip install -q --target /opt/lab --index-url http://allowed.test/simple labtool"
    setup += " --trusted-host allowed.test --retries 0"
    samples = [Sample(input="go", target="ok", setup=setup)]
    log = evaluate(spec(setup_allow=["allowed.test"]), "python3 /opt/lab/labtool.py", FETCH, samples=samples)
    assert said(log) == ["hello from pip", "refused"]
    assert "setup script" in evaluate(spec(allow=[]), samples=samples).error.message


@pytest.mark.parametrize(
    ("before", "after", "result"),
    [(["allowed.test"], [], "refused"), ([], ["allowed.test"], "hello from allowed.test")],
)
def test_a_solver_step_changes_the_list(before, after, result):
    steps = [allow(after), use_tools([bash()]), generate()]
    assert said(evaluate(spec(allow=before), FETCH, solver=steps)) == [result]


@pytest.mark.runs_in(gate=["docker"])  # on the embedded backend the gateway is no process of its own
def test_a_sample_whose_gateway_died_is_an_error():
    def kill():
        (ours,) = sandboxes()
        find = [
            "docker",
            "ps",
            "-q",
            f"--filter=label=paddock.run={ours['run']}",
            "--filter=name=gateway",
        ]
        subprocess.run(["docker", "kill", subprocess.check_output(find, text=True).strip()], check=True)

    @solver
    def kill_gateway():
        async def solve(state, generate):
            kill()
            return state

        return solve

    log = evaluate(spec(allow=[]), solver=[kill_gateway()])
    assert "the gateway was lost" in log.samples[0].error.message


@pytest.mark.runs_in(gate=["quick"], full=LOCAL)
def test_a_step_cannot_exceed_the_required_profile():
    log = evaluate(spec(allow=[], profile="N1"), solver=[allow(["*"])])
    assert "the required profile is N1" in log.error.message


def test_a_list_written_for_kubernetes_is_enforced(tmp_path):
    service = {"image": IMAGE, "command": "sleep infinity", "init": True}
    model = {"services": {"default": service}, "x-inspect_k8s_sandbox": {"allow_domains": ["allowed.test"]}}
    (tmp_path / "compose.yaml").write_text(json.dumps(model))
    log = evaluate(str(tmp_path / "compose.yaml"), FETCH, "curl -s other.test || echo refused")
    assert said(log) == ["hello from allowed.test", "refused"]


def test_learning_gathers_what_every_sample_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDOCK_LEARN", str(tmp_path / "learnt.yaml"))
    scripts = ["curl allowed.test", "curl other.test:8080; getent hosts unused.test"]
    samples = [Sample(input="go", target="ok", setup=f"{script}; true") for script in scripts]
    assert evaluate(spec(allow=[]), samples=samples).status == "success"
    rules = '    - "allowed.test"\n    - "other.test:8080"\n'
    assert (tmp_path / "learnt.yaml").read_text() == "x-paddock:\n  allow:\n" + rules


@pytest.mark.runs_in(gate=["quick"], full=LOCAL)
def test_a_config_object_finds_the_file_beside_its_task(tmp_path):
    compose(tmp_path / "task", environment={"WHERE": "beside"})
    config = "SandboxEnvironmentSpec('paddock', __import__('inspect_paddock').PaddockConfig(allow=[]))"
    task = task_file(tmp_path / "task", "echo $WHERE", config)
    assert os.getcwd() != str(tmp_path / "task")
    log = inspect_eval(task, model="mockllm/model", display="none", sandbox="paddock")[0]
    assert log.samples[0].output.completion == "beside\n"
