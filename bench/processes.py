"""Measures forks, walking files and login shells on the embedded backend, beside the Docker backend.

`make bench` runs it in the lab. The work is timed inside the box, so the difference is gVisor's.
"""

import contextlib
import json
import os
import statistics
import tempfile

import anyio
from common import SERVICE, sample, task
from inspect_ai.util import SandboxEnvironment

from inspect_paddock import PaddockSandboxEnvironment as Provider

BACKENDS = ["docker", "embedded"]
ROUNDS = 7
WORK = {
    "200 forks": "for _ in {1..200}; do /bin/true; done",
    "Walking the files of /usr": "find /usr -type f -size +1k",
    "20 login shells": "for _ in {1..20}; do bash --login -c 'echo hi'; done",
}


async def milliseconds(box: SandboxEnvironment, script: str) -> float:
    timed = f"set -e; began=$EPOCHREALTIME; {{ {script}; }} >/dev/null; echo $began $EPOCHREALTIME"
    result = await box.exec(["bash", "-c", timed])
    assert result.success, result.stderr
    began, ended = map(float, result.stdout.split())
    return (ended - began) * 1000


async def measure(config: str) -> None:
    async with task(config, Provider), contextlib.AsyncExitStack() as stack:
        boxes = []
        for backend in BACKENDS:
            os.environ["PADDOCK_BACKEND"] = backend
            boxes.append(await stack.enter_async_context(sample(Provider, config)))
        print(f"{'':28}{'Docker, ms':>12}{'Embedded, ms':>14}{'Ratio':>8}")
        for name, script in WORK.items():
            rounds = [[await milliseconds(box, script) for box in boxes] for _ in range(ROUNDS)]
            docker, embedded = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:28}{docker:12.0f}{embedded:14.0f}{embedded / docker:8.1f}", flush=True)


def main() -> None:
    os.environ["PADDOCK_WARM"] = "0"
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump({"services": {"default": SERVICE}}, config)
        config.flush()
        anyio.run(measure, config.name)


if __name__ == "__main__":
    main()
