"""The guest gives what Inspect's script gives for a service's folder, or leaves the command to the script."""

import dataclasses

import anyio
import pytest
from inspect_ai.util._sandbox import _framework_directory as folders

from inspect_paddock import _shortcuts
from support import compose, open_box

pytestmark = pytest.mark.anyio

SHARED = "/var/tmp/sandbox-services"
OWN = f"{SHARED}/own"
STATE = f"find {SHARED} -printf '%p %M %U %G\\n' -type f -exec cat {{}} ';' 2>&1 | sort"
PARENT = f"mkdir -m 1777 {SHARED}"
READY = f"{PARENT}; install -d -m 700 -o 65534 -g 65534 {OWN}"


async def make_shared(box):
    return await folders.ensure_framework_directory(box, SHARED, user="root", expected_uid=0, mode=0o1777)


async def make(box):
    return await folders.ensure_framework_directory(box, OWN, user=None)


async def make_as_root_only(box):
    return await folders.ensure_framework_directory(box, OWN, user=None, expected_uid=0)


async def write(box):
    command = ["sh", "-c", 'cat > "$1"', "sh", "a.json"]
    return await folders.exec_in_framework_directory(box, OWN, command, user=None, input="é\n")


async def reset(box):
    return await folders.exec_in_framework_directory(box, OWN, ["rm", "-rf", "--", "a", "b"], user=None)


# Each case has root's preparation, the call, and whether the guest answers it.
USUAL = [
    ("", make_shared, True),
    (PARENT, make, True),
    (READY, write, True),
    (f"{READY}; chmod 755 {OWN}", write, False),
]
UNUSUAL = [
    (PARENT, make_shared, True),
    (READY, make, True),
    (READY, reset, True),
    (f"{PARENT}; chmod g+s {SHARED}", make, True),
    (f"{READY}; touch {OWN}/b", reset, False),
    (f"{READY}; install -o 65534 /dev/null {OWN}/a.json", write, False),
    (f"{READY}; ln -s b {OWN}/a.json", write, False),
    (f"{READY}; mkdir {OWN}/a.json", write, False),
    (f"{READY}; chown 0 {OWN}", write, False),
    (f"{READY}; mv {OWN} {OWN}2; ln -s own2 {OWN}", write, False),
    (f"{READY}; chmod -t {SHARED}", write, False),
    (f"{READY}; chown 1 {SHARED}", write, False),
    (PARENT, write, False),
    (PARENT, make_as_root_only, False),
    (f"{PARENT}; ln -s absent {OWN}", make, False),
    (f"{PARENT}; touch {OWN}", make, False),
    (f"mkdir -m 755 {SHARED}", make, False),
    ("", make, False),
]


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(USUAL, id="usual", marks=pytest.mark.runs_in(gate=["docker"], full=["embedded"])),
        pytest.param(UNUSUAL, id="unusual", marks=pytest.mark.runs_in(full=["docker", "embedded"])),
    ],
)
async def test_results_and_files_are_the_scripts(tmp_path, monkeypatch, cases):
    replies = []

    async def spy(box, command, send):
        return await send(dataclasses.replace(command, on_reply=replies.append))

    watcher = _shortcuts.Shortcut("spy", anyio.lowlevel.checkpoint, spy)
    monkeypatch.setattr(_shortcuts, "ALL", [*_shortcuts.ALL, watcher])

    async with open_box(compose(tmp_path, user="nobody")) as box:

        async def play(prepare, call, turned_off):
            monkeypatch.setenv("PADDOCK_NO_SHORTCUTS", turned_off)
            prepared = await box.exec(["sh", "-ec", f"rm -rf {SHARED}; {prepare}"], user="root")
            assert prepared.success, prepared.stderr
            try:
                outcome = await call(box)
            except RuntimeError as error:
                outcome = repr(error)
            took_shortcut = replies[-1].get("took_shortcut", False)
            return outcome, (await box.exec(["sh", "-c", STATE], user="root")).stdout, took_shortcut

        for prepare, call, answered in cases:
            *expected, control = await play(prepare, call, "service_files")
            assert not control
            assert await play(prepare, call, "") == (*expected, answered), (prepare, call)
