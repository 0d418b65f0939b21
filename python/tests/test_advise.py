"""The starters that `paddock advise` writes, under the real `inspect eval`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log

from support import IMAGE, RAM_MB, REPO, TEMPLATE, paddock

PROGRAMS = Path(sys.executable).parent


def advise(folder, *flags):
    return json.loads(paddock("advise", "--json", "--out", folder, *flags))


def check_scores(*folders):
    """One evaluation runs them all, since Inspect is slow to start."""
    command = [PROGRAMS / "inspect", "eval", *(f"{folder}/task.py" for folder in folders)]
    done = subprocess.run(
        [*command, "--display", "none", "--log-dir", "logs"], capture_output=True, text=True
    )
    logs = [read_eval_log(info) for info in list_eval_logs("logs")]
    assert len(logs) == len(folders), done.stdout + done.stderr
    for log in logs:
        assert log.status == "success", log.error
        assert log.samples[0].scores["includes"].value == "C", log.samples[0].messages
    return logs


def test_the_local_starters_run():
    starters = {
        "T2": ["--kind", "questions"],
        "T0.H1.N0": ["--kind", "computer"],
        "T0.H1.N1": ["--kind", "coding"],
        "T0.H1.N2": ["--kind", "escape", "--host", "simple"],
        "T1.H1.N0": ["--kind", "search"],
        "T1.H1.N2": ["--kind", "decompiler", "--host", "simple", "--network", "none"],
    }
    folders = {profile: profile.replace(".", "") for profile in starters}
    for profile, flags in starters.items():
        assert advise(folders[profile], *flags, "--image", IMAGE)["profile"] == profile
    check_scores(*folders.values())


def test_every_task_passes_ruff():
    for tools in ("none", "fixed", "code"):
        for host in ("simple", "scale", "hostile"):
            advise(f"{tools}-{host}", "--tools", tools, "--host", host, "--network", "none")
    tasks = list(Path().glob("*/task.py"))
    assert len(tasks) == 9
    for verb in (["check"], ["format", "--diff"]):
        subprocess.run([PROGRAMS / "ruff", *verb, "--config", REPO / "ruff.toml", *tasks], check=True)


@pytest.mark.runs_in(gate=["embedded"])
def test_from_advice_to_a_verified_report():
    advise("eval", "--kind", "search", "--allow", "allowed.test", "--image", IMAGE)
    (log,) = check_scores("eval")
    kept = log.samples[0].store["paddock"]["audit"]
    report = ["report", kept["path"], "--head", f"{kept['sequence']}:{kept['head']}", "-o", "-"]
    assert 'data-state="unverified"' in paddock(*report)

    paddock("verify", "-f", "eval/compose.yaml")
    (other,) = set(Path(kept["path"]).parent.glob("*.jsonl")) - {Path(kept["path"])}
    page = paddock(*report, "--with", other)
    assert 'data-state="verified"' in page
    assert "Verified<b>T1.H1.N1</b>" in page


@pytest.mark.runs_in(full=["kubernetes"])
def test_advise_on_kubernetes():
    advise("listed", "--kind", "decompiler", "--allow", "allowed.test", "--image", IMAGE)
    advise("closed", "--kind", "escape", "--host", "scale", "--image", IMAGE)
    check_scores("listed", "closed")


@pytest.mark.runs_in(full=["proxmox"])
@pytest.mark.parametrize("flags", [[], ["--tools", "fixed", "--allow", "allowed.test"]], ids=["N2", "N1"])
def test_advise_on_proxmox(flags):
    advise("vm", "--kind", "escape", "--image", TEMPLATE, *flags)
    config = Path("vm/proxmox.yaml")
    config.write_text(config.read_text().replace("ram_mb: 2048", f"ram_mb: {RAM_MB}"))
    check_scores("vm")
