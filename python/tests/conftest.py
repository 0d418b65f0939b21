import os

import pytest

from support import ON_PROXMOX, paddock, sandboxes

pytest_plugins = ["tiers"]


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    if "PADDOCK_LAB_IMAGE" not in os.environ and not ON_PROXMOX:
        os.environ["PADDOCK_BACKEND"] = "embedded"
        os.environ["PADDOCK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """Each test has its own folder and runs, and must leave no sandbox."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PADDOCK_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    yield
    monkeypatch.undo()
    monkeypatch.setenv("PADDOCK_STATE_DIR", str(tmp_path / "state"))
    left = sandboxes()
    paddock("cleanup", "--kept")
    assert left == []


@pytest.fixture
def anyio_backend():
    return "asyncio"
