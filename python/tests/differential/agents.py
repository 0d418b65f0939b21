"""The agents of the cases that use Inspect's injected tools: their tools, and an agent behind the bridge."""

from inspect_ai.agent import agent, sandbox_agent_bridge
from inspect_ai.tool import ToolDef, bash_session, mcp_server_sandbox, tool
from inspect_ai.util import (
    ExecCompleted,
    ExecRemoteAwaitableOptions,
    ExecRemoteStreamingOptions,
    sandbox,
)

from catalog import HERE

PROGRAMS = HERE.parents[2] / "bench/programs"
MOST_READS = 10


@tool
def session(user):
    inner = bash_session(user=user)

    async def execute(action: str, until: str, input: str | None = None):
        """Use bash_session, and read on, since a busy machine may split a command's output anywhere.

        Args:
            action: The action.
            until: The end of the output.
            input: The input.
        """
        output = await inner(action, input)
        for _ in range(MOST_READS):
            if output.endswith(until):
                break
            output += await inner("read")
        return output

    return execute


@tool
def remote():
    async def execute(
        command: str,
        user: str | None = None,
        timeout: int | None = None,
        input: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
    ):
        """Run a command with exec_remote, and wait for it.

        Args:
            command: The command.
            user: Its user.
            timeout: Its time limit.
            input: Its input.
            cwd: Its folder.
            env: Its variables.
        """
        options = ExecRemoteAwaitableOptions(user=user, timeout=timeout, input=input, cwd=cwd, env=env)
        result = await sandbox().exec_remote(["bash", "-c", command], options, stream=False)
        return f"exit {result.returncode}\nstdout: {result.stdout}\nstderr: {result.stderr}"

    return execute


@tool
def stream():
    async def execute(command: str, lines: list[str] | None = None, kill_at: str | None = None):
        """Follow the output of a command with exec_remote.

        Args:
            command: The command.
            lines: What to write to its input, one after another.
            kill_at: Output at which to kill it.
        """
        options = ExecRemoteStreamingOptions(stdin_open=bool(lines))
        process = await sandbox().exec_remote(["bash", "-c", command], options)
        if lines:
            for line in lines:
                await process.write_stdin(line + "\n")
            await process.close_stdin()
        output, ending = {"stdout": "", "stderr": ""}, "no exit"
        async for event in process:
            if isinstance(event, ExecCompleted):
                ending = f"exit {event.exit_code}"
                continue
            output[event.type] += event.data
            if kill_at and kill_at in output["stdout"]:
                await process.kill()
        return f"{ending}\nstdout: {output['stdout']}\nstderr: {output['stderr']}"

    return execute


def mcp_server(timeout):
    """A server in the box, with the tool `shell`."""
    source = (PROGRAMS / "mcp_server.py").read_text()
    return mcp_server_sandbox(name="shell", command="python3", args=["-c", source], timeout=timeout)


def surviving(inner):
    """The tool, but an error that would end the sample is its result, so that a case can go on."""
    described = ToolDef(inner)

    async def execute(**kwargs):
        try:
            return await inner(**kwargs)
        except RuntimeError as error:
            return f"would end the sample: {error}"

    return ToolDef(execute, described.name, described.description, described.parameters).as_tool()


@agent
def bridged(name, user, timeout):
    async def execute(state):
        source = (PROGRAMS / "bridged_agent.py").read_text()
        async with sandbox_agent_bridge(state) as bridge:
            command = ["python3", "-c", source, str(bridge.port), name]
            try:
                result = await sandbox().exec(command, user=user, timeout=timeout, timeout_retry=False)
            except TimeoutError:
                return bridge.state
            if not result.success:
                raise RuntimeError(f"the agent exited with {result.returncode}")
            return bridge.state

    return execute
