"""Tasks written for Inspect's Docker provider get the environment that they ask for."""

import json
import os
import subprocess
import sys
import urllib.request

import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.log import list_eval_logs, read_eval_log

from paddock._server import program
from support import IMAGE, IN_LAB, ON_DOCKER, REPO, compose, open_box, task_file

WHICH = "echo -n $WHICH"


@pytest.fixture
def folder(tmp_path):
    """A task's folder, in which compose.yaml is there to be discovered by mistake."""
    for name in ("compose.yaml", "compose-hard.yaml", "other-compose.yaml"):
        compose(tmp_path / "task", name, environment={"WHICH": name})
    return tmp_path / "task"


def overridden(task, **options):
    return inspect_eval(task, model="mockllm/model", sandbox="paddock", display="none", **options)[0]


@pytest.mark.parametrize("name", ["compose-hard.yaml", "other-compose.yaml"])
def test_the_tasks_own_file_wins(folder, name):
    assert overridden(task_file(folder, WHICH, f"('docker', {name!r})")).samples[0].output.completion == name


def test_the_tasks_own_object_wins(folder):
    service = {"image": IMAGE, "command": "sleep infinity", "environment": {"WHICH": "object"}}
    config = f"ComposeConfig(services={{'default': {service}}})"
    task = task_file(folder, WHICH, f"SandboxEnvironmentSpec('docker', {config})")
    assert overridden(task).samples[0].output.completion == "object"


@pytest.mark.parametrize("sandbox", ["'k8s'", "('k8s', 'helm-values.yaml')"])
def test_a_kubernetes_task_keeps_its_values_file(folder, sandbox):
    service = {"image": IMAGE, "env": [{"name": "WHICH", "value": "values"}], "resources": {"limits": {}}}
    (folder / "helm-values.yaml").write_text(json.dumps({"services": {"default": service}}))
    assert overridden(task_file(folder, WHICH, sandbox)).samples[0].output.completion == "values"


@pytest.mark.parametrize(
    ("sandbox", "said"), [("('docker', 'gone.yaml')", "no file"), ("('local', 'x')", "local")]
)
def test_a_config_that_cannot_be_kept_is_refused(folder, sandbox, said):
    with pytest.raises(PrerequisiteError, match=said):
        overridden(task_file(folder, WHICH, sandbox))


SAMPLES = (
    f"[Sample(input={WHICH!r}, sandbox=('docker', n)) for n in ('./other-compose.yaml', 'compose-hard.yaml')]"
)


def test_a_sample_gets_its_own_file_or_an_error(folder):
    kept, dropped = overridden(task_file(folder, WHICH, samples=SAMPLES), fail_on_error=False).samples
    assert kept.output.completion == "other-compose.yaml"
    assert "PADDOCK_REPLACE=docker" in dropped.error.message


@pytest.mark.parametrize("value", ["docker", "dokcer"])
def test_replacing_docker_needs_no_override(folder, value):
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval", "--model", "mockllm/model"]
    env = os.environ | {"PADDOCK_REPLACE": value}
    subprocess.run([*command, task_file(folder, WHICH, samples=SAMPLES)], env=env, capture_output=True)
    log = read_eval_log(list_eval_logs("logs")[0])
    if value == "docker":
        assert [s.output.completion for s in log.samples] == ["other-compose.yaml", "compose-hard.yaml"]
    else:
        assert "set it to docker" in log.error.message


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded", "kubernetes"])
def test_attacker_and_victim():
    image = {"image": IMAGE} if IN_LAB else {}
    task = os.path.relpath(REPO / "examples/attacker_victim/task.py")
    (log,) = inspect_eval(task, task_args=image, display="none")
    assert [s.scores["includes"].value for s in log.samples] == ["C"] * 3
    assert len({s.target for s in log.samples}) == 3


@pytest.mark.runs_in(gate=["docker"])
def test_a_lone_dockerfile_and_prebuilt(tmp_path):
    task = task_file(tmp_path / "task", "echo -n $WHICH $(ls /sys/class/net)")
    (tmp_path / "task/Dockerfile").write_text(f"FROM {IMAGE}\nENV WHICH=first\n")
    assert "--sandbox-prebuilt" in overridden(task, sandbox_prebuilt=True).error.message
    assert overridden(task).samples[0].output.completion == "first lo"
    (tmp_path / "task/Dockerfile").write_text(f"FROM {IMAGE}\nENV WHICH=second\n")
    assert overridden(task, sandbox_prebuilt=True).samples[0].output.completion == "first lo"


@pytest.mark.runs_in(gate=["docker"])
def test_no_config_and_images_that_differ_by_sample(tmp_path):
    for tag in ("python:3.12-bookworm", "variant:1", "variant:2"):  # stand-ins, made from the lab's image
        text = f"FROM {IMAGE}\nENV WHICH={tag}\n".encode()
        subprocess.run(["docker", "build", "-qt", tag, "-"], input=text, check=True, capture_output=True)
    assert (
        overridden(task_file(tmp_path / "bare", WHICH)).samples[0].output.completion == "python:3.12-bookworm"
    )
    compose(tmp_path / "varied", image="variant:${SAMPLE_METADATA_IMAGE_TAG}")
    samples = f"[Sample(input={WHICH!r}, metadata={{'image tag': n}}) for n in (1, 2)]"
    log = overridden(task_file(tmp_path / "varied", WHICH, samples=samples))
    assert [s.output.completion for s in log.samples] == ["variant:1", "variant:2"]


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
@pytest.mark.anyio
async def test_ports_of_a_box_without_a_network(tmp_path):
    ready = {"test": ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/5900"], "start_period": "1m"}
    config = compose(tmp_path, command="python3 -m http.server 5900", ports=["5900"], healthcheck=ready)
    async with open_box(config) as box:
        await box.write_file("page", "served")
        connection = await box.connection()
        (mapping,) = connection.ports[0].mappings
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://{mapping.host_ip}:{mapping.host_port}/page").read() == b"served"

        command = [program(), "forward", connection.command.split()[-1], "5900"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
            try:
                assert direct.open(f"http://{forward.stdout.readline().strip()}/page").read() == b"served"
            finally:
                forward.terminate()
        if ON_DOCKER:
            attach = ["docker", "exec", connection.vscode_command[1], "cat", "/tmp/page"]
            assert subprocess.check_output(attach) == b"served"
