"""Evaluations from start to end, through Inspect's command line where that matters."""

import os
import signal
import subprocess
import sys

import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai.log import list_eval_logs, read_eval_log

from support import ON_DOCKER, REPO, compose, eventually, paddock, processes_with, sandboxes, task_file

HUMANEVAL = REPO.parent / "shared/corpus/HumanEval.jsonl.gz"
INSPECT = [sys.executable, "-m", "inspect_ai._cli.main"]
EVAL = [*INSPECT, "eval", "--model", "mockllm/model", "--sandbox", "paddock", "--display", "plain"]


def run(*command, **env):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=300)


def running(sandbox):
    return (
        run("docker", "ps", "-aq", "-f", f"name={sandbox}").stdout if ON_DOCKER else processes_with(sandbox)
    )


def answers(log):
    return [sample.output.completion for sample in log.samples]


def test_the_demo():
    (log,) = inspect_eval(os.path.relpath(REPO / "examples/demo/task.py"), display="none")
    assert [s.scores["includes"].value for s in log.samples] == ["C"] * 6


@pytest.mark.skipif(
    not HUMANEVAL.exists(), reason="not applicable: HumanEval's problems are not beside the checkout"
)
@pytest.mark.parametrize(("solutions", "correct"), [("reference", 164), ("empty", 0)])
def test_humaneval(solutions, correct):
    task = os.path.relpath(REPO / "examples/humaneval/task.py")
    (log,) = inspect_eval(task, task_args={"problems": str(HUMANEVAL), "answers": solutions}, display="none")
    values = [s.scores["passes_tests"].value for s in log.samples]
    assert (len(values), values.count("C")) == (164, correct)
    assert all("solution.py" in s.scores["passes_tests"].explanation for s in log.samples) or correct


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
def test_tasks_from_two_folders_and_two_evals(tmp_path, monkeypatch):
    tasks = []
    for name in ("one", "Two é_"):
        compose(tmp_path / name, env_file="own.env", environment={"ROUND": "${ROUND}"})
        (tmp_path / name / "own.env").write_text(f"FOLDER={name}\n")
        tasks.append(task_file(tmp_path / name, "echo -n $FOLDER $ROUND"))
    for turn in "12":
        monkeypatch.setenv("ROUND", turn)
        logs = inspect_eval(tasks, model="mockllm/model", sandbox="paddock", display="none", max_tasks=2)
        assert sorted(answers(log) for log in logs) == [[f"Two é_ {turn}"], [f"one {turn}"]]


def test_size_limits_follow_inspects_variables(tmp_path):
    compose(tmp_path)
    result = run(*EVAL, task_file(tmp_path, "seq 1000"), INSPECT_SANDBOX_MAX_EXEC_OUTPUT_SIZE="200")
    assert result.returncode == 0, result.stderr
    (answer,) = answers(read_eval_log(list_eval_logs("logs")[0]))
    assert len(answer) == 200 and answer.endswith("\n1000\n")


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
def test_kept_sandboxes_stay_until_they_are_cleaned_up(tmp_path):
    compose(tmp_path)
    # Room for one at a time: finished samples must not hold up the rest.
    task = task_file(tmp_path, "echo evidence >mark", count=3)
    result = run(*EVAL, task, "--no-sandbox-cleanup", PADDOCK_MEMORY="20m")
    ids = [s["id"] for s in sandboxes() if s["kept"] and not s["abandoned"]]
    assert len(ids) == 3 and all(id in result.stdout for id in ids), result.stdout + result.stderr

    paddock("cleanup")
    assert paddock("exec", ids[0], "cat", "mark") == "evidence\n"
    assert run(*INSPECT, "sandbox", "cleanup", "paddock", ids[0]).returncode == 0
    assert [s["id"] for s in sandboxes()] == ids[1:]
    assert run(*INSPECT, "sandbox", "cleanup", "paddock", ids[0]).returncode != 0
    assert run(*INSPECT, "sandbox", "cleanup", "paddock").returncode == 0
    eventually(lambda: not list(tmp_path.glob("state/runs-v1/*")))


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_evaluation_takes_its_sandboxes_along(tmp_path, ending):
    compose(tmp_path)
    # Tests that a shell runs in the background inherit an ignored SIGINT.
    command = ["env", "--default-signal=INT", *EVAL, task_file(tmp_path, "sleep 600", count=2)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as evaluation:
        try:
            ids = eventually(lambda: len(listed := sandboxes()) == 2 and [s["id"] for s in listed])
            assert all(running(id) for id in ids)
        finally:
            evaluation.send_signal(ending)
    eventually(lambda: not list(tmp_path.glob("state/runs-v1/*")))
    assert not any(running(id) for id in ids)


@pytest.mark.parametrize(
    ("text", "backend", "said"),
    [
        ("services:\n  default:\n    image: x\n   oops: [\n", "embedded", "not valid YAML"),
        ("services:\n  default:\n    image: x\nx-paddock:\n  alow: []\n", "embedded", "compose.yaml:5"),
        ("services:\n  default:\n    image: absent\n    x-local: true\n", "embedded", "compose.yaml:3"),
        ("services:\n  default:\n    image: x\n", "imaginary", "imaginary"),
    ],
)
def test_bad_input_stops_the_evaluation(tmp_path, text, backend, said):
    (tmp_path / "compose.yaml").write_text(text)
    result = run(*EVAL, task_file(tmp_path, "true"), PADDOCK_BACKEND=backend, COLUMNS="500")
    assert said in result.stdout + result.stderr
    logs = [read_eval_log(name) for name in list_eval_logs("logs")]
    assert all(log.status == "error" and not log.samples for log in logs)
    assert not list(tmp_path.glob("state/runs-v1/*"))
