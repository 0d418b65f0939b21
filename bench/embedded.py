"""Measures the embedded backend through Inspect's interface, against its targets.

`make bench` runs it in the lab. It exits 1 if a target is missed.
"""

import json
import os
import statistics
import sys
import tempfile
import time

import anyio
from common import SERVICE, mebibytes, sample
from inspect_ai.util import SandboxEnvironment

from inspect_paddock import PaddockSandboxEnvironment as Provider

BOXES = 20
COMMANDS = 300


async def start(config: str) -> SandboxEnvironment:
    box = (await Provider.sample_init("bench", config, {}))["default"]
    assert (await box.exec(["true"])).success
    return box


async def measure(config: str) -> list[float]:
    await Provider.task_init("bench", config)
    async with sample(Provider, config):
        pass
    before = mebibytes()
    starts, commands = [], []
    for _ in range(BOXES):
        began = time.perf_counter()
        box = await start(config)
        starts.append(time.perf_counter() - began)
    await anyio.sleep(1)
    each = (mebibytes() - before) / BOXES
    for _ in range(COMMANDS):
        began = time.perf_counter()
        assert (await box.exec(["true"])).success
        commands.append(time.perf_counter() - began)
    began = time.perf_counter()
    assert (await box.exec(["bash", "-c", f"for _ in {{1..{COMMANDS}}}; do /bin/true; done"])).success
    floor = (time.perf_counter() - began) / COMMANDS
    await Provider.task_cleanup("bench", config, True)
    return [statistics.median(starts) * 1000, statistics.median(commands) * 1000, each, floor * 1000]


def main() -> int:
    os.environ["PADDOCK_WARM"] = "0"
    rows = [("request to first command, ms", 150), ("`true` through Python, ms", 10), ("idle box, MiB", 25)]
    missed = False
    for image in ("paddock-lab:latest", "localhost/paddock-host"):
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
            json.dump({"services": {"default": SERVICE | {"image": image}}}, config)
            config.flush()
            *figures, floor = anyio.run(measure, config.name)
        print(image)
        for (work, target), figure in zip(rows, figures, strict=True):
            missed |= figure > target
            print(f"  {work:30}{figure:7.1f}   target {target:3}   {'MISSED' if figure > target else 'met'}")
        print(f"  {'`true` from a shell inside, ms':30}{floor:7.1f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
