"""Measures many live sandboxes, and how time and memory grow with samples, on the lab's backend.

`make bench` runs it in the lab. It exits 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import anyio
from common import SERVICE, descendants, mebibytes, run, sample, task
from inspect_ai.util import SandboxEnvironment

from inspect_paddock import PaddockSandboxEnvironment as Provider
from inspect_paddock._provider import _evaluation

LIVE = {"embedded": 500, "docker": 200}[os.environ["PADDOCK_BACKEND"]]
FEW, AT_ONCE, IDLE_SECONDS = 20, 4, 10


def cpu_seconds(pids: list[int]) -> float:
    threads = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9


def busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


async def crowd(config: str) -> bool:
    boxes: list[SandboxEnvironment] = []

    async def start() -> None:
        boxes.append((await Provider.sample_init("bench", config, {}))["default"])

    async def work(box: SandboxEnvironment, word: str) -> None:
        for _ in range(3):
            assert (await box.exec(["echo", word])).stdout == word + "\n"

    async with task(config, Provider):
        server = [_evaluation.server().process.pid]
        before, began = mebibytes(server), time.perf_counter()
        async with anyio.create_task_group() as group:
            for _ in range(LIVE):
                group.start_soon(start)
        started = time.perf_counter()
        async with anyio.create_task_group() as group:
            for number, box in enumerate(boxes):
                group.start_soon(work, box, str(number))
        worked, each = time.perf_counter(), (mebibytes(server) - before) / LIVE
        await anyio.sleep(IDLE_SECONDS)
        own, machine = cpu_seconds(server), busy_seconds()
        await anyio.sleep(IDLE_SECONDS)
        own, machine = cpu_seconds(server) - own, busy_seconds() - machine
        whole, ending = mebibytes(descendants(os.getpid())) / LIVE, time.perf_counter()
    print(f"{LIVE} live: started in {started - began:.0f} s, three commands each in {worked - started:.1f} s")
    print(f"  removed in {time.perf_counter() - ending:.0f} s")
    print(f"  MiB each: {each:.2f} in the server (target 1), {whole:.1f} with what runs below it")
    share = 100 / IDLE_SECONDS / LIVE
    print(f"  % of a core each, idle: {own * share:.4f} in the server, {machine * share:.4f} on the machine")
    return each < 1


async def series(config: str, count: int) -> tuple[float, float]:
    """The seconds that samples take, and the server's peak MiB."""

    async def worker() -> None:
        for _ in range(count // AT_ONCE):
            async with sample(Provider, config) as box:
                await run(box, "true")

    async with task(config, Provider):
        began = time.perf_counter()
        async with anyio.create_task_group() as group:
            for _ in range(AT_ONCE):
                group.start_soon(worker)
        status = await anyio.Path(f"/proc/{_evaluation.server().process.pid}/status").read_text()
        return time.perf_counter() - began, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> int:
    os.environ["PADDOCK_WARM"] = "0"
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump({"services": {"default": SERVICE}}, config)
        config.flush()
        met = anyio.run(crowd, config.name)
        few, many = (anyio.run(series, config.name, count) for count in (FEW, 10 * FEW))
    for unit, a, b in zip(("s", "MiB"), few, many, strict=True):
        print(f"{FEW} samples, then {10 * FEW}: {a:.1f} and {b:.1f} {unit}, {b / a:.1f} times (target 11)")
        met &= b / a <= 11
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
