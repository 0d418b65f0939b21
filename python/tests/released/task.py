from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from inspect_paddock import PaddockConfig


@solver
def read():
    async def solve(state, generate):
        await sandbox().exec(["absent"])
        state.output.completion = await sandbox().read_file("link")
        return state

    return solve


@task
def released():
    config = PaddockConfig(image="released:1", allow=["packages.example", "data.example:8443"])
    return Task(
        dataset=[Sample(input="go", target="from the released cache")],
        solver=read(),
        scorer=includes(),
        sandbox=SandboxEnvironmentSpec("paddock", config),
    )
