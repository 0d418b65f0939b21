"""The sandbox type `k8s`, without inspect-k8s-sandbox."""

import json
import subprocess

import pytest
from inspect_ai import eval as inspect_eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.util import SandboxEnvironmentSpec

from inspect_paddock.k8s import K8sSandboxEnvironmentConfig
from support import IMAGE, evaluate, task_file, tool_messages


def values(folder, name="helm-values.yaml", **service):
    (folder / name).write_text(json.dumps({"services": {"default": {"image": IMAGE} | service}}))
    return folder / name


def k8s(**settings):
    return SandboxEnvironmentSpec("k8s", K8sSandboxEnvironmentConfig(**settings))


def test_another_backend_is_a_conflict(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDOCK_BACKEND", "embedded")
    log = evaluate(k8s(values=values(tmp_path)))
    assert "the sandbox type is k8s, but PADDOCK_BACKEND is embedded" in log.error.message


def test_without_a_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.delenv("PADDOCK_BACKEND")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    log = evaluate(k8s(values=values(tmp_path)))
    assert "there is no kubeconfig" in log.error.message


@pytest.mark.runs_in(gate=["kubernetes"])
def test_a_task_finds_its_values_file(tmp_path):
    about = {"name": "about", "downwardAPI": {"items": []}}
    for part in ("labels", "annotations"):
        about["downwardAPI"]["items"].append({"path": part, "fieldRef": {"fieldPath": f"metadata.{part}"}})
    values(tmp_path, volumes=[about], volumeMounts=[{"name": "about", "mountPath": "/about"}])
    (log,) = inspect_eval(
        task_file(tmp_path, "uname -r; cat /about/*", '"k8s"', 2), "mockllm/model", display="none"
    )
    for sample in log.samples:
        for part in ("gvisor", f'inspectSampleUUID="{sample.uuid}"', 'inspectTaskName="example"'):
            assert part in sample.output.completion
    assert (
        subprocess.check_output(["kubectl", "get", "pods,jobs", "-o", "name", "-l", "inspectSampleUUID"])
        == b""
    )


@pytest.mark.runs_in(full=["kubernetes"])
def test_the_config_object(tmp_path):
    file = values(
        tmp_path, "any-name.yaml", command=["sh", "-c", "until [ -e /tmp/stop ]; do sleep 0.1; done"]
    )
    config = k8s(values=file, context="lab", default_user="nobody", restarted_container_behaviour="raise")
    log = evaluate(config, "id -un", "touch /tmp/stop; sleep 600")
    assert tool_messages(log.samples[0])[0].text == "nobody\n"
    assert "ContainerRestartedError" in log.error.message
    assert read_eval_log(log.location).eval.sandbox.config == config.config


@pytest.mark.runs_in(full=["kubernetes"])
def test_a_chart_with_sample_metadata(tmp_path):
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: own, version: 1.0.0}")
    word = {"name": "WORD", "value": "{{ required `no word` .Values.sampleMetadataTheWord }}"}
    main = {
        "name": "main",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "args": ["sleep", "600"],
        "env": [word],
    }
    metadata = {"name": "p{{ .Release.Name }}", "labels": {"inspect/service": "default"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [main]}}
    (tmp_path / "chart/templates/pod.yaml").write_text(json.dumps(pod, indent=1))
    samples = [Sample(input="go", target=word, metadata={"the word": word}) for word in ("one", "two")]
    log = evaluate(k8s(chart="chart"), "echo $WORD", samples=samples)
    assert [s.scores["includes"].value for s in log.samples] == ["C", "C"]
