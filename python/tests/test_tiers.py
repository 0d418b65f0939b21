"""The gate's own guards: a test cannot drop out unseen, in Python or in Go."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPO

MARKED = """
import pytest
def test_unmarked(): pass
@pytest.mark.runs_in(gate=["docker"], full=["embedded"])
def test_marked(): pass
"""


def run_pytest(source, tier="quick", backend="embedded"):
    Path("test_it.py").write_text(source)
    settings = {
        "PADDOCK_TEST_TIER": tier,
        "PADDOCK_BACKEND": backend,
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "tiers", "-v"]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("tier", "backend", "selected"),
    [
        ("quick", "docker", ["unmarked"]),
        ("lab", "docker", ["marked"]),
        ("lab", "embedded", []),
        ("all", "embedded", ["marked"]),
    ],
)
def test_python_tests_run_where_they_declare(tier, backend, selected):
    result = run_pytest(MARKED, tier, backend)
    assert [name for name in ("unmarked", "marked") if f"test_{name} PASSED" in result.stdout] == selected
    assert (result.returncode == 0) == bool(selected)


@pytest.mark.parametrize(("reason", "code"), [("not applicable: x86 only", 0), ("no engine", 1)])
def test_an_unexpected_skip_fails_in_python(reason, code):
    assert run_pytest(f"import pytest\ndef test_it(): pytest.skip({reason!r})").returncode == code


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ("", 't.Skip("other tier: lab")', None),
        ("", 't.Skip("no engine")', "TestSecond was skipped unexpectedly"),
        ("", 't.Error("wrong value")', "wrong value"),
        ("", "undefinedName()", "undefinedName"),
        ('t.Skip("other tier: lab")', 't.Skip("other tier: lab")', "no test ran"),
        (
            't.Run("a", func(t *testing.T) { t.Skip("other tier: lab") })',
            't.Skip("other tier: lab")',
            "no test ran",
        ),
    ],
)
def test_the_go_runner(first, second, complaint):
    Path("go.mod").write_text("module example\n")
    tests = f"func TestFirst(t *testing.T) {{ {first} }}\nfunc TestSecond(t *testing.T) {{ {second} }}\n"
    Path("it_test.go").write_text(f'package example\nimport "testing"\n{tests}')
    command = [sys.executable, REPO / "scripts/gotest.py", "-vet=off", "."]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0) == (complaint is None), result.stdout + result.stderr
    assert (complaint or "ok") in result.stdout
