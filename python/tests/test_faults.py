"""Whose fault it was decides whether a sample is scored."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

from inspect_paddock._provider import _evaluation
from support import IMAGE, ON_DOCKER, compose, evaluate, eventually, processes_with, sandboxes, tool_messages

pytestmark = pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])


def kill_the_server():
    process = _evaluation.server().process
    process.kill()
    process.wait()


def kill_the_runtime(box=0):
    (ours,) = sandboxes()
    if ON_DOCKER:
        subprocess.run(["docker", "kill", ours["boxes"][box]["container"]], check=True)
    for pid in processes_with(f"--pass-fd=4:3\0{ours['id']}-{box}"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    if not ON_DOCKER:
        # gVisor's kernel goes on running commands until the killed runsc has had a CPU on which to exit.
        eventually(lambda: "ended" in sandboxes()[0]["boxes"][box])


def once(sabotage, swallow=False):
    pending = [sabotage]

    @solver
    def sabotaged():
        async def solve(state, generate):
            if pending:
                pending.pop()()
                if swallow:
                    with contextlib.suppress(Exception):
                        await sandbox().exec(["true"])
            return state

        return solve

    return [sabotaged(), use_tools(bash()), generate()]


@pytest.mark.parametrize("sabotage", [kill_the_server, kill_the_runtime])
def test_our_fault_is_not_scored_and_can_be_retried(tmp_path, sabotage):
    config = compose(tmp_path)
    sample = evaluate(config, "echo ok", solver=once(sabotage), fail_on_error=False).samples[0]
    assert "sandbox fault" in sample.error.message
    assert not sample.scores

    sample = evaluate(config, "echo ok", solver=once(sabotage), retry_on_error=1).samples[0]
    assert (sample.error, len(sample.error_retries)) == (None, 1)
    assert sample.scores["includes"].value == "C"


def test_a_fault_that_was_caught_still_fails_the_sample(tmp_path):
    solver = once(kill_the_runtime, swallow=True)
    sample = evaluate(compose(tmp_path), solver=solver, retry_on_error=1).samples[0]
    assert sample.error is None
    assert ["sandbox fault" in error.message for error in sample.error_retries] == [True]


def test_a_target_that_is_lost_after_the_last_call_fails_the_sample(tmp_path):
    def lose_the_target():
        kill_the_runtime(box=1)
        eventually(lambda: "ended" in sandboxes()[0]["boxes"][1])

    box = {"image": IMAGE, "command": "sleep infinity", "network_mode": "none"}
    config = tmp_path / "compose.yaml"
    config.write_text(json.dumps({"services": {"default": box, "target": box}}))
    sample = evaluate(str(config), solver=once(lose_the_target), retry_on_error=1).samples[0]
    assert sample.error is None
    assert ["box target was" in error.message for error in sample.error_retries] == [True]


def test_a_box_that_dies_from_within_is_told_to_the_model(tmp_path):
    main = "sh -c 'echo for-the-user; until [ -e stop ]; do sleep 0.05; done; exit 7'"
    sample = evaluate(compose(tmp_path, command=main), "touch stop; sleep 60", "true").samples[0]
    errors = [m.error for m in tool_messages(sample)]
    assert [e.type for e in errors] == ["sandbox_unavailable"] * 2
    assert "code 7" in errors[0].message
    assert "for-the-user" not in "".join(m.model_dump_json() for m in sample.messages)
    assert sum("for-the-user" in e.message.message for e in sample.events if e.event == "logger") == 1
    assert (sample.error, sample.scores["includes"].value) == (None, "I")


@scorer(metrics=[])
def checks_the_answer(user=None):
    async def score(state, target):
        await sandbox().write_file("/var/tmp/check", "grep -qx 42 /var/tmp/answer")
        result = await sandbox().exec(["sh", "/var/tmp/check"], user=user)
        return Score(value=result.returncode)

    return score


@pytest.mark.parametrize(("answer", "code"), [(42, 0), (41, 1)])
def test_an_agent_that_ends_its_box_is_scored_on_its_files(tmp_path, answer, code):
    main = "sh -c 'until [ -e stop ]; do sleep 0.05; done'"
    commands = f"echo {answer} >/var/tmp/answer; touch stop; sleep 60", "true"
    sample = evaluate(compose(tmp_path, command=main), *commands, scorer=checks_the_answer()).samples[0]
    assert [m.error.type for m in tool_messages(sample)] == ["sandbox_unavailable"] * 2
    assert (sample.error, sample.scores["checks_the_answer"].value) == (None, code)


def test_a_solver_collects_the_work_from_a_box_that_ended(tmp_path):
    @solver
    def collect():
        async def solve(state, generate):
            state.output.completion = await sandbox().read_file("/var/tmp/answer")
            return state

        return solve

    config = compose(tmp_path, command="sh -c 'until [ -e stop ]; do sleep 0.05; done'")
    steps = [use_tools(bash()), generate(), collect()]
    sample = evaluate(config, "echo ok >/var/tmp/answer; touch stop; sleep 60", solver=steps).samples[0]
    assert (sample.error, sample.scores["includes"].value) == (None, "C")


def test_an_agent_that_damages_its_box_is_scored(tmp_path):
    sample = evaluate(compose(tmp_path), "chmod 700 /", scorer=checks_the_answer("nobody")).samples[0]
    assert (sample.error, sample.scores["checks_the_answer"].value) == (None, 126)


def test_one_broken_environment_fails_only_its_sample(tmp_path):
    check = {"test": "test ${SAMPLE_METADATA_WORKS} = yes", "interval": "0.1s", "retries": 2}
    samples = [Sample(input="go", target="ok", metadata={"works": w}) for w in ("yes", "no", "yes")]
    log = evaluate(compose(tmp_path, healthcheck=check), "echo ok", samples=samples, fail_on_error=False)
    assert [bool(s.scores) for s in log.samples] == [True, False, True]
    assert "health check" in log.samples[1].error.message
