"""Sandboxes that are started ahead of need, and what an operator sees of a run."""

import json
import re
import socket
import urllib.request

import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from inspect_paddock import PaddockConfig, _provider
from support import IMAGE, compose, evaluate, eventually, paddock, processes_with


@pytest.fixture
def metric(monkeypatch):
    # This socket keeps the port from other tests. It does not listen, so the server can bind there too.
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    monkeypatch.setenv("PADDOCK_METRICS", f":{port}")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read(name):
        text = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        return sum(map(float, re.findall(rf"^paddock_{re.escape(name)} (.*)$", text, re.MULTILINE)))

    with reservation:
        yield read


@solver
def shell(then=None):
    async def solve(state, generate):
        state.output.completion = (await sandbox().exec(["sh", "-c", state.input_text])).stdout
        if then:
            await then(state)
        return state

    return solve


def in_turn(config, script, metadata, then=None):
    samples = [Sample(script, metadata=each) for each in metadata]
    log = evaluate(config, samples=samples, solver=shell(then), max_samples=1)
    assert log.status == "success", log.error
    return log.samples


def warm(samples):
    return [sample.store["paddock"]["warm"] for sample in samples]


@pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])
def test_each_sample_gets_an_unused_sandbox_of_its_own_spec(tmp_path):
    mark = f"sleep 1{abs(hash(tmp_path))}"
    config = compose(tmp_path, command=mark, environment={"FLAG": "${SAMPLE_METADATA_FLAG}"})
    flags = ["a", "b", "a", "b", "a", "b", "c", "a"]
    samples = in_turn(config, "echo $FLAG >> /tmp/used; cat /tmp/used", [{"flag": flag} for flag in flags])
    assert [sample.output.completion for sample in samples] == [f"{flag}\n" for flag in flags]
    assert warm(samples) == [False] * 4 + [True, True, False, True]
    assert processes_with(mark.replace(" ", "\0")) == []
    path = samples[0].store["paddock"]["audit"]["path"]
    records = [json.loads(line) for line in paddock("audit", "--json", path).splitlines()]
    of = {kind: [r["sandbox"] for r in records if r["kind"] == kind] for kind in ("start", "open", "close")}
    assert of["open"] == [sample.store["paddock"]["sandbox"] for sample in samples]
    assert sorted(of["start"]) == sorted(of["close"]) and len(of["start"]) > len(samples)
    assert [r["open"]["labels"]["sample"] for r in records if r["kind"] == "open"] == list("12345678")
    assert "/tmp/used" in paddock("audit", "--sample", "8", "--kind", "exec", path)


@pytest.mark.parametrize("how", ["file", "config", "operator", "mount"])
def test_opting_out(tmp_path, monkeypatch, how):
    config = compose(tmp_path, volumes=[".:/task:ro"] * (how == "mount"))
    if how == "file":
        model = json.loads((tmp_path / "compose.yaml").read_text())
        (tmp_path / "compose.yaml").write_text(json.dumps(model | {"x-paddock": {"warm": False}}))
    elif how == "config":
        config = SandboxEnvironmentSpec("paddock", PaddockConfig(file=config, warm=False))
    elif how == "operator":
        monkeypatch.setenv("PADDOCK_WARM", "0")
    assert warm(in_turn(config, "true", [{}] * 3)) == [False] * 3


def test_a_warm_sandbox_yields_its_memory(tmp_path, monkeypatch, metric):
    monkeypatch.setenv("PADDOCK_MEMORY", "1g")
    config = compose(tmp_path, mem_reservation="${SAMPLE_METADATA_SIZE}")
    counts = []

    async def count(state):
        counts.append(eventually(lambda: metric("warm_sandboxes")) if state.sample_id == 2 else 0)
        if state.sample_id == 3:
            counts[-1] = metric("warm_sandboxes")

    in_turn(config, "true", [{"size": size} for size in ("300m", "300m", "1g")], count)
    assert counts == [0, 1, 0]


def test_metrics_and_logs(tmp_path, monkeypatch, metric):
    monkeypatch.setenv("PADDOCK_LOG", str(tmp_path / "log"))
    config = SandboxEnvironmentSpec("paddock", PaddockConfig(image=IMAGE, allow=["allowed.test"]))
    seen = {}

    async def look(state):
        seen["denied"] = metric('denials_total{of="network"}') > 0
        seen["starts"] = metric('start_seconds_count{backend="embedded",warm="false"}')
        seen["live"], seen["faults"] = metric("sandboxes"), metric("faults_total")
        seen["ran"] = metric("command_seconds_count") > 0
        with pytest.raises(Exception, match="no-such"):
            await _provider._evaluation.server().start(
                "/v1/sandboxes", {"image": IMAGE, "backend": "no-such"}, _provider._evaluation.notify
            )
        seen["failed"] = metric("failed_starts_total")

    (sample,) = in_turn(config, "getent hosts other.test", [{}], look)
    assert seen == {"denied": True, "starts": 1, "live": 1, "faults": 0, "ran": True, "failed": 1}
    assert "other.test" in sample.store["paddock"]["denials"][0]
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [line["msg"] for line in lines if line["msg"] != "waiting"] == ["open", "refused", "close"]
    assert lines[-1]["sandbox"] == sample.store["paddock"]["sandbox"]
