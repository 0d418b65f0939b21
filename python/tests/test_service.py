"""The shortcut that wakes a `sandbox_service`, with real boxes."""

import contextlib
import json
import logging
from pathlib import Path

import anyio
import pytest
from inspect_ai.util import sandbox_service

from inspect_paddock._shortcuts.service import SHORTCUT, _Watcher
from support import compose, open_box

pytestmark = [pytest.mark.anyio, pytest.mark.runs_in(gate=["quick"], full=["docker", "kubernetes"])]

FOLDER = "/var/tmp/sandbox-services/adder"
NEVER = 3600
"""A polling interval that outlasts the test."""


def request(name):
    return json.dumps({"id": name, "method": "add", "params": {"a": 40, "b": 2}})


async def until_true(condition):
    while not condition():
        await anyio.sleep(0.01)


class Adder:
    """A service, and a client of it that needs only a shell."""

    def __init__(self, box):
        self.box = box
        self.rounds = self.calls = 0
        self.done = False
        self.may_answer = anyio.Event()

    def until(self):
        self.rounds += 1
        return self.done

    async def add(self, a, b):
        self.calls += 1
        await self.may_answer.wait()
        return a + b

    async def pass_rounds(self, count):
        goal = self.rounds + count
        await until_true(lambda: self.rounds >= goal)

    async def shell(self, script):
        result = await self.box.exec(["sh", "-ec", script], cwd=FOLDER)
        assert result.success, result.stderr
        return result.stdout

    async def send(self, name):
        await self.shell(f"printf %s '{request(name)}' >requests/{name}.json")

    async def response(self, name):
        wait = f"while [ -e requests/{name}.json ]; do sleep 0.02; done"
        return json.loads(await self.shell(f"{wait}; cat responses/{name}.json"))

    async def records(self, word):
        """How many of the audit log's commands have this argument."""
        head = json.loads(await self.box._paddock.server.client.request("GET", "/v1/audit"))
        records = [json.loads(line) for line in Path(head["path"]).read_text().split("\n")[:-1]]
        return sum(word in record.get("exec", {}).get("args", []) for record in records)


@contextlib.asynccontextmanager
async def serving(tmp_path, interval=None, shortcut=True, **service):
    async with open_box(compose(tmp_path, **service)) as box:
        adder = Adder(box)
        started = anyio.Event()
        with anyio.fail_after(120):
            async with anyio.create_task_group() as tasks:
                options = {"polling_interval": interval, "started": started, "requires_python": False}
                tasks.start_soon(lambda: sandbox_service("adder", [adder.add], adder.until, box, **options))
                await started.wait()
                assert SHORTCUT.passed is shortcut
                yield adder
                if not adder.done:
                    tasks.cancel_scope.cancel()


@pytest.fixture
def reports(monkeypatch):
    """What the guest has said of the folder."""
    seen = []
    update = _Watcher._update
    monkeypatch.setattr(_Watcher, "_update", lambda self, queue: (update(self, queue), seen.append(queue)))
    return seen


@pytest.mark.runs_in(gate=["quick", "docker"], full=["kubernetes"])
async def test_requests_are_served_at_once_together_and_only_when_whole(tmp_path, caplog):
    async with serving(tmp_path, NEVER, user="nobody") as adder:
        await adder.shell(f"printf %s '{request('slow')[:-1]}' >requests/slow.json")
        for name in "abc":
            await adder.send(name)
        await until_true(lambda: adder.calls == 3)
        adder.may_answer.set()
        assert [(await adder.response(name))["result"] for name in "abc"] == [42] * 3
        await adder.shell("printf } >>requests/slow.json")
        assert (await adder.response("slow"))["result"] == 42
    assert adder.calls == 4
    assert not [record for record in caplog.records if "JSON decoding" in record.message]


async def test_an_idle_service_runs_nothing_until_its_last_look(tmp_path, reports):
    async with serving(tmp_path) as adder:
        await until_true(lambda: reports)
        await adder.pass_rounds(1)
        looks = await adder.records("find")
        await adder.pass_rounds(3)
        assert (await adder.records("find"), await adder.records("watch")) == (looks, 1)

        # A request that the guest has not reported when `until` holds is still answered.
        adder.may_answer.set()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_Watcher, "should_look", lambda self: False)
            await adder.send("last")
            adder.done = True
            assert (await adder.response("last"))["result"] == 42


async def test_without_the_shortcut_every_round_looks(tmp_path, monkeypatch):
    monkeypatch.setattr(SHORTCUT, "passed", False)
    async with serving(tmp_path, shortcut=False) as adder:
        await adder.pass_rounds(4)
        assert await adder.records("find") >= 3
        assert await adder.records("watch") == 0


async def test_a_damaged_queue_gets_inspects_own_answers(tmp_path, caplog, reports):
    caplog.set_level(logging.WARNING)
    async with serving(tmp_path) as adder:
        adder.may_answer.set()
        await until_true(lambda: reports)
        await adder.shell("echo [] >requests/list.json")
        assert "not a dict" in (await adder.response("list"))["error"]

        await adder.shell("mv requests gone")
        await until_true(lambda: "Error listing requests" in caplog.text)
        await adder.shell("mkdir -m 700 requests")
        await adder.send("a")
        assert (await adder.response("a"))["result"] == 42
