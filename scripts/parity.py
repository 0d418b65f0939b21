"""Runs CPython's tests under plain Docker and on the embedded backend, and compares them test by test.

`make parity` runs it in the lab. It exits 1 if too few of the tests that pass under Docker also pass on
the embedded backend.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

IMAGE = "paddock-agent:latest"
TARGET = 0.99
# The slowest come first, so that the others run beside them.
MODULES = """
    multiprocessing_fork multiprocessing_forkserver multiprocessing_spawn socket signal subprocess
    os posix fcntl pty openpty resource select selectors poll epoll mmap shutil tempfile
    pathlib glob stat fileio time wait3 wait4 fork1
""".split()  # noqa: SIM905
# Neither side has a network, and both have a process 1 that reaps.
LAUNCHERS = {
    "docker": ["docker", "run", "--rm", "--init", "--network", "none", IMAGE],
    "embedded": ["paddock", "run", "--backend", "embedded", "--image", IMAGE, "--"],
}
# A test that prints nothing for this many seconds has hung.
SILENCE = 150
# How many tests of one module may hang or crash before the rest of it counts as not run.
RESTARTS = 5
# On a kernel without UDP-Lite, these tests crash the whole of test_socket, under Docker too.
LEFT_OUT = "*UDPLITE*"

MARKER = "=== junit ==="
SCRIPT = f'python3 -u -m test -v --junit-xml /tmp/junit.xml "$@" 2>&1; echo "{MARKER}"; cat /tmp/junit.xml'
STARTED_TEST = re.compile(r"^test\w* \((test\.[\w.]+)\)", re.MULTILINE)
PASSED = "passed"

# The outcome of each test, by its name: PASSED, or what happened instead.
Outcomes = dict[str, str]


def run_until_silent(command: list[str], log: Path) -> str:
    """Runs a command until it exits or stops printing, and returns its output."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    with process:
        while process.poll() is None:
            if time.time() - log.stat().st_mtime > SILENCE:
                process.terminate()
                break
            time.sleep(0.5)
    return log.read_text(errors="replace")


def parse_junit(report: str) -> Outcomes:
    outcomes = {}
    for case in ElementTree.fromstring(report).iter("testcase"):
        outcome = PASSED
        for detail in case:
            if detail.tag in ("skipped", "failure", "error"):
                text = detail.get("message") or detail.text or ""
                outcome = f"{detail.tag}: {' '.join(text.split())[:160]}"
        if name := case.get("name"):
            outcomes[name] = outcome
    return outcomes


def run_module(side: str, module: str, folder: Path) -> Outcomes:
    """Runs one module. A test that hangs or crashes takes the report with it, so the rest run again."""
    lost: Outcomes = {}
    for attempt in range(1 + RESTARTS):
        ignored = [f"--ignore={name}" for name in [LEFT_OUT, *lost]]
        command = [*LAUNCHERS[side], "sh", "-c", SCRIPT, "sh", *ignored, f"test_{module}"]
        output = run_until_silent(command, folder / f"{module}.{side}.{attempt}.log")
        progress, _, report = output.partition(MARKER)
        if junit := re.search(r"<testsuites.*</testsuites>", report, re.DOTALL):
            return parse_junit(junit[0]) | lost
        started = STARTED_TEST.findall(progress)
        if not started:
            break
        lost[started[-1]] = "hung or crashed"
    return lost


def outcomes_of(side: str, module: str, folder: Path, reuse: bool) -> Outcomes:
    saved = folder / f"{module}.{side}.json"
    if not (reuse and saved.exists()):
        saved.write_text(json.dumps(run_module(side, module, folder), indent=1))
        print(f"ran {module} on {side}", file=sys.stderr)
    outcomes: Outcomes = json.loads(saved.read_text())
    return outcomes


def compare(results: dict[str, tuple[Outcomes, Outcomes]]) -> bool:
    """Prints each module's figures and every difference. Returns whether the target is met."""
    differences = []
    total = 0
    print(f"{'module':30}{'pass on Docker':>16}{'also embedded':>16}")
    for module, (docker, embedded) in results.items():
        expected = [name for name, outcome in docker.items() if outcome == PASSED]
        if not expected:
            sys.exit(f"no test of {module} passes under Docker; check the module's name, and read its log")
        missed = [name for name in expected if embedded.get(name) != PASSED]
        # The report leaves out a test that has a failed subtest.
        differences += [
            f"{name}: {embedded.get(name, 'a subtest failed, or it never ran')}" for name in missed
        ]
        total += len(expected)
        print(f"{module:30}{len(expected):16}{len(expected) - len(missed):16}")
    print("", *differences, sep="\n")
    matched = total - len(differences)
    print(f"\n{matched} of Docker's {total} passes also pass on the embedded backend: {matched / total:.2%}")
    return matched / total >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="such as os, for CPython's test_os")
    parser.add_argument("--jobs", type=int, default=3, help="how many modules run at once")
    parser.add_argument("--results", type=Path, default=Path(".cache/parity"), help="the folder for logs")
    parser.add_argument(
        "--reuse", action="append", default=[], choices=LAUNCHERS, help="keep this side's earlier results"
    )
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            (module, side): pool.submit(outcomes_of, side, module, options.results, side in options.reuse)
            for module in options.modules
            for side in LAUNCHERS
        }
    results = {
        name: (jobs[name, "docker"].result(), jobs[name, "embedded"].result()) for name in options.modules
    }
    return 0 if compare(results) else 1


if __name__ == "__main__":
    sys.exit(main())
