"""An evaluation in a process of its own, for tests that break things around it, and all that it may leave."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from inspect_ai.log import list_eval_logs, read_eval_log

from paddock._server import program
from support import IMAGE, ON_DOCKER, paddock, processes_with, tool_messages

SAMPLES = 5
TASK = f"""
from pathlib import Path

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash

from support import scripted

def note(phase):
    with Path(__file__).with_name(phase).open("a") as file:
        file.write("x")

@solver
def held():
    async def solve(state, generate):
        while state.sample_id > 2 and not Path(__file__).with_name("finish").exists():
            await anyio.sleep(0.05)
        note("exec")
        return state
    return solve

@scorer(metrics=[])
def noted():
    async def score(state, target):
        note("removal")
        return await includes()(state, target)
    return score

@task
def example():
    return Task(
        dataset=[Sample(input="go", target="once 300000 end") for _ in range({SAMPLES})],
        model=scripted("echo once >>n; sleep 0.3", "yes | head -c 300000 >f; echo $(<n) $(wc -c <f) end"),
        solver=[held(), use_tools(bash()), generate()], scorer=noted(), sandbox=("paddock", "compose.yaml"),
    )
"""
BOX = {
    "image": IMAGE,
    "command": "sleep infinity",
    "init": True,
    "working_dir": "/tmp",
    "volumes": ["data:/data"],
}
COMPOSE = {"services": {"default": BOX}, "networks": {"default": {"internal": True}}, "volumes": {"data": {}}}
# About how long each phase takes, in seconds.
PHASES = (
    {"start": 1, "exec": 0.4, "removal": 0.4} if ON_DOCKER else {"start": 0.2, "exec": 0.4, "removal": 0.04}
)
# How many seconds after an unanswered call a cleanup waits for its object: the Docker backend's pendingWait.
PENDING_WAIT = 15


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout.splitlines()


class Evaluation:
    """Runs `inspect eval`. Samples 3 and 4 wait for `finish`, and keep sample 5 from starting."""

    def __init__(self, folder, state=None, enter=()):
        self.folder, self.enter = folder, list(enter)
        self.state = state or Path(os.environ["PADDOCK_STATE_DIR"])
        self.audit = Path(os.environ.get("PADDOCK_AUDIT_DIR", self.state / "audit-v1"))
        self.names = set()
        self.others = self._names()
        (folder / "task.py").write_text(TASK)
        (folder / "compose.yaml").write_text(json.dumps(COMPOSE))
        options = ["--display=plain", "--max-samples=2", "--no-fail-on-error", "--log-buffer=1"]
        # Tests that a shell runs in the background inherit an ignored SIGINT.
        inspect = ["env", "--default-signal=INT", sys.executable, "-m", "inspect_ai._cli.main"]
        self.process = psutil.Popen(
            [*enter, *inspect, "eval", "task.py", *options],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    def _records(self):
        lines = [line for log in self.audit.glob("*.jsonl") for line in log.read_text().split("\n")[:-1]]
        return [json.loads(line) for line in lines]

    def _names(self):
        """The ids of all runs and sandboxes so far."""
        names = {record["sandbox"] for record in self._records() if "sandbox" in record}
        names |= {log.stem for log in self.audit.glob("*.jsonl")}
        for pattern in ("runs-*/*", "runs-*/*/backends/embedded/*"):
            with contextlib.suppress(FileNotFoundError):
                names |= {path.name for path in self.state.glob(pattern)}
        return names

    def reach(self, phase, chance):
        """Return at a random moment of that phase in one of the first two samples."""

        def count():
            if phase == "start":
                return sum(r["kind"] == "start" and r["sandbox"] not in self.others for r in self._records())
            return (self.folder / phase).stat().st_size if (self.folder / phase).exists() else 0

        turn, deadline = chance.randint(1, 2), time.monotonic() + 240
        while count() < turn:
            assert self.process.poll() is None and time.monotonic() < deadline, f"it never came to {phase}"
            time.sleep(0.005)
        assert self.left(engine=False), "the control found nothing of a running evaluation"
        time.sleep(chance.uniform(0, PHASES[phase]))

    def server(self):
        serving = processes_with("\0serve\0")
        (server,) = (child for child in self.process.children() if child.pid in serving)
        return server

    def finish(self):
        (self.folder / "finish").touch()
        self.process.wait(300)

    def faults(self):
        """Count the samples that failed, and check that no other is the worse for it."""
        samples = [
            s for log in list_eval_logs(str(self.folder / "logs")) for s in read_eval_log(log).samples or []
        ]
        for sample in samples:
            if sample.scores:
                said = [(m.text, m.error) for m in tool_messages(sample)]
                assert [s.value for s in sample.scores.values()] == ["C"], said
                assert not any(error for _, error in said), said
        return len(samples), sum(not sample.scores for sample in samples)

    def left(self, engine=ON_DOCKER):
        self.names |= self._names() - self.others
        things = [str(run) for run in self.state.glob("runs-*/*")]
        if engine:
            things += docker("ps", "--all", "--format={{.Names}} {{.Labels}}")
            things += docker("network", "ls", "--format={{.Name}}")
            things += docker("volume", "ls", "--format={{.Name}} {{.Labels}}")
        elif not ON_DOCKER:
            things += [f"process {pid} of {name}" for name in self.names for pid in processes_with(name)]
            things += [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if "/paddock-" in folder]
        return [thing for thing in things if any(name in thing for name in self.names)]

    def leaves_nothing(self, *command):
        """Wait until all is gone, with the help of a `paddock` command if one is given."""
        deadline = time.monotonic() + 120
        while left := self.left():
            assert time.monotonic() < deadline, left
            if command:
                subprocess.run([*self.enter, program(), *command], check=True, stdin=subprocess.DEVNULL)
                # A call that the engine never answered keeps its run on record for minutes.
                with contextlib.suppress(FileNotFoundError):
                    for note in self.state.glob("runs-*/*/backends/docker/pending-*"):
                        if time.time() - note.stat().st_mtime > PENDING_WAIT:
                            os.utime(note, (0, 0))
            time.sleep(0.05)


@contextlib.contextmanager
def bystanders():
    """A kept sandbox and a live run, in the same state folder. Both must be whole afterwards."""
    command = [program(), "run", "--image", IMAGE, "--", "sh", "-c", "echo up; head -1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as live:
        kept = paddock("up", "--image", IMAGE).strip()
        try:
            assert live.stdout.readline() == "up\n"
            yield
            assert paddock("exec", kept, "echo", "kept") == "kept\n"
            assert (live.communicate("live\n")[0], live.returncode) == ("live\n", 0)
        finally:
            paddock("down", kept)
