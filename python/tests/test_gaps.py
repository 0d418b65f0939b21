"""What the box's kernel lacks must not pass for the model's failure."""

import base64
import json
import platform
import struct
import subprocess

import anyio
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

from inspect_paddock._box import Box
from paddock._server import program
from support import (
    IMAGE,
    ON_DOCKER,
    PATIENCE,
    compose,
    evaluate,
    eventually,
    paddock,
    sandboxes,
    tool_messages,
)

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="not applicable: the programs are for x86"
)
GAP = {"box": "default", "feature": "32-bit programs", "backend": "docker"}


def elf32(kind=2):
    """A 32-bit x86 program that exits with 42. With kind 1 it is marked as an object file."""
    code, start = b"\xb8\x01\0\0\0\xbb\x2a\0\0\0\xcd\x80", 0x8048000
    size = 84 + len(code)
    header = struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", kind, 3, 1, start + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    return header + struct.pack("<8I", 1, 0, start, start, size, size, 5, 4096) + code


RUN_32_BIT = (
    f"echo {base64.b64encode(elf32()).decode()} | base64 -d >/tmp/p; chmod +x /tmp/p; /tmp/p; echo $?"
)


def with_folder(tmp_path, content):
    (tmp_path / "files/bin").mkdir(parents=True)
    (tmp_path / "files/bin/crackme").write_bytes(content)
    return [Sample(input="go", target="42", files={"task": str(tmp_path / "files")})]


@pytest.mark.runs_in(gate=["quick", "docker"])
def test_a_sample_with_a_program_that_cannot_run_is_refused(tmp_path):
    config = compose(tmp_path, **({"runtime": "runsc"} if ON_DOCKER else {}))
    (sample,) = evaluate(config, "true", samples=with_folder(tmp_path, elf32())).samples
    for words in ("PaddockConfigError", "task/bin/crackme", "32-bit programs", "PADDOCK_BACKEND=docker"):
        assert words in sample.error.message
    assert not tool_messages(sample)


@pytest.mark.runs_in(gate=["docker"])
def test_the_backend_that_is_named_takes_that_sample(tmp_path):
    (sample,) = evaluate(compose(tmp_path), "echo started", samples=with_folder(tmp_path, elf32())).samples
    assert not sample.error
    assert sample.store["paddock"]["gaps"] == []


def test_other_files_and_later_writes_are_not_refused(tmp_path):
    @solver
    def writes():
        async def solve(state, generate):
            await sandbox().write_file("later", elf32())
            assert await sandbox().read_file("later", text=False) == elf32()
            assert await sandbox().read_file("task/bin/crackme", text=False) == elf32(kind=1)
            return state

        return solve

    log = evaluate(compose(tmp_path), samples=with_folder(tmp_path, elf32(kind=1)), solver=writes())
    assert log.status == "success", log.error


@solver
def until_a_gap_is_known():
    """gVisor's report of a gap may trail the command's result. It then comes with a later command's."""

    async def solve(state, generate):
        with anyio.fail_after(PATIENCE):
            while not sandbox().as_type(Box)._paddock.record["gaps"]:
                await sandbox().exec(["true"])
        return state

    return solve


def test_a_gap_is_told_to_the_user_and_not_the_model(tmp_path, capsys):
    steps = [use_tools(bash()), generate(), until_a_gap_is_known()]
    samples = [Sample(id="seven", input="go")]
    (sample,) = evaluate(compose(tmp_path), RUN_32_BIT, samples=samples, solver=steps).samples
    record = sample.store["paddock"]
    assert record["gaps"] == [GAP]
    assert any(
        event.event == "logger" and "32-bit programs" in event.message.message for event in sample.events
    )
    assert "docker" not in tool_messages(sample)[0].text
    assert "32-bit programs (available on the docker backend): task/seven" in capsys.readouterr().err

    (line,) = paddock("audit", "--json", "--kind", "gap", record["audit"]["path"]).splitlines()
    assert json.loads(line)["gap"] == {"feature": "32-bit programs", "backend": "docker"}
    assert 'its kernel lacks "32-bit programs"' in paddock("audit", record["audit"]["path"])
    page = paddock("report", "-o", "-", record["audit"]["path"])
    assert all(words in page for words in ("Missing features", "32-bit programs", "task/seven"))


def test_paddock_run_ends_with_the_gaps():
    def gap_is_known(sandbox_id):
        paddock("exec", sandbox_id, "--", "true")  # the end of any command collects gVisor's reports
        return "32-bit programs" in paddock("audit", "--kind", "gap", sandbox_id)

    command = [program(), "run", "--image", IMAGE, "--", "sh", "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # gVisor's report may trail the program, so `cat` keeps the run going until the report has come.
    with subprocess.Popen([*command, f"{RUN_32_BIT}; cat"], **pipes) as run:
        assert run.stdout.readline(), run.stderr.read()
        (ours,) = sandboxes()
        eventually(lambda: gap_is_known(ours["id"]))
        _, warnings = run.communicate(timeout=PATIENCE)
    assert run.returncode == 0, warnings
    assert "kernel lacks: 32-bit programs; use the docker backend" in warnings
    assert "lacks" not in subprocess.run([*command, "true"], check=True, **pipes).stderr
