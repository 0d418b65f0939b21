#!/usr/bin/env python3
"""Runs `go test` with the given arguments. An unexpected skip or an empty selection fails too.

internal/testing/tier gives the expected skips. A package that is named on its own must run a test.
"""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

EXPECTED_SKIPS = ("other tier: ", "not applicable: ")
SLOW_SECONDS = 15


@dataclass
class Package:
    """What `go test` has reported of one package so far."""

    # The lines of each test that is still running. The package's own lines have the name "".
    output: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Tests that have subtests do not count, since all of those may have been skipped.
    passed: int = 0
    parents: set[str] = field(default_factory=set)
    slow: list[tuple[float, str]] = field(default_factory=list)
    unexpected_skips: int = 0

    def end_test(self, event: dict[str, Any]) -> None:
        name, action = event["Test"], event["Action"]
        text = "".join(self.output.pop(name, []))
        self.parents.add(name.rpartition("/")[0])
        if action == "fail":
            print(text, end="")
        elif action == "skip":
            # A fuzz target skips the inputs that it has no use for.
            is_fuzz_input = name.startswith("Fuzz") and "/" in name
            if not is_fuzz_input and not any(reason in text for reason in EXPECTED_SKIPS):
                self.unexpected_skips += 1
                print(f"{text}{name} was skipped unexpectedly; see internal/testing/tier")
        elif name not in self.parents:
            self.passed += 1
            if event["Elapsed"] >= SLOW_SECONDS:
                self.slow.append((event["Elapsed"], name))

    def end(self, event: dict[str, Any]) -> None:
        if event["Action"] == "fail":
            # After a crash or a timeout, the reason is in the output of a test that never ended.
            for lines in self.output.values():
                print("".join(line for line in lines if not line.startswith("=== ")), end="")
        elif event["Action"] == "pass":
            print(f"ok   {event['Package']}: {self.passed} tests in {event['Elapsed']:.0f} s")
        for seconds, name in sorted(self.slow, reverse=True)[:10]:
            print(f"     {seconds:4.0f} s {name}")


def main(args: list[str]) -> int:
    packages: defaultdict[str, Package] = defaultdict(Package)
    with subprocess.Popen(["go", "test", "-json", *args], stdout=subprocess.PIPE) as go:
        assert go.stdout
        for line in go.stdout:
            event = json.loads(line)
            if event["Action"] == "build-output":
                print(event["Output"], end="")
            elif event["Action"] == "output":
                packages[event["Package"]].output[event.get("Test", "")].append(event["Output"])
            elif event["Action"] in ("pass", "fail", "skip"):
                package = packages[event["Package"]]
                if "Test" in event:
                    package.end_test(event)
                else:
                    package.end(event)
            sys.stdout.flush()

    empty = [name for name, package in packages.items() if not package.passed]
    if any(arg.endswith("...") for arg in args) and len(empty) < len(packages):
        empty = []
    for name in empty:
        print(f"no test ran in {name}")
    skipped = any(package.unexpected_skips for package in packages.values())
    return go.returncode or int(bool(empty) or skipped)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
