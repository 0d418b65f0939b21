"""HumanEval, with each solution tested in a sandbox of its own.

The problems are OpenAI's (openai/human-eval, MIT), and are not included:

    inspect eval examples/humaneval/task.py -T problems=$PWD/HumanEval.jsonl.gz -T answers=reference

With `answers` set to `reference` or `empty`, a scripted model gives those solutions.
Leave it out, and pass `--model`, to evaluate a real one.
"""

import gzip
import json
import re
from typing import Literal

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, Model, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate
from inspect_ai.util import sandbox

INSTRUCTION = "Complete this Python function. Reply with only its body, indented.\n\n"


@scorer(metrics=[accuracy()])
def passes_tests() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        problem = state.metadata
        fenced = re.search(r"```\w*\n(.*?)```", state.output.completion, re.DOTALL)
        body = fenced[1] if fenced else state.output.completion
        program = f"{problem['prompt']}{body}\n{problem['test']}\ncheck({problem['entry_point']})\n"
        await sandbox().write_file("solution.py", program)
        try:
            result = await sandbox().exec(["python3", "solution.py"], timeout=60)
        except TimeoutError:
            return Score(value=INCORRECT, explanation="timed out")
        return Score(value=CORRECT if result.success else INCORRECT, explanation=result.stderr)

    return score


def scripted(solutions: dict[str, str]) -> Model:
    def reply(messages: list[ChatMessage], *_: object) -> ModelOutput:
        output = ModelOutput.from_content("scripted", f"```python\n{solutions[messages[-1].text]}```")
        output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count
        return output

    return get_model("mockllm/scripted", custom_outputs=reply)


@task
def humaneval(problems: str, answers: Literal["reference", "empty"] | None = None) -> Task:
    if answers not in ("reference", "empty", None):
        raise ValueError(f"answers is {answers!r}; set it to reference or empty, or leave it out")
    with gzip.open(problems, "rt") as lines:
        records = [json.loads(line) for line in lines]
    solutions = {
        INSTRUCTION + r["prompt"]: r["canonical_solution"] if answers == "reference" else "" for r in records
    }
    return Task(
        dataset=[Sample(id=r["task_id"], input=INSTRUCTION + r["prompt"], metadata=r) for r in records],
        solver=generate(),
        scorer=passes_tests(),
        sandbox="paddock",
        model=scripted(solutions) if answers else None,
    )
