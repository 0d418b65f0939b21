"""A pytest plugin that selects tests by where they declare that they run. docs/testing.md describes it.

A place is "quick", which is outside the lab, or the backend that `lab/run` has started:

    @pytest.mark.runs_in(gate=["quick", "docker"], full=["embedded"])

The gate runs the test in the places of `gate`, and `make test-all` adds those of `full`. A test without
the mark runs only in "quick". The closest mark counts, so a function's replaces its module's.
"""

import os

import pytest

PLACES = {"quick", "embedded", "docker", "kubernetes", "proxmox"}
LOCAL = ["embedded", "docker"]
# Only a skip whose reason starts so is expected.
NOT_APPLICABLE = "not applicable: "

TIER = os.environ.get("PADDOCK_TEST_TIER", "quick")
PLACE = "quick" if TIER == "quick" else os.environ.get("PADDOCK_BACKEND", "quick")


def places_of(gate=(), full=()):
    if unknown := {*gate, *full} - PLACES:
        raise pytest.UsageError(f"runs_in has the unknown places {unknown}; use {PLACES}")
    return {*gate, *full} if TIER == "all" else set(gate)


def is_selected(item):
    mark = item.get_closest_marker("runs_in")
    return PLACE in (places_of(*mark.args, **mark.kwargs) if mark else {"quick"})


def pytest_configure(config):
    if TIER not in ("quick", "lab", "all"):
        raise pytest.UsageError(f"PADDOCK_TEST_TIER is {TIER!r}; set it to quick, lab or all")
    config.addinivalue_line("markers", "runs_in(gate, full): the places in which the test runs")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    """Turns an unexpected skip into a failure."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NOT_APPLICABLE not in reason:
            report.outcome = "failed"
            report.longrepr = f"an unexpected skip: {reason}"
    return report
