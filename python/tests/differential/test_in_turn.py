"""What Paddock prepares for a sample, going by the one before, does not change the sample's results."""

import os
from pathlib import Path

import pytest

from catalog import load_cases
from transcripts import under_paddock, under_reference

pytestmark = pytest.mark.runs_in(full=["docker"])

# Inspect's tools are installed early twice. The second case uses them, and the third must not see them.
NAMES = ["tools/editor", "tools/files-changed", "tools/not-there-until-used"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    saved = Path(os.environ.get("PADDOCK_TEST_REFERENCE", folder / "saved"))
    cases = load_cases()
    assert all(cases[name].compose_file() == cases[NAMES[0]].compose_file() for name in NAMES)
    return under_reference({name: cases[name] for name in NAMES}, folder, saved)


@pytest.mark.parametrize("backend", ["docker", "embedded"])
def test_results_are_the_same(backend, reference, tmp_path):
    assert "score: C" in reference[NAMES[-1]][-1], reference
    assert under_paddock(backend, NAMES, tmp_path, in_turn=True) == reference
