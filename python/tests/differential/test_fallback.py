"""With a shortcut's self-test forced to fail, samples give the results of Inspect's Docker provider."""

import os
from pathlib import Path

import pytest

from catalog import load_cases
from inspect_paddock import _shortcuts
from transcripts import under_paddock, under_reference

pytestmark = pytest.mark.runs_in(full=["docker"])

NAMES = ["tools/editor-remote-and-mcp", "tools/session", "bridge/non-root-box"]
SHORTCUTS = [shortcut.name for shortcut in _shortcuts.ALL]
ALONE = [pytest.param("embedded", [name], id=f"embedded-{name}") for name in SHORTCUTS]
TOGETHER = [pytest.param(backend, SHORTCUTS, id=f"{backend}-all") for backend in ("docker", "embedded")]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    saved = Path(os.environ.get("PADDOCK_TEST_REFERENCE", folder / "saved"))
    cases = load_cases()
    return under_reference({name: cases[name] for name in NAMES}, folder, saved)


@pytest.mark.parametrize(("backend", "broken"), ALONE + TOGETHER)
def test_results_are_the_same(backend, broken, reference, tmp_path):
    assert all("score: C" in transcript[-1] for transcript in reference.values()), reference
    assert under_paddock(backend, NAMES, tmp_path, broken) == reference
    failed = (tmp_path / "failed-self-tests").read_text().split()
    assert sorted(failed) == sorted(broken), "the samples must reach each self-test, and only once"
