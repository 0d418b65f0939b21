"""Kills, interrupts, a restarted engine and a full disk, at seeded moments.

PADDOCK_TEST_SEEDS=100-199 runs those seeds in place of the usual few.
"""

import contextlib
import errno
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from mayhem import BOX, COMPOSE, PHASES, SAMPLES, Evaluation, bystanders

from paddock._server import program
from support import (
    IMAGE,
    REPO,
    eventually,
    paddock,
    processes_with,
)
from tiers import LOCAL

pytestmark = pytest.mark.runs_in(gate=LOCAL)


def seeds(*usual):
    first, _, last = os.environ.get("PADDOCK_TEST_SEEDS", "").partition("-")
    return pytest.mark.parametrize("seed", range(int(first), int(last or first) + 1) if first else usual)


def phase(seed):
    return list(PHASES)[seed % 3]


@seeds(0, 4, 6, 8)
def test_kills(tmp_path, seed):
    chance, victim = random.Random(seed), ("evaluation", "server", "both")[seed // 3 % 3]
    with bystanders(), Evaluation(tmp_path) as evaluation:
        evaluation.reach(phase(seed), chance)
        server = evaluation.server()
        if victim != "server":
            evaluation.process.kill()
        if victim == "evaluation":
            evaluation.leaves_nothing()
        elif victim == "server":
            server.kill()
            evaluation.finish()
            assert evaluation.faults()[0] == SAMPLES
            evaluation.leaves_nothing("cleanup")
        else:
            time.sleep(chance.choice([0, chance.uniform(0, PHASES["removal"])]))
            with contextlib.suppress(psutil.NoSuchProcess):
                server.kill()
            evaluation.leaves_nothing(*chance.choice([["cleanup"], ["run", "--image", IMAGE, "true"]]))


@pytest.mark.runs_in(gate=["embedded"])  # containers outlive their owner
def test_boxes_on_a_network_die_with_their_owner(tmp_path):
    (tmp_path / "compose.yaml").write_text(
        json.dumps(COMPOSE | {"services": dict.fromkeys(["default", *"abcde"], BOX)})
    )
    command = [program(), "run", "--", "sh", "-c", "echo up; sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"up\n"
        running = processes_with(str(tmp_path))
        owner.kill()
    assert running
    eventually(lambda: not processes_with(str(tmp_path)))
    paddock("cleanup")


@seeds(0, 1)
def test_ctrl_c(tmp_path, seed):
    chance, twice = random.Random(seed), seed % 2
    with bystanders(), Evaluation(tmp_path) as evaluation:
        evaluation.reach(phase(seed), chance)
        evaluation.process.send_signal(signal.SIGINT)
        if twice:
            time.sleep(chance.uniform(0, PHASES["removal"]))
            evaluation.process.send_signal(signal.SIGINT)
        evaluation.process.wait(120)
        assert twice or evaluation.left() == []
        evaluation.leaves_nothing()
        evaluation.faults()


@pytest.fixture(scope="module")
def second_lab():
    """A lab whose engine no other test uses."""
    state = Path(os.environ["DOCKER_HOST"].removeprefix("unix://")).parent / f"inner-{os.getpid()}"

    def lab(command, *args):
        environment = os.environ | {"PADDOCK_LAB_STATE": str(state)}
        subprocess.run([REPO / "lab" / command, *args], env=environment, check=True)

    try:
        lab("run", "docker", "true")
        yield lab, f"unix://{state}/docker.sock"
    finally:
        lab("down")


@pytest.mark.runs_in(gate=["docker"])
@seeds(4)
def test_a_restart_of_the_engine(tmp_path, monkeypatch, second_lab, seed):
    lab, host = second_lab
    monkeypatch.setenv("DOCKER_HOST", host)
    with Evaluation(tmp_path) as evaluation:
        evaluation.reach(phase(seed), random.Random(seed))
        lab("restart", "docker")
        evaluation.finish()
        count, faults = evaluation.faults()
        assert count == SAMPLES and faults > 0
        evaluation.leaves_nothing("cleanup")
    with bystanders():  # the engine serves new runs
        pass


@contextlib.contextmanager
def small_disk(folder):
    """Mounts one for the commands that follow the prefix. Yields that, and the way there from here."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=32m,mode=700 small "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        enter = ["nsenter", "--mount", f"--target={holder.pid}", "env", f"--chdir={folder.parent}"]
        yield enter, Path(f"/proc/{holder.pid}/root{folder}")


@seeds(0, 1)
def test_a_full_disk(tmp_path, monkeypatch, seed):
    if seed % 2:  # or the log would be the first to fail, and hide the rest
        monkeypatch.setenv("PADDOCK_AUDIT_DIR", str(tmp_path / "audit"))
    with small_disk(tmp_path / "state") as (enter, state), Evaluation(tmp_path, state, enter) as evaluation:
        evaluation.reach(phase(seed), random.Random(seed))
        with (state / "ballast").open("wb", buffering=0) as ballast:

            def fill():
                with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                    for _ in range(10_000):
                        ballast.write(bytes(4096))

            fill()
            (tmp_path / "finish").touch()
            deadline = time.monotonic() + 240
            while evaluation.process.poll() is None:  # what Paddock frees is taken too
                assert time.monotonic() < deadline
                fill()
                time.sleep(0.02)
        count, faults = evaluation.faults()
        assert count == SAMPLES and faults > 0
        evaluation.leaves_nothing("cleanup")
