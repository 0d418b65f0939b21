"""Each case gives the same tool results and score under Inspect's Docker provider and on each backend."""

import difflib
import os
from collections import defaultdict
from pathlib import Path

import pytest

from catalog import BACKENDS, load_cases, load_differences
from transcripts import under_paddock, under_reference

CASES = load_cases()
DIFFERENCES = load_differences()
SIGNS = {(listed.backend, listed.case): listed.signs for listed in DIFFERENCES}


def runnable():
    """Each backend with each case that the lab has the images for.

    The reference needs the engine, so the embedded backend joins in under `lab/run docker`.
    """
    full = bool(os.environ.get("PADDOCK_LAB_FULL"))
    local = pytest.mark.runs_in(gate=["docker"])
    cluster = pytest.mark.runs_in(full=["kubernetes"])
    for name, case in CASES.items():
        if case.quick or full:
            yield pytest.param("docker", name, marks=local)
            yield pytest.param("embedded", name, marks=local)
        if case.quick:
            yield pytest.param("kubernetes", name, marks=cluster)


@pytest.fixture(autouse=True)
def own_state():
    """Replaces the fixture that gives each test a state folder, since here the tests share evaluations."""


@pytest.fixture(scope="module")
def selected(request):
    """The backend and case of each test that is going to run."""
    tests = [item for item in request.session.items if item.originalname == test_case.__name__]
    return [(test.callspec.params["backend"], test.callspec.params["name"]) for test in tests]


@pytest.fixture(scope="module")
def reference(selected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    saved = Path(os.environ.get("PADDOCK_TEST_REFERENCE", folder / "saved"))
    return under_reference({name: CASES[name] for _, name in selected}, folder, saved)


@pytest.fixture(scope="module")
def played(selected, tmp_path_factory):
    """The transcripts by backend, from one evaluation on each."""
    names = defaultdict(list)
    for backend, name in selected:
        names[backend].append(name)
    return {
        backend: under_paddock(backend, names[backend], tmp_path_factory.mktemp(backend)) for backend in names
    }


def lines_of(transcript):
    return [f"{number}: {line!r}" for number, entry in enumerate(transcript, 1) for line in entry.split("\n")]


def check_reference(case, transcript):
    """Two equal failures prove nothing, so the reference must show that the case did its work."""
    shown = "\n".join(lines_of(transcript))
    wanted = [step.shows for step in case.steps if step.shows is not None] + [case.reference_ends]
    assert len(transcript) == len(wanted), f"the reference did not run every step:\n{shown}"
    for text, entry in zip(wanted, transcript, strict=True):
        assert text and text in entry, f"the reference does not show {text!r}:\n{shown}"


@pytest.mark.parametrize(("backend", "name"), list(runnable()))
def test_case(backend, name, reference, played):
    theirs, ours = reference[name], played[backend][name]
    check_reference(CASES[name], theirs)
    diff = "\n".join(
        difflib.unified_diff(lines_of(theirs), lines_of(ours), "reference", backend, lineterm="")
    )
    signs = SIGNS.get((backend, name))
    if signs is None:
        if ours != theirs:
            pytest.fail(f"{name} differs, and docs/differences.md does not list it:\n{diff}", pytrace=False)
        return
    if ours == theirs:
        pytest.fail(
            f"{name} no longer differs on {backend}; take it out of docs/differences.md", pytrace=False
        )
    for sign in signs:
        if sign not in "\n".join(ours) or sign in "\n".join(theirs):
            pytest.fail(
                f"{name} differs, but not by {sign!r} as docs/differences.md says:\n{diff}", pytrace=False
            )


def test_each_listed_difference_names_a_case_a_backend_and_a_sign():
    assert DIFFERENCES
    assert len(SIGNS) == len(DIFFERENCES), "a case is listed twice for one backend"
    for listed in DIFFERENCES:
        assert listed.case in CASES
        assert listed.backend in BACKENDS
        assert listed.signs, listed
