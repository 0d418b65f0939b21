"""Plays cases through `inspect eval`, and reduces each sample to what the model and the scorer saw."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from inspect_ai.log import EvalSample, list_eval_logs, read_eval_log
from inspect_ai.model import ChatMessageTool

from catalog import HERE, Case, load_cases

# One entry for each tool call, then one for the score or the sample's error.
Transcript = list[str]

AT_ONCE = "4"
CASES = load_cases()


def transcript_of(sample: EvalSample) -> Transcript:
    entries = []
    for message in sample.messages:
        if isinstance(message, ChatMessageTool):
            error = f"{message.error.type} error: {message.error.message}\n" if message.error else ""
            entries.append(error + message.text)
    ending = [f"score: {score.value}\n{score.explanation}" for score in (sample.scores or {}).values()]
    if sample.error:
        ending.append(f"sample error: {sample.error.message}")
    entries.append("\n".join(ending))
    for pattern in CASES[sample.id].varies:
        entries = [re.sub(pattern, "<varies>", entry) for entry in entries]
    return entries


def evaluate(provider: str, names: list[str], folder: Path, env: dict[str, str]) -> dict[str, Transcript]:
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval", "task.py", "--display", "none"]
    command += ["-T", f"provider={provider}", "-T", f"folder={folder}", "-T", f"names={','.join(names)}"]
    at_once = "1" if env.get("IN_TURN") else AT_ONCE
    command += ["--log-dir", str(folder / "logs"), "--max-samples", at_once, "--max-subprocesses", "16"]
    env = os.environ | {"XDG_DATA_HOME": str(folder / "data")} | env
    ran = subprocess.run(command, cwd=HERE, env=env, capture_output=True, text=True)
    logs = list_eval_logs(str(folder / "logs"))
    assert logs, f"inspect eval wrote no log:\n{ran.stdout}{ran.stderr}"
    log = read_eval_log(logs[0], resolve_attachments=True)
    if log.status == "success":
        return {sample.id: transcript_of(sample) for sample in log.samples}
    # A refused compose file stops the whole task. That is its case's result, and the others run again.
    refused = next((name for name in names if f"{folder / name}/compose.yaml" in log.error.message), None)
    assert refused, log.error.message
    others = [name for name in names if name != refused]
    transcripts = evaluate(provider, others, folder, env) if others else {}
    return transcripts | {refused: [f"refused: {log.error.message}"]}


def under_reference(cases: dict[str, Case], folder: Path, saved: Path) -> dict[str, Transcript]:
    """Plays the cases under Inspect's Docker provider, but for those whose transcript `saved` holds."""
    saved.mkdir(parents=True, exist_ok=True)
    paths = {
        name: saved / hashlib.sha256(case.model_dump_json().encode()).hexdigest()
        for name, case in cases.items()
    }
    if missing := [name for name, path in paths.items() if not path.exists()]:
        for name, transcript in evaluate("docker", missing, folder, {"PADDOCK_REPLACE": ""}).items():
            paths[name].write_text(json.dumps(transcript))
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def under_paddock(
    backend: str, names: list[str], folder: Path, broken: Sequence[str] = (), in_turn: bool = False
) -> dict[str, Transcript]:
    """Plays the cases on a backend. The self-tests of the shortcuts in `broken` fail.

    With `in_turn`, the cases must have the same compose file, and run one at a time.
    """
    env = {"PADDOCK_BACKEND": backend, "PADDOCK_STATE_DIR": str(folder / "state")}
    env["BROKEN_SHORTCUTS"] = " ".join(broken)
    env["IN_TURN"] = "1" if in_turn else ""
    transcripts = evaluate("paddock", names, folder, env)
    left = subprocess.check_output(["paddock", "ps", "--json"], env=os.environ | env)
    assert json.loads(left) == [], "the evaluation left sandboxes behind"
    return transcripts
