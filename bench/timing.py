"""Plays whole samples in one evaluation, one at a time, and times each beyond its model's time."""

import tempfile
from typing import Any, NamedTuple

import anyio
from inspect_ai import Task
from inspect_ai import eval as inspect_eval
from inspect_ai.dataset import Sample
from inspect_ai.event import SampleInitEvent, ScoreEvent
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolInfo
from inspect_ai.util import SandboxEnvironmentSpec, sandbox, store
from kinds import KINDS, TURNS, Call


class Timed(NamedTuple):
    kind: str
    seconds: float
    warm: bool


class Times(NamedTuple):
    first: Timed
    """The run's first sample, which also pays for whatever happens once in a run."""
    later: list[Timed]


def calls_of(metadata: dict[str, Any]) -> list[Call]:
    return KINDS[metadata["kind"]].calls[: metadata["turns"]]


@solver
def agent_of_kind() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        store().set("script", state.metadata)
        return await KINDS[state.metadata["kind"]].solver()(state, generate)

    return solve


async def reply(messages: list[ChatMessage], tools: list[ToolInfo], *_: Any) -> ModelOutput:
    """The scripted model. It takes its time over each call, and gives its closing answer at once."""
    script = store().get("script")
    remaining = calls_of(script)[sum(message.role == "assistant" for message in messages) :]
    output = ModelOutput.from_content("scripted", "done")
    if remaining and tools:  # a request without tools is an agent's aside, such as for a title
        await anyio.sleep(script["model_seconds"])
        output = ModelOutput.for_tool_call("scripted", remaining[0].tool, remaining[0].arguments)
    output.usage = ModelUsage()
    return output


@scorer(metrics=[accuracy()])
def every_call_worked() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        calls = calls_of(state.metadata)
        results = [message.text for message in state.messages if message.role == "tool"]
        if len(results) != len(calls):
            return Score(value=INCORRECT, explanation=f"{len(calls)} calls gave {results}")
        for call, result in zip(calls, results, strict=True):
            if call.shows not in result:
                return Score(value=INCORRECT, explanation=f"{call} gave {result!r}")
        check = KINDS[state.metadata["kind"]].check
        if check and len(calls) == TURNS:
            checked = await sandbox().exec(["sh", "-c", check])
            if not checked.success:
                return Score(value=INCORRECT, explanation=checked.stderr)
        return Score(value=CORRECT)

    return score


def timed(sample: EvalSample) -> Timed:
    """Inspect records SampleInitEvent just before it asks for the sandbox."""
    kind = sample.metadata["kind"]
    began = next(event for event in sample.events if isinstance(event, SampleInitEvent))
    scored = next(event for event in sample.events if isinstance(event, ScoreEvent))
    assert scored.score.value == CORRECT, f"a {kind} sample is incorrect: {scored.score.explanation}"
    waits = sample.metadata["turns"] * (sample.metadata["model_seconds"] + KINDS[kind].asked_wait)
    seconds = (scored.timestamp - began.timestamp).total_seconds() - waits
    return Timed(kind, seconds, sample.store.get("paddock", {}).get("warm", False))


def play(
    spec: SandboxEnvironmentSpec,
    kinds: list[str],
    repeats: int = 1,
    model_seconds: float = 1,
    logs: str | None = None,
) -> Times:
    """Plays a first sample of the first kind, and then for each kind a rehearsal and the later samples.

    A rehearsal has one turn and is not reported. It keeps imports and the like out of the later samples.
    Those of one kind follow each other, as in a real task.
    """

    def sample(kind: str, turns: int) -> Sample:
        metadata = {"kind": kind, "turns": turns, "model_seconds": model_seconds}
        return Sample("go", metadata=metadata, files=KINDS[kind].files, setup=KINDS[kind].setup)

    dataset = [sample(kinds[0], TURNS)]
    for kind in kinds:
        dataset += [sample(kind, 1), *(sample(kind, TURNS) for _ in range(repeats))]
    with tempfile.TemporaryDirectory() as folder:
        (log,) = inspect_eval(
            Task(dataset, solver=agent_of_kind(), scorer=every_call_worked(), sandbox=spec),
            model=get_model("mockllm/scripted", custom_outputs=reply, memoize=False),
            display="none",
            max_samples=1,
            log_dir=logs or folder,
        )
        assert log.status == "success", log.error and log.error.traceback
        first, *later = [timed(played) for played in log.samples or [] if played.metadata["turns"] == TURNS]
    return Times(first, later)
