"""Measures Paddock and inspect-k8s-sandbox on one cluster, through Inspect's interface.

`make bench` runs it in the lab. That plugin gets a chart of one pod, since its own needs Cilium.
The two take turns at each piece of work, and then each plays whole samples. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import importlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel
import common
from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentSpec
from kinds import KINDS
from timing import play

from inspect_paddock import PaddockSandboxEnvironment

Side = tuple[type[SandboxEnvironment], Any]

RUNTIMES = ["runc", "gvisor"]
ROUNDS, REPEATS, AT_ONCE = 7, 20, 50
RATIO, READY_SECONDS = 15, 5
SMALL = os.urandom(1 << 10)
WORK: dict[str, Callable[[SandboxEnvironment], Awaitable[object]]] = {
    "exec true": lambda box: box.exec(["true"]),
    "write 1 KiB": lambda box: box.write_file("/tmp/small", SMALL),
    "read 1 KiB": lambda box: box.read_file("/tmp/small", text=False),
}


def sides(folder: Path, runtime: str) -> list[Side]:
    service: dict[str, Any] = {"image": "paddock-lab:latest", "command": ["sleep", "infinity"]}
    service |= {"imagePullPolicy": "Never", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}
    labels = {"app.kubernetes.io/instance": "{{ .Release.Name }}", "inspect/service": "default"}
    pod = {"runtimeClassName": runtime, "terminationGracePeriodSeconds": 0}
    files = {
        "chart/Chart.yaml": {"apiVersion": "v2", "name": "one-pod", "version": "1.0.0"},
        "chart/templates/pod.yaml": {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "p{{ .Release.Name }}", "labels": labels},
            "spec": pod | {"containers": [service | {"name": "default"}]},
        },
        "values.yaml": {"services": {"default": service | {"runtimeClassName": runtime}}},
    }
    (folder / "chart/templates").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    theirs = importlib.import_module("k8s_sandbox")
    # Its check cannot parse the version of conda-forge's Helm, which works.
    setattr(theirs._sandbox_environment, "validate_prereqs", anyio.lowlevel.checkpoint)  # noqa: B010
    return [
        (theirs.K8sSandboxEnvironment, theirs.K8sSandboxEnvironmentConfig(chart=str(folder / "chart"))),
        (PaddockSandboxEnvironment, str(folder / "values.yaml")),
    ]


@contextlib.asynccontextmanager
async def sample(side: Side, ready: list[float]) -> AsyncIterator[SandboxEnvironment]:
    began = time.perf_counter()
    async with common.sample(*side) as box:
        await common.run(box, "true")
        ready.append(time.perf_counter() - began)
        yield box


async def crowd(side: Side) -> float:
    """The seconds until all are ready. Each runs another command once they are."""
    ready: list[float] = []
    full = anyio.Event()

    async def one() -> None:
        async with sample(side, ready) as box:
            if len(ready) == AT_ONCE:
                full.set()
            await full.wait()
            assert (await box.exec(["echo", "hello"])).stdout == "hello\n"

    async with anyio.create_task_group() as group:
        for _ in range(AT_ONCE):
            group.start_soon(one)
    return max(ready)


def row(name: str, figures: str, met: bool) -> bool:
    print(f"{name:24}{figures:44}{'met' if met else 'MISSED'}")
    return met


async def measure(both: list[Side]) -> list[bool]:
    ready: list[list[float]] = [[], []]
    times: dict[str, list[list[float]]] = {name: [[], []] for name in WORK}
    async with contextlib.AsyncExitStack() as stack:
        for provider, config in both:
            await provider.task_init("bench", config)
            stack.push_async_callback(provider.task_cleanup, "bench", config, True)
        for _ in range(ROUNDS):
            for i, side in enumerate(both):
                async with sample(side, ready[i]) as box:
                    for name, work in WORK.items():
                        for _ in range(REPEATS):
                            began = time.perf_counter()
                            await work(box)
                            times[name][i].append((time.perf_counter() - began) * 1000)
        async with sample(both[1], []) as box:
            began = time.perf_counter()
            await box.exec(["bash", "-c", "for _ in {1..100}; do /bin/true; done"])
            floor = (time.perf_counter() - began) * 10
        crowded = await crowd(both[1])
    met = []
    for name, pair in times.items():
        theirs, ours = map(statistics.median, pair)
        met.append(
            row(name + ", ms", f"{theirs:9.1f}{ours:9.2f}{theirs / ours:8.1f}x", theirs / ours >= RATIO)
        )
    print(f"{'true from a shell, ms':24}{'':9}{floor:9.2f}")
    theirs, ours = map(statistics.median, ready)
    met.append(
        row("ready, s", f"{theirs:9.1f}{ours:9.1f}  (the first {ready[1][0]:.1f})", ours <= READY_SECONDS)
    )
    print(f"{f'{AT_ONCE} at once, s':24}{'':9}{crowded:9.1f}")
    return met


def measure_samples(both: list[Side]) -> list[bool]:
    """The seconds that later samples of a run spend beyond their model's, as in samples.py."""
    kinds = [name for name, kind in KINDS.items() if "kubernetes" in kind.targets]
    (_, their_config), (_, our_config) = both
    their_times = play(SandboxEnvironmentSpec("k8s", their_config), kinds)
    our_times = play(SandboxEnvironmentSpec("paddock", our_config), kinds)
    met = []
    for theirs, ours in zip(their_times.later, our_times.later, strict=True):
        ratio = theirs.seconds / ours.seconds
        figures = f"{theirs.seconds:9.1f}{ours.seconds:9.1f}{ratio:8.1f}x"
        met.append(row(f"{ours.kind} sample, s", figures, ratio >= KINDS[ours.kind].targets["kubernetes"]))
    print(f"{'the first sample, s':24}{their_times.first.seconds:9.1f}{our_times.first.seconds:9.1f}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=RUNTIMES)
    parser.add_argument("--only-samples", action="store_true", help="leave out single commands and starts")
    options = parser.parse_args()
    os.environ["KUBECONFIG"] = os.environ["PADDOCK_LAB_ADMIN"]  # Helm needs more than Paddock's Role
    met = []
    for runtime in options.runtimes:
        print(f"{runtime + ', medians':24}{'theirs':>9}{'Paddock':>9}{'ratio':>9}")
        with tempfile.TemporaryDirectory() as folder:
            both = sides(Path(folder), runtime)
            if not options.only_samples:
                met += anyio.run(measure, both)
            met += measure_samples(both)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
