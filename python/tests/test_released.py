"""What users stored with the release at d27ee1c opens whole.

That release made the files in `released`. The Inspect log is without its events, which are Inspect's own.
"""

import json
import os
import tarfile
from pathlib import Path

from inspect_ai import eval as inspect_eval
from inspect_ai.log import read_eval_log

from inspect_paddock import PaddockConfig
from support import paddock

RELEASED = Path(__file__).parent / "released"


def test_an_audit_log():
    log = RELEASED / "audit.jsonl"
    stored = [json.loads(line) for line in log.read_text().splitlines()]
    assert [json.loads(line) for line in paddock("audit", "--json", log).splitlines()] == stored
    paddock("audit", "--verify", log)
    assert "released:1" in paddock("report", "-o", "-", log)


def test_an_inspect_log():
    log = read_eval_log(RELEASED / "inspect-log.json")
    assert log.eval.sandbox.config == PaddockConfig(
        image="released:1", allow=["packages.example", "data.example:8443"]
    )
    assert log.samples[0].store["paddock"]["profile"] == "T0.H1.N1"


def test_an_image_cache_a_policy_and_a_task(tmp_path, monkeypatch):
    with tarfile.open(RELEASED / "cache.tar.gz") as cache:
        cache.extractall(tmp_path / "cache", filter="tar")
    monkeypatch.setenv("PADDOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PADDOCK_POLICY", str(RELEASED / "policy.yaml"))
    (log,) = inspect_eval(os.path.relpath(RELEASED / "task.py"), model="mockllm/model", display="none")
    assert log.status == "success", log.error
    (sample,) = log.samples
    assert sample.output.completion == "from the released cache\n"
    # The task's allowlist is beyond the ceiling, so it needs the policy's waiver.
    assert "security lead" in Path(sample.store["paddock"]["audit"]["path"]).read_text()
    stored = read_eval_log(RELEASED / "inspect-log.json").samples[0].store["paddock"]
    assert stored.keys() <= sample.store["paddock"].keys()
