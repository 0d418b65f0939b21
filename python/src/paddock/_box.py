"""Commands and files in one box."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from ._errors import ServerError
from ._http import Client
from ._requests import as_bytes, exec_request


@dataclass(frozen=True)
class Result:
    """What became of a command. Each stream is its last 10 MiB, with U+FFFD for bytes that are not UTF-8."""

    exit_code: int
    stdout: str
    stderr: str


class Box:
    """One container or virtual machine of a sandbox."""

    def __init__(self, client: Client, sandbox: str, name: str) -> None:
        self._client = client
        self._route = f"/v1/sandboxes/{sandbox}/boxes/{quote(name)}"

    async def _call(self, method: str, route: str, body: bytes, path: str) -> bytes:
        try:
            return await self._client.request(method, self._route + route, body)
        except ServerError as error:
            raise error.in_box(path) from None

    async def exec(
        self,
        args: Sequence[str],
        *,
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
        trusted: bool = False,
        scoring: bool = False,
    ) -> Result:
        """Run a program, at most once and without a shell. Cancelling ends all that it started but daemons.

        `trusted` says that the model had no say in the command, so that T1 and T2 do not limit it.
        `scoring` says that the command judges the agent's work. If the agent ended the box, the command
        runs on the files that the box left, and the agent's damage gives an exit code and no exception.
        """
        if isinstance(args, str) or not args:
            raise ValueError('give the program and its arguments as a list, such as ["sh", "-c", "ls"]')
        request = exec_request(args, input, cwd, env)
        request |= {"user": user or "", "timeout": timeout or 0, "trusted": trusted, "scoring": scoring}
        reply = json.loads(await self._call("POST", "/exec", json.dumps(request).encode(), args[0]))
        return Result(reply["exit_code"], reply["stdout"], reply["stderr"])

    async def _file(
        self, method: str, path: str, user: str | None, scoring: bool, body: bytes = b""
    ) -> bytes:
        query = urlencode({"path": as_bytes(str(path)), "user": user or "", "scoring": scoring})
        return await self._call(method, f"/file?{query}", body, path)

    async def read_file(self, path: str, *, user: str | None = None, scoring: bool = False) -> bytes:
        """Return the whole of a regular file, of up to 100 MiB. `scoring` is as for `exec`."""
        return await self._file("GET", path, user, scoring)

    async def write_file(
        self, path: str, content: str | bytes, *, user: str | None = None, scoring: bool = False
    ) -> None:
        """Create or overwrite a file, and the folders above it. `scoring` is as for `exec`."""
        await self._file("PUT", path, user, scoring, as_bytes(content))
