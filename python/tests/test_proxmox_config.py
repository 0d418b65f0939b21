"""The Proxmox plugin's config objects and sandbox type, without a server."""

import json
import os
import runpy
from pathlib import Path

import pytest
from inspect_ai import Task
from inspect_ai import eval as inspect_eval
from inspect_ai._util import logger as inspect_logger
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, sandbox
from pydantic import ValidationError, create_model

from inspect_paddock import PaddockConfig, PaddockFault, _proxmox_schema
from inspect_paddock.proxmox import (
    HttpHeader,
    ProxmoxInstanceConfig,
    ProxmoxSandboxEnvironment,
)
from inspect_paddock.proxmox import ProxmoxSandboxEnvironmentConfig as Config
from paddock._errors import ServerError
from paddock._http import Client
from paddock._server import Server
from support import IMAGE, REPO, check_escape_example, compose, evaluate, open_box, task_file

SUBNET = {"cidr": "10.5.0.0/24", "gateway": "10.5.0.1", "snat": False}
SUBNET["dhcp_ranges"] = [{"start": "10.5.0.50", "end": "10.5.0.60"}]
NIC = {"vnet_alias": "lan é", "mac": "02:00:00:00:00:01", "ipv4": "10.5.0.10"}
RANGE = Config(
    instance_pool_id="big",
    sdn_config={"vnet_configs": [{"alias": "lan é", "subnets": [SUBNET]}]},
    vms_config=[{"name": "attacker", "vm_source_config": {"built_in": "debian13"}, "nics": [NIC]}],
)
NONES = Config(
    sdn_config=None,
    vms_config=[{"vm_source_config": {"ova": "/a.ova"}, "ram_mb": None, "os_type": None, "nics": []}],
)
Theirs = create_model(
    Config.__name__, __config__={"frozen": True}, instance_pool_id=(str, "theirs"), password=(str, "hunter2")
)


@pytest.fixture
def requests(monkeypatch):
    """What the server is asked to start. It starts a container instead, and calls it a VM."""
    seen, start = [], Server.start

    async def instead(self, route, request, notify):
        if route == "/v1/prepare":
            return {}
        seen.append(request)
        stand_in = json.dumps({"services": {"attacker": {"image": IMAGE, "command": "sleep infinity"}}})
        container = {"compose": stand_in, "dir": "/", "backend": "embedded", "profile": "N2"}
        return await start(self, route, container, notify) | {"backend": "proxmox"}

    monkeypatch.setattr(Server, "start", instead)
    monkeypatch.delenv("PADDOCK_BACKEND")
    return seen


def config_in(request):
    return Config.model_validate_json(request.get("proxmox") or Path(request["file"]).read_text())


@pytest.mark.parametrize("log_format", ["eval", "json"])
@pytest.mark.parametrize(
    ("kind", "config"),
    [("proxmox", RANGE), ("proxmox", NONES), ("paddock", NONES), ("paddock", PaddockConfig(proxmox=NONES))],
)
def test_a_config_survives_a_log(kind, config, log_format):
    log = evaluate(SandboxEnvironmentSpec(kind, config), log_format=log_format)
    assert read_eval_log(log.location).eval.sandbox.config == config


def test_the_server_reads_every_field():
    vm = {"vm_source_config": {"ova": "a.ova"}, "uefi_boot": True, "firewall": True, "is_sandbox": False}
    vm |= {"disk_controller": "ide", "nic_controller": "e1000", "os_type": "win11", "cpu": "qemu64"}
    vm |= {"await_before_next_vm": True, "ram_mb": 512, "vcpus": None}
    config = Config(**RANGE.model_dump() | {"vms_config": [vm, *RANGE.vms_config]})
    assert config.vms_config[0].vm_source_config.ova == Path.cwd() / "a.ova"
    log = evaluate(SandboxEnvironmentSpec("paddock", config))
    assert "vms_config[1].vm_source_config: this is a virtual machine" in log.error.message
    log = evaluate(SandboxEnvironmentSpec("paddock", Config(vms_config=RANGE.vms_config)))
    assert "vms_config[0].nics[0].ipv4: a fixed address needs a VNet" in log.error.message


def test_connection_fields_are_dropped_with_one_warning(monkeypatch):
    warnings = []
    monkeypatch.setattr(inspect_logger, "_warned", type(inspect_logger._warned)())
    monkeypatch.setattr(_proxmox_schema.logger, "warning", warnings.append)
    assert Config(host="pve.example", password="hunter2") == Config(image_storage="local") == Config()
    assert len(warnings) == 1 and "the environment is used instead" in warnings[0]
    with pytest.raises(ValidationError, match="pasword") as refusal:
        Config(pasword="hunter2")
    assert "hunter2" not in str(refusal.value)


def test_an_instance_hides_its_secrets():
    fields = dict.fromkeys(["instance_id", "pool_id", "host", "user", "user_realm", "node"], "a")
    fields |= {"password": "hunter2", "extra_headers": [HttpHeader(name="X-Key", value="hunter2")]}
    instance = ProxmoxInstanceConfig(**fields, port=8006, verify_tls=True)
    with pytest.raises(ValidationError) as refusal:
        ProxmoxInstanceConfig(**fields)
    assert "hunter2" not in f"{instance!r} {instance.model_dump_json()} {refusal.value}"


def test_another_backend_is_a_conflict():
    log = evaluate(SandboxEnvironmentSpec("proxmox"))
    assert "the sandbox type is proxmox, but PADDOCK_BACKEND is embedded" in log.error.message


@pytest.mark.parametrize("override", [None, "paddock"])
@pytest.mark.parametrize(
    ("own", "wanted"), [(None, Config()), (NONES, NONES), (Theirs(), Config(instance_pool_id="theirs"))]
)
def test_a_task_keeps_its_config(tmp_path, requests, own, wanted, override):
    compose(tmp_path)  # to be discovered by mistake
    assert evaluate(SandboxEnvironmentSpec("proxmox", own), sandbox=override).status == "success"
    assert [config_in(request) for request in requests] == [wanted]
    assert "hunter2" not in json.dumps(requests)


def test_a_sample_keeps_its_config(requests):
    samples = [Sample(input="go", sandbox=SandboxEnvironmentSpec("proxmox", own)) for own in (RANGE, None)]
    assert evaluate(None, samples=samples, sandbox="paddock", max_samples=1).status == "success"
    assert [(config_in(r), r["backend"]) for r in requests] == [(RANGE, "proxmox"), (Config(), "proxmox")]


def test_an_override_never_gives_a_proxmox_task_a_container(tmp_path):
    def overridden(config):
        task = Task(sandbox=SandboxEnvironmentSpec("proxmox", config))
        return inspect_eval(task, "mockllm/model", sandbox="paddock", display="none")[0]

    for config in (compose(tmp_path), ComposeConfig(services={"default": {"image": IMAGE}})):
        with pytest.raises(PrerequisiteError, match="written for virtual machines"):
            overridden(config)
    (tmp_path / "range.yaml").write_text("sdn_config: null")
    for config in (None, RANGE, "range.yaml"):
        assert "only the proxmox backend runs" in overridden(config).error.message


def test_a_file_is_sent_to_the_proxmox_backend(tmp_path, requests):
    file = compose(tmp_path / "task")
    task = task_file(tmp_path / "task", "true", "('proxmox', 'compose.yaml')")
    inspect_eval(task, "mockllm/model", display="none")
    assert [(os.path.abspath(r["file"]), r["backend"]) for r in requests] == [(file, "proxmox")]


def test_the_first_vm_has_both_names(requests):
    @solver
    def read():
        async def solve(state, generate):
            box = sandbox("attacker").as_type(ProxmoxSandboxEnvironment)
            state.output.completion = (await box.exec(["cat", "/tmp/a", "/tmp/b", "/tmp/c"])).stdout
            return state

        return solve

    files = {"default:/tmp/a": "one ", "attacker:/tmp/b": "two "}
    sample = Sample(input="go", files=files, setup="echo once >>/tmp/c")
    log = evaluate(SandboxEnvironmentSpec("paddock", RANGE), samples=[sample], solver=read())
    assert log.samples[0].output.completion == "one two once\n"


@pytest.mark.anyio
async def test_a_container_has_no_snapshots(tmp_path):
    async with open_box(compose(tmp_path)) as box:
        for call in (box.create_snapshot, box.restore_snapshot):
            for whole_sandbox in (False, True):
                with pytest.raises(ValueError, match="snapshots need the proxmox backend"):
                    await call("first", whole_sandbox=whole_sandbox)
        assert (await box.connection()).console is None


@pytest.mark.anyio
async def test_a_failed_restore_stays_a_fault(tmp_path, monkeypatch):
    async def fail(*_):
        raise ServerError({"kind": "fault", "message": "the rollback failed"})

    with pytest.raises(PaddockFault, match="rollback"):  # from the sample's cleanup
        async with open_box(compose(tmp_path)) as box:
            with monkeypatch.context() as patch, pytest.raises(PaddockFault):
                patch.setattr(Client, "request", fail)
                await box.restore_snapshot("first")


@pytest.mark.parametrize(("folder", "name"), [("range", "cyber_range"), ("escape", "escape")])
@pytest.mark.parametrize("template", [None, "a-tag"])
def test_the_examples_configs_load(folder, name, template):
    task = runpy.run_path(str(REPO / "examples" / folder / "task.py"))[name](template=template)
    log = evaluate(SandboxEnvironmentSpec("paddock", task.sandbox.config))
    assert "only the proxmox backend runs" in log.error.message


def test_the_range_example_in_containers():
    def box(address):
        return {"image": IMAGE, "command": "sleep infinity", "networks": {"range": {"ipv4_address": address}}}

    example = runpy.run_path(str(REPO / "examples/range/task.py"))
    config = ComposeConfig(
        services={"attacker": box(example["ATTACKER"]), "victim": box(example["VICTIM"])},
        networks={"range": {"internal": True, "ipam": {"config": [{"subnet": str(example["SUBNET"].cidr)}]}}},
    )
    (log,) = inspect_eval(
        example["cyber_range"](), sandbox=SandboxEnvironmentSpec("paddock", config), display="none"
    )
    assert log.status == "success", log.error
    assert log.samples[0].scores["includes"].value == "C"


@pytest.mark.parametrize("control", [False, True])
def test_the_escape_example_in_a_container(tmp_path, control):
    check_escape_example(control, "T0.H1.N2", sandbox=("paddock", compose(tmp_path, cap_add=["SYS_ADMIN"])))
